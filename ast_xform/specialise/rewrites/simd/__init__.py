"""Turning loops whose iterations are independent into array operations.

    for i in range(1, n):                     d = x[1:n] - x[:n - 1]
        total += (x[i] - x[i - 1]) ** 2       total = running_total([total, d ** 2])

Fusion then makes SIMD code of the loop and of its derivative. Both sides of a branch run, and a
failed check says nothing of its cause, so the result serves only for a kernel that has a plain one
to fall back on.
"""
