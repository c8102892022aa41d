"""`match`, as a ladder of branches."""

from __future__ import annotations

import operator as op
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import gast

from ast_xform.core.form import Var
from ast_xform.core.types import NotStaticError, is_number
from ast_xform.specialise import attributes, iteration, objects, operators
from ast_xform.specialise.control import Keep

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

_MATCH_THEMSELVES = (bool, int, float, str, tuple, list)


def run(s: Specialiser, subject: Any, cases: Sequence[Any], keep: Keep) -> None:
    if not cases:
        return
    case, captures = cases[0], []  # type: ignore[var-annotated]
    test = _test(s, case.pattern, subject, captures)

    def admitted() -> Any:
        for identifier, value in captures:
            s.store(identifier, value)
        return s.truth(s.visit(case.guard)) if case.guard else True

    def chosen() -> None:
        if not case.guard:
            admitted()
        s.run(case.body)

    def otherwise() -> None:
        run(s, subject, cases[1:], keep)

    test = s.branch(test, admitted, lambda: False) if case.guard else test
    s.branch(test, chosen, otherwise, keep)


def _chained(s: Specialiser, tests: Sequence[Callable[[], Any]], *, is_and: bool) -> Any:
    """Patterns compare and look up, which has no effects, so only constants cut the chain short."""
    outcome: Any = is_and
    for test in tests:
        if not isinstance(found := test(), Var) and bool(found) is not is_and:
            return not is_and
        if isinstance(found, Var):
            both = isinstance(outcome, Var)
            outcome = s.call(op.and_ if is_and else op.or_, outcome, found) if both else found
    return outcome


def _all(s: Specialiser, patterns: Sequence[Any], values: Sequence[Any], captures: Any) -> Any:
    pairs = zip(patterns, values, strict=True)
    tests: Any = [lambda p=p, x=x: _test(s, p, x, captures) for p, x in pairs]
    return _chained(s, tests, is_and=True)


def _test(s: Specialiser, pattern: Any, value: Any, captures: list[tuple[str, Any]]) -> Any:
    match pattern:
        case gast.MatchValue():
            return s.truth(operators.compare(s, gast.Eq(), value, s.visit(pattern.value)))
        case gast.MatchSingleton():
            return operators.compare(s, gast.Is(), value, pattern.value)
        case gast.MatchAs() | gast.MatchStar():
            captures += [(pattern.name, value)] if pattern.name else []
            inner = getattr(pattern, "pattern", None)
            return _test(s, inner, value, captures) if inner else True
        case gast.MatchOr():
            own: list[Any] = []
            tests: Any = [lambda p=p: _test(s, p, value, own) for p in pattern.patterns]
            outcome = _chained(s, tests, is_and=False)
            if not own:
                return outcome
        case gast.MatchSequence():
            return _sequence(s, pattern.patterns, value, captures)
        case gast.MatchClass():
            return _instance(s, pattern, value, captures)
    raise NotStaticError("this kind of pattern cannot be specialised")


def _sequence(s: Specialiser, patterns: Sequence[Any], value: Any, captures: Any) -> Any:
    if isinstance(value, (Var, str)) or is_number(value) or value is None:
        return False
    if not (isinstance(value, tuple) or objects.kind(value) is list):
        raise NotStaticError("an object is matched against a sequence pattern")
    stars = [k for k, pattern in enumerate(patterns) if isinstance(pattern, gast.MatchStar)]
    count = len(s.items(value))
    if count < len(patterns) - 1 if stars else count != len(patterns):
        return False
    return _all(s, patterns, iteration.unpack(s, value, len(patterns), *stars), captures)


def _instance(s: Specialiser, pattern: Any, value: Any, captures: Any) -> Any:
    cls = s.visit(pattern.cls)
    if not s.call(isinstance, value, cls):
        return False
    if cls in _MATCH_THEMSELVES and len(pattern.patterns) == 1:
        parts = [value]
    else:
        names = attributes.get_attribute(s, cls, "__match_args__") if pattern.patterns else ()
        if len(names) < len(pattern.patterns):
            raise NotStaticError("a class pattern has too many positions")
        parts = [
            attributes.get_attribute(s, value, name) for name in names[: len(pattern.patterns)]
        ]
    parts += [attributes.get_attribute(s, value, name) for name in pattern.kwd_attrs]
    return _all(s, [*pattern.patterns, *pattern.kwd_patterns], parts, captures)
