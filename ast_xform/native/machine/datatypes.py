"""The Numba types that kernels add, and the LLVM types behind them."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import datamodel, types

from .host import LANES

Type: TypeAlias = Any  # a Numba type


class Vector(types.Type):
    """`LANES` values of one dtype."""

    def __init__(self, dtype: Type) -> None:
        self.dtype = dtype
        super().__init__(f"vector({dtype})")


class Pointer(types.Type):
    """The address of an element. Booleans are stored as bytes."""

    def __init__(self, dtype: Type) -> None:
        self.dtype = dtype
        super().__init__(f"pointer({dtype})")


class Global:
    """The base of Python objects that a kernel names, and that instructions get as they are."""


class Range(types.Type):
    """Start, stop and step. `step` is the step's value, if it is a literal."""

    def __init__(self, step: int | None) -> None:
        self.step = step
        super().__init__(f"{type(self).__name__}(step={step})")

    def unify(self, context: Any, other: Type) -> Range | None:
        return type(self)(None) if type(other) is type(self) else None


class Counter(Range):
    """The iterator over a range: the address of a range whose start moves."""


@datamodel.register_default(Counter)
@datamodel.register_default(Range)
@datamodel.register_default(Vector)
@datamodel.register_default(Pointer)
class _Model(datamodel.models.PrimitiveModel):
    def __init__(self, manager: Any, fe_type: Type) -> None:
        super().__init__(manager, fe_type, llvm_type(fe_type))


def is_float(dtype: Type) -> bool:
    return isinstance(dtype, types.Float)


def is_bool(dtype: Type) -> bool:
    return isinstance(dtype, types.Boolean)


def is_signed(dtype: Type) -> bool:
    return bool(getattr(dtype, "signed", False))


def stored(dtype: Type) -> Type:
    """The dtype that holds `dtype` in memory."""
    return types.uint8 if is_bool(dtype) else dtype


def itemsize(dtype: Type) -> int:
    return int(stored(dtype).bitwidth) // 8


@functools.cache
def llvm_type(type_: Type) -> ir.Type:
    if isinstance(type_, Vector):
        return ir.VectorType(llvm_type(type_.dtype), LANES)
    if isinstance(type_, Pointer):
        return llvm_type(stored(type_.dtype)).as_pointer()
    if isinstance(type_, Range):
        bounds = ir.ArrayType(ir.IntType(64), 3)
        return bounds.element.as_pointer() if isinstance(type_, Counter) else bounds
    if is_float(type_):
        return ir.DoubleType() if type_.bitwidth == 64 else ir.FloatType()
    return ir.IntType(1 if is_bool(type_) else type_.bitwidth)


def mangled(type_: ir.Type) -> str:
    """The spelling of a type in the name of an LLVM intrinsic."""
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{mangled(type_.element)}"
    return "p0" if isinstance(type_, ir.PointerType) else str(type_.intrinsic_name)
