"""Timings beside JAX, PyTorch and autograd, and checks against published results."""
