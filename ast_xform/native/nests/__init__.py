"""Lazy arrays, and the fused nests of SIMD loops that compute them."""
