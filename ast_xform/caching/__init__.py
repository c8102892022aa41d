"""Compiled code, kept on disk for later processes."""
