"""Turning sums of products in a nest of loops into matrix products.

    for i in range(n):                        table = a[:n, :p] @ b[:p, :m]
        for j in range(m):                    for i in range(n):
            s = 0.0                               for j in range(m):
            for k in range(p):                        c[i, j] = tanh(table[i, j])
                s += a[i, k] * b[k, j]
            c[i, j] = tanh(s)

`elements` describes a value for all iterations at once, `finding` picks the sums that gain, and
`tables` computes them. A failed check says nothing of its cause, so the result serves only for a
kernel that has a plain one to fall back on.
"""
