"""Analyses return facts and leave the tree alone."""
