"""Names for the values that the user did not name, made from the operations that give them."""

from __future__ import annotations

import operator as op
from typing import Any

import gast
import numpy as np

from ast_xform.core import intrinsics
from ast_xform.core.form import COPY, Op, Program, Var, ops, walk
from ast_xform.runtime.arithmetic import cast, chain, extent

_LONGEST = 24  # characters

# What to call a result: a phrase if its operands have short names, or else a noun.
_WORDS: dict[Any, tuple[str, str]] = {
    op.add: ("{0}_plus_{1}", "total"),
    op.sub: ("{0}_minus_{1}", "difference"),
    op.mul: ("{0}_times_{1}", "product"),
    chain: ("{0}_times_{1}", "product"),
    op.matmul: ("{0}_dot_{1}", "product"),
    op.truediv: ("{0}_over_{1}", "ratio"),
    op.floordiv: ("{0}_over_{1}", "quotient"),
    op.mod: ("{0}_mod_{1}", "remainder"),
    op.pow: ("{0}_pow_{1}", "power"),
    op.neg: ("minus_{0}", "negated"),
    op.lt: ("{0}_below_{1}", "is_less"),
    op.le: ("{0}_at_most_{1}", "is_at_most"),
    op.gt: ("{0}_above_{1}", "is_greater"),
    op.ge: ("{0}_at_least_{1}", "is_at_least"),
    op.eq: ("{0}_is_{1}", "is_equal"),
    op.ne: ("{0}_is_not_{1}", "differs"),
    op.and_: ("{0}_and_{1}", "both"),
    op.or_: ("{0}_or_{1}", "either"),
    extent: ("len_{0}", "length"),
    np.transpose: ("{0}_t", "transposed"),
    np.linalg.solve: ("", "solution"),
    **dict.fromkeys([op.not_, op.invert], ("not_{0}", "is_not")),
    **dict.fromkeys([np.where, intrinsics.select], ("", "chosen")),
    **dict.fromkeys([np.zeros, np.empty, np.full, np.zeros_like, np.empty_like], ("", "buffer")),
    **dict.fromkeys([np.array, np.stack, np.concatenate], ("", "joined")),
    **dict.fromkeys([float, int, cast, np.float64, np.asarray], ("{0}", "converted")),
    np.reshape: ("{0}_shaped", "shaped"),
    op.truth: ("{0}", "holds"),
    intrinsics.pop: ("", "saved"),
}


def describe(program: Program) -> None:
    """Give a hint to each variable that has no name.

    A name mentions the user's variables, and so is never built from another that was made here.
    """
    made: set[Var] = set()
    divisors = [use.args[1] for use in ops(program.body) if use.fn is op.truediv]
    denominators = {var for var in divisors if isinstance(var, Var)}
    for stmt in walk(program.body):
        if isinstance(stmt, gast.For):
            stmt.target.var.hint = stmt.target.var.hint or "i"
        for var in stmt.op.targets if stmt.op else ():
            if var.label or var.hint not in (None, "dtmp"):
                continue
            if stmt.op.record is COPY:
                first = stmt.op.args[0]
                is_counter = type(first) is int
                var.hint = "count" if is_counter else _name(first) or "value"
            else:
                phrase, noun = _words(stmt.op, made)
                var.hint = phrase or ("denominator" if var in denominators else noun)
            made.add(var)


def _name(value: Any) -> str | None:
    return value.label or value.hint if isinstance(value, Var) else None


def _words(source: Op, made: set[Var]) -> tuple[str, str]:
    def word(value: Any) -> str | None:
        if isinstance(value, Var):
            return None if value in made else _name(value)
        is_whole = type(value) in (int, float) and 0 <= value < 1000 and value == int(value)
        return str(int(value)) if is_whole else None

    operands = source.args[:2]
    if source.fn is op.getitem:
        array, index = operands
        items = [word(item) for item in (index if isinstance(index, tuple) else (index,))]
        phrase, noun = "{0}_part", "part" if source.target.is_array else "element"
        if items and all(items):
            phrase = "_".join(["{0}", *map(str, items)])
        operands = (array,)
    elif source.fn is op.pow and word(operands[1]) in ("2", "3"):
        phrase, noun = ("{0}_squared", "square") if operands[1] == 2 else ("{0}_cubed", "cube")
    elif source.fn is op.truediv and word(operands[0]) == "1":
        phrase, noun = "inverse_{1}", "inverse"
    else:
        title = getattr(source.fn, "__name__", "value").strip("_<>")
        phrase, noun = _WORDS.get(source.fn, (f"{title}_{{0}}", f"{title}_result"))
    if source.fn is op.mul and not isinstance(operands[0], Var):
        operands = operands[::-1]
    words = [*map(word, operands), None, None]
    if any(f"{{{k}}}" in phrase and not words[k] for k in (0, 1)):
        return "", noun
    phrase = phrase.format(*words)
    return (phrase if phrase.isidentifier() and len(phrase) <= _LONGEST else ""), noun
