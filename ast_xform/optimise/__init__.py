"""Passes over any Python function, with no arguments in hand."""
