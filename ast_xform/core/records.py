"""One record for each function that the compiler knows, and the decorators that fill it in.

Rules are plain Python. They hold only the mathematics: the engine owns broadcasting, dtypes,
accumulation and the tape. A rule's parameters, after its leading ones, are the spellings of the
function that it covers, and must carry the function's own keyword names and defaults.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from ast_xform.frontend.origins import is_own_file
from ast_xform.frontend.signatures import signature_of

Rule: TypeAlias = Callable[..., Any]
R = TypeVar("R", bound=Rule)


@dataclass(eq=False)
class Record:
    """All that is known about one function. Each field is optional."""

    fn: Any
    signature: inspect.Signature | None = None  # the calls that the fields below cover

    # Types and effects. These functions take operands (see `core.types`).
    result: Rule | None = None  # the result's type, or a tuple of them
    safe: Rule | None = None  # whether the call cannot raise; taken as false if absent
    view: bool | Rule = False  # the result may share the first argument's memory
    writes: bool = False  # the call writes to its first argument
    effect: bool = False  # the call is observable, as `print` is

    # The derivative: one of these.
    constant: bool = False  # the result has none: comparisons, rounding, shapes
    partials: Rule | None = None
    transposes: dict[int, Rule] = field(default_factory=dict)
    adjoint: Rule | None = None
    tangent: Rule | None = None

    elementwise: bool = False
    singular: bool = False  # finite arguments can give a result or a partial that is not finite
    selects: bool = False  # some elements of an argument may not reach the result

    squared: Rule | None = None  # the smooth square of a result that has a kink at zero

    definition: Rule | None = None  # stands in for each call that `signature` does not cover
    loops: Rule | None = None  # stands in for the call in native code, and where a rule is missing
    outruns_loops: Rule | None = None  # whether, on such operands, native code calls `fn` instead
    batched: Rule | None = None  # the call for all the members of a batch at once

    @property
    def name(self) -> str:
        return str(getattr(self.fn, "__name__", self.fn))

    @property
    def has_rule(self) -> bool:
        return bool(self.partials or self.transposes or self.adjoint or self.tangent)

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """The call's one spelling: required parameters by position and all others by keyword."""
        if self.signature is None:
            return None
        if not kwargs and len(args) == self._arity:
            return tuple(args), dict(self._defaults)
        try:
            given = self.signature.bind(*args, **kwargs).arguments
        except TypeError:
            return None
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += given.get(name, ())
            elif parameter.kind is parameter.VAR_KEYWORD:
                keywords |= given.get(name, {})
            elif parameter.default is parameter.empty and parameter.kind != parameter.KEYWORD_ONLY:
                positional.append(given[name])
            else:
                keywords[name] = given.get(name, parameter.default)
        return tuple(positional), keywords

    _arity: int = -1
    _defaults: dict[str, Any] = field(default_factory=dict)

    def cover(self, rule: Rule, leading: int) -> None:
        """Take the signature from a rule, whose first `leading` parameters are the engine's."""
        parameters = list(signature_of(rule).parameters.values())[leading:]
        self.signature = inspect.Signature(parameters)
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        required = [p for p in parameters if p.default is p.empty]
        plain = all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in required)
        self._arity = len(required) if plain else -1


class _Registry:
    def __init__(self) -> None:
        self.records: dict[int, Record] = {}  # by identity; each record keeps its function alive
        self.version = 0  # changes with every registration
        self.custom: dict[int, Record] = {}  # the records that the program has added or changed
        self.revision = 0  # changes with each of those, which outdates compiled code
        self._load_topics: Callable[[], None] | None = None

    def load(self) -> None:
        """Load the built-in rules for the libraries that the program has imported."""
        if self._load_topics is None:
            self._load_topics = importlib.import_module("ast_xform.templates").load_topics
        self._load_topics()


registry = _Registry()


def lookup(fn: object) -> Record | None:
    """The record of a function, matched by identity."""
    if (record := registry.records.get(id(fn))) is None:
        registry.load()
        record = registry.records.get(id(fn))
    return record


def declare(fn: Any, **facts: Any) -> Record:
    """Set fields of the record of `fn`, creating it if need be."""
    record = lookup(fn) or registry.records.setdefault(id(fn), Record(fn))
    for name, fact in facts.items():
        if not hasattr(record, name):
            raise TypeError(f"a record has no field {name!r}")
        setattr(record, name, fact)
    registry.version += 1
    if not _is_built_in():
        registry.custom[id(fn)] = record
        registry.revision += 1
    return record


def _is_built_in() -> bool:
    """Whether the registration in progress is part of importing one of this package's modules."""
    frame: Any = inspect.currentframe()
    while frame and is_own_file(frame.f_code.co_filename):
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False


def _registers(
    fns: Sequence[Any], slot: str, leading: int | None, **facts: Any
) -> Callable[[R], R]:
    def register(rule: R) -> R:
        for fn in fns:
            record = declare(fn, **{slot: rule}, **facts)
            if leading is not None:
                record.cover(rule, leading)
        return rule

    return register


def elementwise(*fns: Any, **facts: Any) -> Callable[[R], R]:
    """Register `rule(y, *args)`: one partial derivative of `y = fn(*args)` for each argument.

    A partial is None where an argument has no derivative. One argument needs no tuple.
    """
    return _registers(fns, "partials", 1, **{"elementwise": True, "singular": True, **facts})


def linear(*fns: Any, wrt: int = 0, **facts: Any) -> Callable[[R], R]:
    """Register `rule(dy, *args)`: the transpose of `fn`, which is linear in argument `wrt`.

    If that argument is a list or a tuple, the rule returns one of the same structure.
    """

    def register(rule: R) -> R:
        for fn in fns:
            record = declare(fn, **facts)
            record.transposes[wrt] = rule
            record.cover(rule, 1)
        return rule

    return register


def adjoint(*fns: Any, **facts: Any) -> Callable[[R], R]:
    """Register `rule(dy, y, *args)`: a cotangent, or None, for each required argument.

    One required argument needs no tuple. Forward mode is derived if there is no `tangent`.
    """
    return _registers(fns, "adjoint", 2, **facts)


def tangent(*fns: Any, **facts: Any) -> Callable[[R], R]:
    """Register `rule(dargs, y, *args)`: the tangent of `y`, from one for each required argument.

    One required argument gets no tuple. Reverse mode is derived if there is no `adjoint`.
    """
    return _registers(fns, "tangent", 2, **facts)


def definition(*fns: Any) -> Callable[[R], R]:
    """Register an equivalent in plain Python, which is compiled in place of `fn`."""
    return _registers(fns, "definition", None)


def loops(*fns: Any, **facts: Any) -> Callable[[R], R]:
    """Register an equivalent for native code; generated Python still calls `fn` itself.

    It also gives the result's type, and the derivative, where no rule does. It must return new
    arrays or scalars and leave its arguments alone.
    """
    return _registers(fns, "loops", 0, **facts)


def batched(*fns: Any) -> Callable[[R], R]:
    """Register `rule(fn, varies, *args)`: the call on a batch, or `NotImplemented`.

    `varies` says which of the required arguments have a first axis, along which the members lie.
    """
    return _registers(fns, "batched", None)


def result(*fns: Any, **facts: Any) -> Callable[[R], R]:
    """Register `rule(*operands)`: the type of the result. It may raise `NotStaticError`."""
    return _registers(fns, "result", 0, **facts)
