"""Lists that are passed in and changed. Native code works on a copy, which Python writes back."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ast_xform.analysis.memory import Memory
from ast_xform.core.form import Program, Var
from ast_xform.core.types import NotStaticError
from ast_xform.frontend.quoting import name
from ast_xform.runtime.results import with_lists_changed
from ast_xform.specialise.containers import layouts, lists
from ast_xform.specialise.merging import same
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Afterwards, Frozen, Outside, Ref, Rows, leaves


class Loans:
    """The list arguments of one call."""

    def __init__(self, s: Specialiser) -> None:
        self.s = s
        self.given: dict[Frozen, Ref] = {}
        self.paths: dict[Ref, Outside] = {}
        self._at_first: dict[Ref, Any] = {}

    def lent(self, value: Any, parameter: str) -> Any:
        """An argument as the function is given it."""
        if not (isinstance(value, Frozen) and value.kind is list and self.s.reader.objects(value)):
            return value
        if value not in self.given:
            contents = value.contents
            contents = self._copied(contents) if isinstance(contents, Rows) else contents
            self.given[value] = ref = self.s.new(list, contents)
            self.paths[ref] = Outside(self.s.reader.objects(value)[0].value, name(parameter))
            self._at_first[ref] = contents
        return self.given[value]

    def _copied(self, rows: Rows) -> Rows:
        s = self.s
        if rows.kind == "tuples":
            return replace(rows, array=tuple(map(self._copied, layouts.columns(rows))))
        rows = replace(rows, array=s.emit(np.copy, rows.array), count=lists.length(s, rows))
        return layouts.widened(s, rows, layouts.common(s, rows, (), 0))

    def _is_changed(self, ref: Ref) -> bool:
        contents = self.s.state[ref]
        if not same(contents, self._at_first[ref]):
            return True
        if not (isinstance(contents, Rows) and self.s.writes):
            return False
        memory = Memory(Program(self.s.block, ()))
        return any(isinstance(x, Var) and memory.is_written(x) for x in leaves(contents))

    def returned(self, result: Any, settle: Any) -> Any:
        """The call's result, which is given once the lists that have changed are written back."""
        reader, changes = self.s.reader, []
        for value, ref in self.given.items():
            if not self._is_changed(ref):
                continue
            (own,) = reader.objects(value)
            if id(own.value) in reader.reached_twice:
                raise NotStaticError("a list that is changed is also reached in another way")
            for other in reader.objects():
                if type(other.value) is list and other.value is not own.value:
                    reader.require("a is not b", a=own.path, b=other.path)
            changes.append((self.paths[ref], settle(self.s.new(list, self.s.state[ref]))))
        return Afterwards(with_lists_changed, (result, *changes), {}) if changes else result
