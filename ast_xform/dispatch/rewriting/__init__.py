"""A function's dispatched version: writing, loading and showing it."""
