"""A source-to-source compiler for Python and NumPy: derivatives and native code."""

import ast_xform.autodiff  # noqa: F401  (first, or importing it later would replace the function)
from ast_xform.api.controls import checkpoint, insert_grad_of, stop_gradient
from ast_xform.api.derivatives import autodiff, grad, jvp, value_and_grad, vjp
from ast_xform.api.inspecting import source
from ast_xform.api.jit import jit
from ast_xform.api.matrices import hessian, hvp, jacobian
from ast_xform.api.optimize import optimize
from ast_xform.api.to_graph import convert, converted_call, do_not_convert, to_code, to_graph
from ast_xform.core.records import adjoint, definition, elementwise, linear, tangent
from ast_xform.errors import (
    Error,
    NoDerivativeError,
    NotNativeError,
    SourceNotFoundError,
    UnsupportedError,
)

__all__ = [
    "Error",
    "NoDerivativeError",
    "NotNativeError",
    "SourceNotFoundError",
    "UnsupportedError",
    "adjoint",
    "autodiff",
    "checkpoint",
    "convert",
    "converted_call",
    "definition",
    "do_not_convert",
    "elementwise",
    "grad",
    "hessian",
    "hvp",
    "insert_grad_of",
    "jacobian",
    "jit",
    "jvp",
    "linear",
    "optimize",
    "source",
    "stop_gradient",
    "tangent",
    "to_code",
    "to_graph",
    "value_and_grad",
    "vjp",
]
