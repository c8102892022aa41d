"""The borders of converted code, where staged values are made and given back."""

from __future__ import annotations

import collections
import functools
import inspect
import operator
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gast

from ast_xform.core.records import definition
from ast_xform.dispatch.tape.trees import remake_tuple
from ast_xform.frontend.loading import identifiers
from ast_xform.frontend.naming import Names
from ast_xform.frontend.quoting import constant, name, quote, quote_expr
from ast_xform.frontend.source import copy_tree, parse_function
from ast_xform.frontend.tracebacks import show_user_lines
from ast_xform.frontend.variants import variant
from ast_xform.staging.backend import Backend, backend_for
from ast_xform.staging.conversion import OWN, Versions, is_converted
from ast_xform.staging.printing import Text
from ast_xform.staging.session import (
    Place,
    Refusal,
    Region,
    Session,
    entered,
    refuse,
    refuse_error,
    running,
)
from ast_xform.staging.stores import own
from ast_xform.staging.values import (
    Staged,
    Unsized,
    adopted,
    arrays_in,
    is_traced,
    lift,
    mapped,
    staged,
)

Function = Callable[..., Any]
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_entries: weakref.WeakKeyDictionary[Function, Entry] = weakref.WeakKeyDictionary()


def needs_staging(*args: Any) -> bool:
    """Whether a call with these arguments may meet a traced value."""
    return running.session is not None or backend_for(args) is not None


@definition(needs_staging)
def _never_in_compiled_code(*args: Any) -> bool:
    return False


def refuse_traced(*args: Any) -> None:
    """Start a generator or a coroutine, which cannot hold a session open while it is suspended."""
    if (
        running.session is None
        and (backend := backend_for(args))
        and any(map(backend.is_traced, args))
    ):
        refuse(
            "a generator or a coroutine is given traced values by code that is not converted",
            "Convert the function that consumes it.",
        )


@dataclass(frozen=True, eq=False)
class Entry:
    """The way into converted code, for a function that is `plain` on Python values."""

    plain: Function
    body: Function
    recursive: bool

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (session := running.session) is None:
            backend: Any = backend_for((*args, *kwargs.values()))
            return run_staged(backend, self.recursive, self.body, args, kwargs)
        outer, session.recursive = session.recursive, self.recursive
        try:
            return (
                own(result) if inspect.isgenerator(result := self.body(*args, **kwargs)) else result
            )
        finally:
            session.recursive = outer

    def wrapper(self) -> Function:
        """A function that needs no source of `plain`."""
        plain = self.plain

        def enter(*args: Any, **kwargs: Any) -> Any:
            if needs_staging(*args, *kwargs.values()):
                return self(*args, **kwargs)
            return plain(*args, **kwargs)

        _entries[enter] = self
        return enter

    def function(self) -> Function:
        """The code of `plain` behind one test, so that it keeps its speed and its own frame."""
        fn: Any = self.plain
        if not is_converted(self.body):  # type: ignore[arg-type]
            return self.wrapper()
        new = _guarded.instance(fn, self)
        _entries[new] = self
        return new


def _with_guard(fn: types.FunctionType) -> types.FunctionType:
    tree = copy_tree(parse_function(fn, coroutines=True))
    names = Names([*identifiers([tree])[0], *fn.__code__.co_freevars])
    declared = tree.args
    args = [name(parameter.id) for parameter in (*declared.posonlyargs, *declared.args)]
    args += [gast.Starred(name(p.id), gast.Load()) for p in [declared.vararg] if p]
    keywords = [gast.keyword(parameter.id, name(parameter.id)) for parameter in declared.kwonlyargs]
    values = [*args, *(keyword.value for keyword in keywords)]
    if declared.kwarg:
        keywords.append(gast.keyword(None, name(declared.kwarg.id)))
        values.append(gast.Starred(quote_expr("d.values()", d=declared.kwarg.id), gast.Load()))
    entry = names.fresh("staged")
    if fn.__code__.co_flags & _SUSPENDS:
        guard = quote("test(values)", test=constant(refuse_traced), values=values)
    else:
        call = gast.Call(name(entry), args, keywords)
        guard = quote(
            "if test(values): return call", test=constant(needs_staging), values=values, call=call
        )
    first = gast.get_docstring(tree) is not None
    tree.body[first:first] = guard
    return variant(fn, tree, pinned={entry: OWN}, title="entry")


_guarded = Versions(_with_guard)


def entry_of(fn: Function) -> Entry | None:
    return _entries.get(fn)


