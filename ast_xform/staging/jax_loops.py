"""A `while` loop for JAX that has reverse mode too.

The loop's derivative is a linear primitive that knows its own transpose. A loop of unknown length
has nowhere to keep its states, so the transpose recomputes them, a block of passes at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Arrays = list[Any]
Linear = Callable[[Arrays, Arrays], Arrays]  # linear in the second list
_BLOCK = 32  # passes whose states are kept at once


def differentiable_while(step: Callable[..., Sequence[Any]], state: Arrays) -> Arrays:
    """`while state[0]: state = step(*state)`."""
    traced = jax.make_jaxpr(step)(*state)
    size = len(state)

    # What the step closes over is passed along with the state, and comes out unchanged.
    def advance(values: Arrays) -> Arrays:
        return [*jax.core.eval_jaxpr(traced.jaxpr, values[size:], *values[:size]), *values[size:]]

    def run(values: Arrays) -> Arrays:
        return lax.while_loop(lambda values: values[0], advance, values)

    if traced.effects:  # recomputing would repeat them
        return run([*state, *traced.consts])[:size]
    loop = jax.custom_jvp(run)
    loop.defjvp(functools.partial(_loop_jvp, loop, run, advance))
    return loop([*state, *map(jnp.asarray, traced.consts)])[:size]


def _is_real(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _reals(arrays: Arrays, like: Arrays) -> Arrays:
    return [array for array, model in zip(arrays, like) if _is_real(model)]


def _merged(reals: Arrays, others: Arrays, like: Arrays) -> Arrays:
    supply = iter(reals)
    return [next(supply) if _is_real(model) else other for other, model in zip(others, like)]


def _of_reals(fn: Callable[[Arrays], Arrays], values: Arrays) -> Callable[[Arrays], Arrays]:
    return lambda reals: _reals(fn(_merged(reals, values, values)), values)


def _loop_jvp(loop: Any, run: Any, advance: Any, primals: Any, tangents: Any) -> Any:
    (values,), (directions,) = primals, tangents

    def forward(values: Arrays, reals: Arrays) -> Arrays:
        return jax.jvp(_of_reals(run, values), [_reals(values, values)], [reals])[1]

    backward = functools.partial(_pull_back, advance)
    moved = _apply(forward, backward, values, _reals(directions, values))
    zeros = [np.zeros(value.shape, jax.dtypes.float0) for value in values]
    return loop(values), _merged(moved, zeros, values)


def _pull_back(advance: Callable[[Arrays], Arrays], start: Arrays, cotangents: Arrays) -> Arrays:
    def counted(more: Callable[[Any, Arrays], Any]) -> Any:
        return lax.while_loop(lambda c: more(*c), lambda c: (c[0] + 1, advance(c[1])), (0, start))

    def block(carry: Any) -> Any:
        end, cotangents = carry
        begin = jnp.maximum(end - _BLOCK, 0)
        _, first = counted(lambda k, _: k < begin)
        moving = [k for k, (a, b) in enumerate(zip(first, advance(first))) if a is not b]

        def keep(c: Any) -> Any:
            k, values, kept = c
            return k + 1, advance(values), [a.at[k].set(values[m]) for a, m in zip(kept, moving)]

        def undo(c: Any) -> Any:
            k, cotangents = c
            past = dict(zip(moving, (array[k - 1] for array in kept)))
            values = [past.get(position, value) for position, value in enumerate(start)]
            return k - 1, jax.vjp(_of_reals(advance, values), _reals(values, values))[1](
                cotangents
            )[0]

        empty = [jnp.zeros((_BLOCK, *start[m].shape), start[m].dtype) for m in moving]
        count, _, kept = lax.while_loop(lambda c: c[0] < end - begin, keep, (0, first, empty))
        return begin, lax.while_loop(lambda c: c[0] > 0, undo, (count, cotangents))[1]

    passes, _ = counted(lambda _, values: values[0])
    return lax.while_loop(lambda c: c[0] > 0, block, (passes, list(cotangents)))[1]


_linear = Primitive("while_derivative")
_linear.multiple_results = True


def _apply(forward: Linear, backward: Linear, fixed: Arrays, inputs: Arrays) -> Arrays:
    """A linear map whose outputs have the shapes of its inputs."""
    return _linear.bind(*fixed, *inputs, forward=forward, backward=backward, split=len(fixed))


def _evaluate(*args: Any, forward: Linear, backward: Linear, split: int) -> Arrays:
    return forward(list(args[:split]), list(args[split:]))


def _transpose(cotangents: Any, *args: Any, forward: Linear, backward: Linear, split: int) -> Any:
    results = _apply(
        backward, forward, list(args[:split]), list(map(ad.instantiate_zeros, cotangents))
    )
    linear = zip(args[split:], results)
    return [None] * split + [r if ad.is_undefined_primal(arg) else None for arg, r in linear]


def _batch(args: Any, axes: Any, *, forward: Linear, backward: Linear, split: int) -> Any:
    size = next(arg.shape[axis] for arg, axis in zip(args, axes) if axis is not None)
    inputs = [
        batching.bdim_at_front(arg, axis, size) for arg, axis in zip(args[split:], axes[split:])
    ]
    forward, backward = (jax.vmap(fn, (list(axes[:split]), 0)) for fn in (forward, backward))
    return _apply(forward, backward, list(args[:split]), inputs), [0] * len(inputs)


def _jvp(primals: Any, tangents: Any, **maps: Any) -> Any:
    directions = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(functools.partial(_evaluate, **maps), tuple(primals), directions)


_linear.def_impl(_evaluate)
_linear.def_abstract_eval(lambda *avals, split, **maps: list(avals[split:]))
mlir.register_lowering(_linear, mlir.lower_fun(_evaluate, multiple_results=True))
ad.primitive_transposes[_linear] = _transpose
ad.primitive_jvps[_linear] = _jvp
batching.primitive_batchers[_linear] = _batch
