"""Rewrites of the core form that need new code typed, so they specialise it again."""
