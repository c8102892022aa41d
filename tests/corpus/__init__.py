"""Plain functions with known behaviour, on which the transforms are tested."""
