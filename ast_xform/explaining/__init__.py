"""`explain`: what becomes of each line of a function."""
