"""An operation as a `torch.autograd.Function`."""

from __future__ import annotations

from itertools import compress, repeat
from typing import Any

import torch

from ast_xform.bridges.operation import (
    Family,
    Operation,
    Shape,
    Slot,
    filled,
    operation_for,
    spread,
)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(operation: Operation, batch: Shape, *tensors: Any) -> tuple[Any, ...]:
        arrays = operation.run([tensor.numpy(force=True) for tensor in tensors], batch)
        operation.remembered = None if batch else [array.copy() for array in arrays]
        device = tensors[0].device if tensors else None
        return tuple(torch.as_tensor(array, device=device) for array in arrays)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.operation, ctx.batch, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.mark_non_differentiable(*[tensor for tensor in output if not _is_inexact(tensor)])

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        # PyTorch's complex gradients are the conjugates of ours.
        active, operation = ctx.needs_input_grad[2:], ctx.operation
        seeds = [seed.conj() for seed in compress(cotangents, operation.inexact)]
        found = _Function.apply(operation.pullback(active), ctx.batch, *ctx.saved_tensors, *seeds)
        return None, None, *spread(active, [part.conj() for part in found], repeat(None))

    @staticmethod
    def jvp(ctx: Any, *given: Any) -> tuple[Any, ...]:
        tangents, operation = given[2:], ctx.operation
        active = [tangent is not None and _is_inexact(tangent) for tangent in tangents]
        arguments = [*ctx.saved_tensors, *compress(tangents, active)]
        found = _Function.apply(operation.pushforward(active), ctx.batch, *arguments)
        return tuple(spread(operation.inexact, found, repeat(None)))

    @staticmethod
    def vmap(info: Any, axes: Any, operation: Operation, batch: Shape, *tensors: Any) -> Any:
        size = info.batch_size
        stacked = [
            tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(tensors, axes[2:])
        ]
        found = _Function.apply(operation, (size, *batch), *stacked)
        return found, (0,) * len(found)


def _is_inexact(tensor: Any) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _slot(leaf: Any) -> Slot | None:
    is_tensor = isinstance(leaf, torch.Tensor)
    return Slot(leaf.shape, str(leaf.dtype).removeprefix("torch.")) if is_tensor else None


def call(family: Family, args: Any, kwargs: Any) -> Any:
    operation, tensors = operation_for(family, args, kwargs, _slot)
    found = _Function.apply(operation, (), *tensors)
    return filled(operation.result, found)
