"""From functions to trees, and from trees back to source and functions."""
