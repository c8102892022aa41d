"""Derivatives of any Python, an operation at a time. `docs/dispatch.md` explains how."""
