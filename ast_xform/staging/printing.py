"""`print`, and the messages that hold traced values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ast_xform.staging.session import running
from ast_xform.staging.values import arrays_in, holds_traced, is_traced, kind_of, lift, mapped


class Text:
    """An f-string for `print` or an exception, whose traced fields are filled in later."""

    def __init__(self, render: Callable[..., str], fields: tuple[Any, ...]) -> None:
        self.render, self.fields = render, fields

    def __str__(self) -> str:
        return self.render(*mapped(lambda v: _Unknown() if is_traced(v) else v, self.fields))

    __repr__ = __str__


class _Unknown:
    def __format__(self, spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return "<traced>"


def text(render: Callable[..., str], *fields: Any) -> Any:
    return Text(render, fields) if holds_traced(fields) else render(*fields)


def print_(*args: Any, **options: Any) -> None:
    """Print each time that the graph gets here. What is not traced is turned to text now."""
    session = running.session
    parts = [arg.fields if type(arg) is Text else (arg,) for arg in args]
    traced = [value for value in arrays_in(parts) if is_traced(value)]
    frozen = [mapped(_frozen, part) if holds_traced(part) else (str(*part),) for part in parts]
    positions = {id(value): (k, kind_of(value)) for k, value in enumerate(traced)}

    def show(*arrays: Any, kept: Any = traced) -> None:
        def actual(value: Any) -> Any:
            if id(value) not in positions:
                return value
            position, kind = positions[id(value)]
            array = np.asarray(arrays[position])
            return array if kind == "array" else array.item() if kind == "number" else array[()]

        fields = mapped(actual, frozen)
        texts = (a.render(*f) if type(a) is Text else f[0] for a, f in zip(args, fields))
        print(*texts, **options)

    reached = session.constant(True) if session.reached is None else session.reached
    session.backend.callback(show, reached, [lift(value) for value in traced])


def _frozen(value: Any) -> Any:
    return value if is_traced(value) or not isinstance(value, np.ndarray) else np.array(value)
