"""Calls into the C maths library, lane by lane."""

from __future__ import annotations

from numba.core import types

from .control import Variable, add_attributes, define, loop
from .host import LANES
from .values import Operand, Value, builder, cast, declare, floating, unify

_UNARY = (
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp exp2 expm1 "
    "log log2 log10 log1p cbrt erf erfc lgamma tgamma"
)
_ARITY = dict.fromkeys(_UNARY.split(), 1) | dict.fromkeys(("atan2", "hypot", "fmod", "pow"), 2)
_PURE = ("readnone", "nounwind", "willreturn")


def libm(name: str, *operands: Operand) -> Value:
    """The C function of that name. It is pure to LLVM, which shares and drops calls."""
    if _ARITY.get(name) != len(operands):
        raise TypeError(f"libm has no function '{name}' of {len(operands)} arguments")
    values = [floating(x) for x in unify(*operands)]
    wide = [cast(x, types.float64) for x in values]
    type_, llvm = wide[0].type, wide[0].ir.type
    symbol = f"{name}.lanes" if wide[0].is_vector else name
    function = declare(symbol, llvm, [llvm] * len(wide))
    add_attributes(function, *_PURE)
    if wide[0].is_vector and function.is_declaration:
        function.linkage = "internal"
        add_attributes(function, "noinline")
        define(function, [type_] * len(wide), lambda *vectors: _each_lane(name, *vectors))
    return cast(Value(builder().call(function, [x.ir for x in wide]), type_), values[0].dtype)


def _each_lane(name: str, *vectors: Value) -> Value:
    results = Variable(vectors[0])
    with loop(0, LANES) as lane:
        result = libm(name, *(vector.lane(lane) for vector in vectors))
        updated = builder().insert_element(results.get().ir, result.ir, lane.ir)
        results.set(Value(updated, results.type))
    return results.get()