def run_staged(backend: Backend, recursive: bool, body: Function, args: Any, kwargs: Any) -> Any:
    session = Session(backend, recursive)
    try:
        with entered(session):
            return _run(session, body, args, kwargs)
    except Refusal as refusal:
        raise refusal.error from None
    except Exception as error:
        if session.refusal is not None:
            raise session.refusal.error from None
        show_user_lines(error)
        raise
    finally:
        session.close()


def _run(session: Session, body: Function, args: Any, kwargs: Any) -> Any:
    made: dict[int, Any] = {}

    def taken(value: Any) -> Any:
        return made.setdefault(id(value), adopted(value)) if is_traced(value) else value

    exits = _Exits()
    try:
        result = body(*map(taken, args), **{key: taken(value) for key, value in kwargs.items()})
    except session.backend.errors as error:
        refuse_error(error, "Python needs the value of something that is traced")
    finally:
        for holder in session.escaped.values():
            exits.leave(holder)
    if session.refusal is not None:
        raise session.refusal
    result = exits.leave(result)
    session.report_faults()
    return result


class _Exits:
    """Puts plain arrays in place of the staged ones in whatever outlives the call."""

    def __init__(self) -> None:
        self.done: dict[int, tuple[Any, Any]] = {}

    def leave(self, value: Any) -> Any:
        if id(value) not in self.done:
            self.done[id(value)] = value, value
            self.done[id(value)] = value, self._plain(value)
        return self.done[id(value)][1]

    def _plain(self, value: Any) -> Any:
        if type(value) is Staged:
            return value.read()
        if isinstance(value, Unsized):
            value.refuse()
        if type(value) is Text:
            return str(value)
        if isinstance(value, tuple):
            items = [self.leave(item) if self._concerns(item) else item for item in value]
            return value if all(map(operator.is_, items, value)) else remake_tuple(value, items)
        if type(value) is types.FunctionType and is_converted(value):
            for cell in value.__closure__ or ():
                self.leave(cell)
            return value
        if isinstance(value, (list, dict, collections.deque)):
            for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
                if self._concerns(item) and (new := self.leave(item)) is not item:
                    value[key] = new
        for attribute, item in _attributes(value):
            if self._concerns(item) and (new := self.leave(item)) is not item:
                object.__setattr__(value, attribute, new)
        return value

    def _concerns(self, item: Any) -> bool:
        """Whether it may hold staged values. Foreign objects that do are known as `escaped`."""
        session = running.session
        is_new = session.birth(item) > session.start or id(item) in session.merged
        kinds = (tuple, list, dict, types.FunctionType, Unsized)
        return is_new or type(item) is Staged or isinstance(item, kinds)


def _attributes(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, (type, types.ModuleType)) or is_traced(value):
        return []
    names = [*getattr(value, "__dict__", ())]
    for kind in type(value).__mro__:
        slots = vars(kind).items() if "__slots__" in vars(kind) else ()
        names += [name for name, slot in slots if type(slot) is types.MemberDescriptorType]
    if type(value) is types.CellType:
        names.append("cell_contents")
    return [(name, Place(value, name, name).get()) for name in names if type(name) is str]


def call_framework(fn: Function, callee: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call code that takes the framework's own arrays. It may trace the functions that it gets."""
    session = running.session

    def given(value: Any) -> Any:
        if type(value) is Staged:
            return lift(value) if value.is_traced else value.read().copy()
        if type(value) in (types.FunctionType, types.MethodType) and value is not fn:
            return functools.wraps(value)(functools.partial(_call_back, session, callee, value))
        return value

    inputs = [adopted(value) for value in arrays_in((args, kwargs))]
    args, kwargs = mapped(given, args), mapped(given, kwargs)
    originals = arrays_in((args, kwargs))

    def taken(value: Any) -> Any:
        if not is_traced(value):
            return value
        same = [own for own, original in zip(inputs, originals) if original is value]
        return same[0] if same else staged(value)

    with entered(None):
        result = fn(*args, **kwargs)
    return mapped(taken, result)


def _call_back(outer: Session, callee: Function, fn: Function, /, *args: Any, **kwargs: Any) -> Any:
    def body(*args: Any, **kwargs: Any) -> Any:
        if outer.region is not None:  # side effects are as unsafe here as in the caller
            running.session.region = Region(None, None, False, running.session.start)
        return callee(fn)(*args, **kwargs)

    return run_staged(outer.backend, outer.recursive, body, args, kwargs)
