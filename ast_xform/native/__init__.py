"""The native back end: array operations fused into SIMD loops, which Numba compiles.

A kernel never raises. Where Python would, or where it cannot keep Python's meaning, it gives up,
and the call runs again in Python.
"""
