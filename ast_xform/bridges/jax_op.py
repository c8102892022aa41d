"""An operation as a JAX primitive, which calls back to the host."""

from __future__ import annotations

from itertools import compress, repeat
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ast_xform.bridges.operation import (
    Family,
    Operation,
    Shape,
    Slot,
    filled,
    operation_for,
    slots,
    spread,
)

# `linearises` is None, or the operation and the flags that this one is the pushforward of.
_primitive = Primitive("ast_xform")
_primitive.multiple_results = True


def _bind(arrays: Any, operation: Operation, batch: Shape, linearises: Any = None) -> Any:
    return _primitive.bind(*arrays, operation=operation, batch=batch, linearises=linearises)


def _types(operation: Operation, batch: Shape) -> list[Any]:
    if operation.result is None:
        operation.guess()
    return [
        jax.core.ShapedArray(batch + slot.shape, jax.dtypes.canonicalize_dtype(slot.dtype))
        for slot in slots(operation.result)
    ]


@_primitive.def_abstract_eval
def _evaluate_types(*types: Any, operation: Operation, batch: Shape, linearises: Any) -> Any:
    return _types(operation, batch)


@_primitive.def_impl
def _evaluate(*arrays: Any, operation: Operation, batch: Shape, linearises: Any) -> Any:
    return list(map(jnp.asarray, operation.run(arrays, batch)))


def _stage(*arrays: Any, operation: Operation, batch: Shape, linearises: Any) -> Any:
    types = _types(operation, batch)

    def run(*given: Any) -> Any:
        found = operation.run(given, batch)
        return [array.astype(type_.dtype, copy=False) for array, type_ in zip(found, types)]

    return jax.pure_callback(run, types, *arrays)


def _jvp(
    primals: Any, tangents: Any, *, operation: Operation, batch: Shape, linearises: Any
) -> Any:
    values = _bind(primals, operation, batch, linearises)
    active = tuple(type(d) is not ad.Zero and d.dtype != jax.dtypes.float0 for d in tangents)
    zeros = [ad.Zero(jax.typeof(value).to_tangent_aval()) for value in values]
    if not (any(active) and any(operation.inexact)):
        return values, zeros
    arrays = [*primals, *compress(tangents, active)]
    found = _bind(arrays, operation.pushforward(active), batch, (operation, active))
    return values, spread(operation.inexact, found, zeros)


def _transpose(
    cotangents: Any, *arrays: Any, operation: Operation, batch: Shape, linearises: Any
) -> Any:
    original, active = linearises or (operation, [False] * len(arrays))
    primals, tangents = arrays[: len(active)], arrays[len(active) :]
    if any(map(ad.is_undefined_primal, primals)):
        raise operation.refusal("JAX cannot know that the function is linear", "Use jax.vjp.")
    seeds = map(ad.instantiate_zeros, cotangents)
    found = _bind([*primals, *seeds], original.pullback(active), batch)
    wanted = list(map(ad.is_undefined_primal, tangents))
    return [None] * len(primals) + spread(wanted, compress(found, wanted), repeat(None))


def _vmap(arrays: Any, axes: Any, *, operation: Operation, batch: Shape, linearises: Any) -> Any:
    size = next(array.shape[axis] for array, axis in zip(arrays, axes) if axis is not None)
    stacked = [batching.bdim_at_front(array, axis, size) for array, axis in zip(arrays, axes)]
    found = _bind(stacked, operation, (size, *batch), linearises)
    return found, [0] * len(found)


mlir.register_lowering(_primitive, mlir.lower_fun(_stage, multiple_results=True))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _vmap


def _slot(leaf: Any) -> Slot | None:
    return Slot(leaf.shape, leaf.dtype) if isinstance(leaf, jax.Array) else None


def call(family: Family, args: Any, kwargs: Any, returns: Any) -> Any:
    operation, arrays = operation_for(family, args, kwargs, _slot)
    if returns is not None:
        operation.guess(returns)
    found = _bind(arrays, operation, ())
    return filled(operation.result, found)
