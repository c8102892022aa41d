"""The records of the primitives that join complex values and take them apart."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ast_xform.core.form import Op, Program, Var, ops
from ast_xform.core.intrinsics import select
from ast_xform.core.records import elementwise, linear, loops, result
from ast_xform.core.types import Array, Opaque, Scalar, broadcast, numeric
from ast_xform.runtime.arithmetic import cast, chain
from ast_xform.runtime.pairs import classed, component, modulus, paired


def is_complex(operand: Any) -> bool:
    if isinstance(operand, Var):
        return not isinstance(operand.type, Opaque) and operand.type.dtype.kind == "c"
    if isinstance(operand, (list, tuple)):
        return any(map(is_complex, operand))
    return isinstance(operand, (complex, np.complexfloating))


def has_complex(source: Op) -> bool:
    return is_complex(source.targets) or is_complex(source.args)


def holds_complex(program: Program) -> bool:
    return any(map(has_complex, ops(program.body)))


def part_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of a complex dtype's parts. A real one is its own."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def pick(condition: Any, a: Any, b: Any) -> Any:
    """`np.where`, except that scalars give a scalar."""
    if np.ndim(condition) or np.ndim(a) or np.ndim(b):
        return np.where(condition, a, b)
    dtype = np.result_type(a, b).type
    return select(condition, cast(a, dtype), cast(b, dtype))


@result(paired, safe=lambda real, imag: True)
def _paired_type(real: Any, imag: Any) -> Any:
    part: Any = numeric(real)
    dtype = np.result_type(part.dtype, np.complex64)
    return Array(dtype, part.shape) if isinstance(part, Array) else Scalar(dtype, part.python)


@elementwise(paired, singular=False)
def _paired(y: Any, real: Any, imag: Any) -> Any:
    return 1, 1j


@result(component, view=True, safe=lambda z, position: True)
def _component_type(z: Any, position: int) -> Any:
    whole = numeric(z)
    part = replace(whole, dtype=part_dtype(whole.dtype))
    return replace(part, contiguous=False) if isinstance(part, Array) else part


@linear(component)
def _component(dy: Any, z: Any, position: int) -> Any:
    zero = np.zeros_like(dy) if isinstance(dy, np.ndarray) else cast(0, np.result_type(dy))
    return paired(zero, -dy) if position else paired(dy + zero, zero)


@elementwise(modulus, singular=False)
def _modulus(y: Any, real: Any, imag: Any) -> Any:
    inverse = 1 / y
    return chain(real, inverse), chain(imag, inverse)


@loops(modulus)
def _modulus_loops(real: Any, imag: Any) -> Any:
    """A root of squares, scaled by a power of two where they would overflow or underflow."""
    kind = np.result_type(real, imag).type
    far = 2.0**600 if kind is np.float64 else 2.0**90
    squares, one = real * real + imag * imag, kind(1)
    is_large, is_small = squares > far, squares < 1 / far
    scale = pick(is_large, 1 / far, pick(is_small, far, one))
    a, b = real * scale, imag * scale
    size = np.sqrt(a * a + b * b) * pick(is_large, far, pick(is_small, 1 / far, one))
    return pick(np.isinf(real) | np.isinf(imag), np.inf, size)


@result(classed, safe=lambda value, model: True)
def _classed_type(value: Any, model: Any) -> Any:
    shape = broadcast([numeric(value).shape, numeric(model).shape])
    return Array(numeric(model).dtype, shape) if shape else numeric(model)


@elementwise(classed, singular=False)
def _classed(y: Any, value: Any, model: Any) -> Any:
    return 1, None
