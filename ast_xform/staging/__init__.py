"""Staging: Python's control flow and NumPy's calls, as the operations of a framework's graph."""

from ast_xform.staging.backend import Backend, Spec, register_backend, unregister_backend
from ast_xform.staging.calls import allowed_modules

__all__ = ["Backend", "Spec", "allowed_modules", "register_backend", "unregister_backend"]
