"""The back end for JAX."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import find_top_trace

from ast_xform.runtime.arithmetic import stop_gradient
from ast_xform.staging.backend import Backend, Graph, Spec, Values
from ast_xform.staging.jax_loops import differentiable_while

_COUNTERPARTS = {
    "numpy": "jax.numpy",
    "numpy.linalg": "jax.numpy.linalg",
    "numpy.fft": "jax.numpy.fft",
    "scipy.special": "jax.scipy.special",
    "scipy.linalg": "jax.scipy.linalg",
}
# Where JAX's function of the same name means something else by default.
_ADJUSTED: dict[Any, Callable[..., Any]] = {
    np.linalg.cholesky: functools.partial(jnp.linalg.cholesky, symmetrize_input=False),
    np.linalg.eigh: functools.partial(jnp.linalg.eigh, symmetrize_input=False),
    np.linalg.eigvalsh: functools.partial(jnp.linalg.eigvalsh, symmetrize_input=False),
}
_SAME_IN_SCIPY_LINALG = {"det", "expm", "inv", "solve_triangular", "cho_solve", "block_diag"}
_SMALL = 16  # elements


@functools.cache
def _table(library: str) -> dict[int, Callable[..., Any]]:
    theirs, ours = sys.modules[library], importlib.import_module(_COUNTERPARTS[library])
    names = _SAME_IN_SCIPY_LINALG if library == "scipy.linalg" else vars(ours)
    found = {name: vars(theirs).get(name) for name in names if not name.startswith("_")}
    return {
        id(fn): _ADJUSTED.get(fn, getattr(ours, name))
        for name, fn in found.items()
        if callable(fn) and not isinstance(fn, type)
    }


@jax.custom_batching.custom_vmap
def _any_code(code: Any) -> Any:
    """One code for a whole batch, so that a batch that has not failed calls no Python."""
    return code


@_any_code.def_vmap
def _(size: int, batched: Any, code: Any) -> Any:
    return _any_code(jnp.max(code, initial=0)), False


class JaxBackend(Backend):
    """With `narrows`, code that NumPy runs in float64 runs in float32 while JAX's x64 is off."""

    modules = ("jax", "jaxlib", "flax", "optax", "equinox", "chex")
    errors = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
    widening_advice = (
        'Call jax.config.update("jax_enable_x64", True). Or accept 32 bits, with\n'
        "ast_xform.staging.register_backend(ast_xform.staging.jax_backend.JaxBackend(narrows=True))."
    )

    def __init__(self, narrows: bool = False) -> None:
        self.narrows = narrows

    def is_tracing(self) -> bool:
        return type(find_top_trace(())).__name__ != "EvalTrace"

    def is_traced(self, value: object) -> bool:
        return type(value).__module__.startswith("jax") and isinstance(value, jax.Array)

    def known(self, value: Any) -> Any:
        return None if isinstance(value, jax.core.Tracer) else np.asarray(value)

    def is_weak(self, value: Any) -> bool:
        return bool(value.weak_type)

    def dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return jax.dtypes.canonicalize_dtype(dtype)

    def asarray(self, value: Any, dtype: np.dtype[Any]) -> Any:
        if type(value) is not np.ndarray:
            is_ready = value.dtype == dtype and not value.weak_type
            return value if is_ready else jnp.asarray(value, dtype).astype(dtype)
        if value.size > _SMALL and value.tobytes() == value.flat[0].tobytes() * value.size:
            return jnp.full(value.shape, value.flat[0], dtype)  # keeps np.zeros out of the program
        return jnp.asarray(value.astype(dtype, copy=False))

    def function(self, fn: Any) -> Callable[..., Any] | None:
        if type(ufunc := getattr(fn, "__self__", None)) is np.ufunc and fn.__name__ != "at":
            return getattr(self.function(ufunc), fn.__name__, None)
        if fn is stop_gradient:
            return lax.stop_gradient
        for library in _COUNTERPARTS:
            if library in sys.modules and (found := _table(library).get(id(fn))):
                return found
        return None

    def getitem(self, array: Any, index: tuple[Any, ...]) -> Any:
        return array[index]

    def setitem(self, array: Any, index: tuple[Any, ...], value: Any, add: bool = False) -> Any:
        return array.at[index].add(value) if add else array.at[index].set(value)

    def capture(self, fn: Graph, specs: Sequence[Spec]) -> Graph:
        traced = jax.make_jaxpr(fn)(*(jax.ShapeDtypeStruct(*spec) for spec in specs))
        return functools.partial(jax.core.eval_jaxpr, traced.jaxpr, traced.consts)

    def cond(self, test: Any, if_true: Graph, if_false: Graph) -> Values:
        return lax.cond(test, if_true, if_false)

    def scan(
        self, step: Callable[[Any, Values], tuple[Values, Values]], state: Values, length: int
    ) -> tuple[Values, Values]:
        start: Any = list(state)
        return lax.scan(lambda state, k: step(k, state), start, jnp.arange(length))

    def while_loop(self, step: Graph, state: Values) -> Values:
        return differentiable_while(step, list(state))

    def callback(self, fn: Callable[..., None], test: Any, values: Values) -> None:
        def call(test: Any, *values: Any) -> None:
            if test:
                fn(*values)

        # JAX cannot order effects across devices.
        jax.debug.callback(call, test, *values, ordered=jax.device_count() == 1)

    def fail(self, fn: Callable[[Any], None], code: Any) -> None:
        if (known := self.known(code)) is not None:
            return fn(known)
        code = _any_code(code)
        return lax.cond(code != 0, lambda: jax.debug.callback(fn, code), lambda: None)


BACKEND = JaxBackend()
