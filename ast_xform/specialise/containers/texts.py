"""Strings as data, such as the words of an edit distance: arrays of code points."""

from __future__ import annotations

import operator as op
from typing import TYPE_CHECKING, Any

from ast_xform.core.form import Var
from ast_xform.core.types import NotStaticError
from ast_xform.specialise.policy import TextIsWalked
from ast_xform.specialise.values import Character, Text

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

_COMPARISONS = (op.eq, op.ne, op.lt, op.le, op.gt, op.ge)


def note_walk(s: Specialiser, text: str) -> None:
    """Start again, if the user's code takes apart a string that may differ at the next call."""
    label = s.reader.strings.get(id(text))
    if label and s.reader.policy.texts is not None and len(text) > 1 and not s.frame.hidden:
        raise TextIsWalked(label, len(text))


def item(s: Specialiser, text: Text, index: Any) -> Character | Text:
    if isinstance(index, slice):
        bounds = index.start, index.stop, index.step
        index = slice(*[bound if bound is None else s.call(op.index, bound) for bound in bounds])
        return Text(s.emit(op.getitem, text.codes, index))
    return Character(s.call(int, s.emit(op.getitem, text.codes, s.call(op.index, index))))


def code_of(value: Any) -> Any:
    if isinstance(value, Character):
        return value.code
    if type(value) is not str or len(value) != 1:
        raise NotStaticError("a character meets something other than a character")
    return ord(value)


def compared(s: Specialiser, fn: Any, left: Any, right: Any) -> Any:
    """An operator of which at least one operand is a `Character`."""
    if fn not in _COMPARISONS:
        raise NotStaticError("a string is made")
    if fn is op.eq and any(type(x) is str and len(x) != 1 for x in (left, right)):
        return False
    return s.call(fn, code_of(left), code_of(right))


def looked_up(s: Specialiser, table: dict[Any, Any], key: Character) -> Var:
    """`table[key]`, for a dict whose keys are constants."""
    return s.call(_value_at, tuple(map(code_of, table)), tuple(table.values()), key.code)


def _value_at(codes: tuple[int, ...], values: tuple[Any, ...], code: int) -> Any:
    found = -1
    for position, known in enumerate(codes):
        if known == code:
            found = position
    if found < 0:
        raise KeyError(code)
    return values[found]
