"""Each transform of a workload that `width` times: ours, and JAX's of the peer's own loss."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

NAMES = ("value_and_grad", "jvp", "hvp", "jacobian", "hessian", "float32")
_WIDEST_MATRIX = {"small": 600, "large": 32}  # elements of the first argument


def applies(workload: ModuleType, transform: str, size: str) -> bool:
    """A forward-mode Jacobian and a Hessian take a sweep for each element of the first argument."""
    if transform not in ("jacobian", "hessian"):
        return transform != "float32" or not getattr(workload, "NEEDS_FLOAT64", False)
    first = workload.make_args(size, np.random.default_rng(0))[0]
    return np.size(first) <= _WIDEST_MATRIX[size]


def arguments(workload: ModuleType, transform: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The workload's arguments, narrowed for float32, and followed by any tangents."""
    if transform == "float32":
        is_double = [isinstance(arg, np.ndarray) and arg.dtype == np.float64 for arg in args]
        return tuple(arg.astype(np.float32) if wide else arg for arg, wide in zip(args, is_double))
    if transform in ("jvp", "hvp"):
        rng = np.random.default_rng(2)
        return *args, *(rng.normal(size=np.shape(args[k]) or None) for k in workload.WRT)
    return args


def ours(workload: ModuleType, transform: str) -> Callable[..., Any]:
    ax, f, wrt = importlib.import_module("ast_xform"), workload.f, workload.WRT
    derivative = {
        "value_and_grad": ax.value_and_grad(f, wrt),
        "jvp": ax.autodiff(f, wrt, mode="forward"),
        "hvp": ax.autodiff(ax.grad(f, wrt), wrt, mode="forward"),
        "jacobian": ax.jacobian(f, mode="forward"),
        "hessian": ax.hessian(f),
        "float32": ax.grad(f, wrt),
    }[transform]
    return ax.jit(derivative, strict=True)


def of_jax(workload: ModuleType, transform: str, args: tuple[Any, ...]) -> Callable[..., Any]:
    jax, _ = import_jax()
    wrt = workload.WRT
    count = len(args) - len(wrt) * (transform in ("jvp", "hvp"))
    gradient = workload.PEERS["jax"](args[:count]).function
    loss = gradient.__wrapped__
    jax.config.update("jax_enable_x64", transform != "float32")

    def pushed(fn: Callable[..., Any]) -> Callable[..., Any]:
        def pushforward(*given: Any) -> Any:
            def moved(*chosen: Any) -> Any:
                changed = dict(zip(wrt, chosen))
                return fn(*[changed.get(k, given[k]) for k in range(count)])

            return jax.jvp(moved, [given[k] for k in wrt], list(given[count:]))[1]

        return pushforward

    derivative = {
        "value_and_grad": jax.value_and_grad(loss, wrt),
        "jvp": pushed(loss),
        "hvp": pushed(gradient),
        "jacobian": jax.jacfwd(loss),
        "hessian": jax.hessian(loss),
        "float32": gradient,
    }[transform]
    return jitted(lambda *given: tuple(jax.tree.leaves(derivative(*given))), args)
