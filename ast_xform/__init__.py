"""A source-to-source compiler for Python and NumPy: derivatives and native code."""

import importlib.util
import os
from typing import TYPE_CHECKING

# Python that is started in a clone finds this folder before any installed copy. There the templates
# stand beside the package.
if not importlib.util.find_spec("ast_xform.templates"):
    __path__.append(os.path.dirname(__path__[0]))

importlib.import_module("ast_xform.caching")  # which notes the time

# Each public name is imported from its module when it is first used.
_EXPORTS = {
    "api.controls": "checkpoint insert_grad_of stop_gradient",
    "api.derivatives": "autodiff grad jvp value_and_grad vjp",
    "api.inspecting": "source",
    "api.jit": "jit",
    "api.matrices": "hessian hvp jacobian",
    "api.optimize": "optimize",
    "api.to_graph": "convert converted_call do_not_convert to_code to_graph",
    "bridges": "to_jax to_torch",
    "api.vmap": "vmap",
    "core.records": "adjoint definition elementwise linear tangent",
    "errors": "BatchError Error NoDerivativeError NotNativeError SourceNotFoundError"
    " UnsupportedError",
    "explaining.calls": "explain",
    "exporting.module": "export",
}
_ELSEWHERE = {  # other libraries' names
    "jacfwd": 'jacobian(f, mode="forward")',
    "jacrev": 'jacobian(f, mode="reverse")',
    "njit": "jit(f, strict=True)",
    "check_grads": "testing.check_grads",
}

if TYPE_CHECKING:  # the same names, for editors and type checkers
    from ast_xform import testing as testing
    from ast_xform import toolkit as toolkit
    from ast_xform.api.controls import checkpoint as checkpoint
    from ast_xform.api.controls import insert_grad_of as insert_grad_of
    from ast_xform.api.controls import stop_gradient as stop_gradient
    from ast_xform.api.derivatives import autodiff as autodiff
    from ast_xform.api.derivatives import grad as grad
    from ast_xform.api.derivatives import jvp as jvp
    from ast_xform.api.derivatives import value_and_grad as value_and_grad
    from ast_xform.api.derivatives import vjp as vjp
    from ast_xform.api.inspecting import source as source
    from ast_xform.api.jit import jit as jit
    from ast_xform.api.matrices import hessian as hessian
    from ast_xform.api.matrices import hvp as hvp
    from ast_xform.api.matrices import jacobian as jacobian
    from ast_xform.api.optimize import optimize as optimize
    from ast_xform.api.to_graph import convert as convert
    from ast_xform.api.to_graph import converted_call as converted_call
    from ast_xform.api.to_graph import do_not_convert as do_not_convert
    from ast_xform.api.to_graph import to_code as to_code
    from ast_xform.api.to_graph import to_graph as to_graph
    from ast_xform.api.vmap import vmap as vmap
    from ast_xform.bridges import to_jax as to_jax
    from ast_xform.bridges import to_torch as to_torch
    from ast_xform.core.records import adjoint as adjoint
    from ast_xform.core.records import definition as definition
    from ast_xform.core.records import elementwise as elementwise
    from ast_xform.core.records import linear as linear
    from ast_xform.core.records import tangent as tangent
    from ast_xform.errors import BatchError as BatchError
    from ast_xform.errors import Error as Error
    from ast_xform.errors import NoDerivativeError as NoDerivativeError
    from ast_xform.errors import NotNativeError as NotNativeError
    from ast_xform.errors import SourceNotFoundError as SourceNotFoundError
    from ast_xform.errors import UnsupportedError as UnsupportedError
    from ast_xform.explaining.calls import explain as explain
    from ast_xform.exporting.module import export as export

    __version__: str
else:
    _HOMES = {name: home for home, names in _EXPORTS.items() for name in names.split()}
    __all__ = list(_HOMES)

    # The first import of a subpackage binds its name here, and this one's belongs to a function.
    importlib.import_module("ast_xform.autodiff")
    del globals()["autodiff"]

    def __getattr__(name):
        if name in ("testing", "toolkit"):
            return importlib.import_module(f"{__name__}.{name}")
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name not in _HOMES:
            advice = f"; use {_ELSEWHERE[name]}" if name in _ELSEWHERE else ""
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}{advice}")
        module = importlib.import_module(f"{__name__}.{_HOMES[name]}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__():
        return sorted({*globals(), *__all__})
