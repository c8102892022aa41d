"""Functions as the specialiser runs them, and their activations."""

from __future__ import annotations

import functools
import inspect
import itertools
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gast

from ast_xform.analysis.bisection import halvings
from ast_xform.analysis.cfg import CFG
from ast_xform.analysis.liveness import LiveNames
from ast_xform.analysis.memos import memos
from ast_xform.analysis.recalls import recalls
from ast_xform.analysis.scopes import local_names, own_nodes, shared_names
from ast_xform.core.form import next_serial
from ast_xform.core.types import FaultyCallError, NotStaticError
from ast_xform.errors import Origin, SourceNotFoundError
from ast_xform.frontend.source import parse_function
from ast_xform.frontend.trees import copy_tree
from ast_xform.passes.jumps import RESULT, LowerAllJumps, without_jumps
from ast_xform.passes.ladders import flatten_ladders
from ast_xform.specialise.safeguards import Watch
from ast_xform.specialise.values import Outside

_Parameter = inspect.Parameter
_OPERATIONS = (gast.BinOp, gast.Call, gast.Compare)
_LONGEST = 12_000  # operations as written; more would take a minute to find too many


class Code:
    """A function's tree with its jumps lowered, and the facts about its names."""

    def __init__(self, function: Any) -> None:
        if isinstance(function, gast.AsyncFunctionDef):
            raise NotStaticError("a coroutine cannot be specialised", function.origin)
        if sum(isinstance(node, _OPERATIONS) for node in own_nodes(function.body)) > _LONGEST:
            raise NotStaticError(f"{function.name} is too long to specialise", function.origin)
        yields = (gast.Yield, gast.YieldFrom)
        self.is_generator = any(isinstance(node, yields) for node in own_nodes(function.body))
        flat, ladders = copy_tree(function), itertools.count()
        flatten_ladders(flat, lambda hint: f"·{hint}{next(ladders)}", folds=True)
        self.tree = without_jumps(flat, LowerAllJumps)
        Watch().generic_visit(self.tree)
        self.locals = local_names(self.tree)
        self.shared = shared_names(self.tree)
        self.globals = {
            identifier
            for node in own_nodes(self.tree.body)
            if isinstance(node, gast.Global)
            for identifier in node.names
        }
        self.live = LiveNames(CFG(self.tree.body), frozenset({RESULT}))
        self.stores = any(
            isinstance(node, gast.AugAssign)
            or (isinstance(node, gast.Subscript) and isinstance(node.ctx, gast.Store))
            for node in own_nodes(self.tree.body)
        )
        self.bisects = any(halvings(function))
        self.signature = _signature(function.args)
        self._function = function

    @functools.cached_property
    def cache_keys(self) -> set[str]:
        """The variables by which the function looks up results that it may have stored earlier."""
        found = (*memos(self._function), *recalls(self._function))
        return {source for memo in found for source in memo.sources}


def _signature(arguments: Any) -> inspect.Signature:
    """Parameters that have a default get None for it: the real one is looked up when needed."""
    kinds: list[tuple[Any, Any]] = [
        (node, _Parameter.POSITIONAL_ONLY) for node in arguments.posonlyargs
    ]
    kinds += [(node, _Parameter.POSITIONAL_OR_KEYWORD) for node in arguments.args]
    optional = default_nodes(arguments)
    kinds += [(arguments.vararg, _Parameter.VAR_POSITIONAL)]
    kinds += [(node, _Parameter.KEYWORD_ONLY) for node in arguments.kwonlyargs]
    kinds += [(arguments.kwarg, _Parameter.VAR_KEYWORD)]
    return inspect.Signature(
        [
            _Parameter(node.id, kind, default=None if node.id in optional else _Parameter.empty)
            for node, kind in kinds
            if node
        ]
    )


def default_nodes(arguments: Any) -> dict[str, Any]:
    positional = [*arguments.posonlyargs, *arguments.args]
    with_default = positional[len(positional) - len(arguments.defaults) :]
    pairs = zip(
        with_default + arguments.kwonlyargs, arguments.defaults + arguments.kw_defaults, strict=True
    )
    return {parameter.id: default for parameter, default in pairs if default}


_codes: weakref.WeakKeyDictionary[Any, Code] = weakref.WeakKeyDictionary()


def code_of_tree(node: Any) -> Code:
    if node not in _codes:
        function = node
        if isinstance(node, gast.Lambda):
            body = gast.Return(node.body)
            function = gast.FunctionDef("anonymous", node.args, [body], [], None, None, [])
            function.origin = body.origin = node.origin
        _codes[node] = Code(function)
    return _codes[node]


def code_of(fn: types.FunctionType) -> Code:
    try:
        return code_of_tree(parse_function(fn))
    except SourceNotFoundError as error:
        raise FaultyCallError(error.cause) from error


class Consumer(NamedTuple):
    """The loop over a generator."""

    take: Callable[[Any], None]
    keep: Callable[[Any], bool]  # whether a key of the state matters when the loop goes round


@dataclass(eq=False)
class Frame:
    """One activation. Its variables are in the state, keyed by `(frame, name)`."""

    locals: set[str]
    code: Code | None = None  # a comprehension has none
    parent: Frame | None = None  # the frame that this code was written inside
    function: Outside | None = None  # the real function around it all, for cells and globals
    caller: Origin | None = None
    hidden: bool = False  # library code, whose statements belong to the user's calling line
    captured: bool = False
    serial: int = field(default_factory=next_serial)
    consumer: Consumer | None = None  # of a generator that is running

    def owner(self, identifier: str) -> Frame | None:
        frame: Frame | None = self
        while frame and identifier not in frame.locals:
            frame = None if frame.code and identifier in frame.code.globals else frame.parent
        return frame

    def capture(self) -> None:
        """Keep these variables, and the enclosing ones, after the function returns."""
        self.captured = True
        if self.parent:
            self.parent.capture()

    def inside(self, names: set[str], code: Code | None = None) -> Frame:
        return Frame(names, code, self, self.function, self.caller, self.hidden)
