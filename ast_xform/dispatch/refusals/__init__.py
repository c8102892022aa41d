"""Code whose arithmetic would give the wrong derivative without a word."""
