"""Rewrites that keep behaviour."""
