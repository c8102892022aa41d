"""Differential fuzzing: random programs through the transforms, against the plain function."""
