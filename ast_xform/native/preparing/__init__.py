"""Rewrites of the core form that come just before lowering."""
