"""Giving a number that a kernel returns the class that Python's would have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gast

from ast_xform.frontend.quoting import constant, quote_expr
from ast_xform.runtime.results import CLASSES


def by_class(output: tuple[Any, ...], spelled: Callable[[Any], Any]) -> Any:
    """The expression for one of the tuples that `with_tagged_outputs` makes."""
    tags, tag, held, *exact = output
    value = spelled(held)
    if exact:
        table = gast.Dict([constant(k) for k, _ in exact], [spelled(x) for _, x in exact])
        value = quote_expr("table.get(tag, held)", table=table, tag=spelled(tag), held=value)
    kinds = gast.Dict(list(map(constant, tags)), [constant(CLASSES[k]) for k in tags])
    return quote_expr("kinds[tag](value)", kinds=kinds, tag=spelled(tag), value=value)
