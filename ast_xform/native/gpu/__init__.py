"""Calls on CuPy arrays: array operations are CuPy's, and each batch is one kernel."""
