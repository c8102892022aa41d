"""`explain`: finding out how a call runs."""

from __future__ import annotations

import functools
import types
from collections import defaultdict
from typing import Any

from ast_xform.api.inspecting import misfit
from ast_xform.api.jit import Jitted
from ast_xform.api.transformed import Transformed
from ast_xform.core.transforms import Transform
from ast_xform.errors import Error, UnsupportedError
from ast_xform.explaining.report import Explanation
from ast_xform.explaining.traced import Tracer
from ast_xform.explaining.typed import explain_typed
from ast_xform.frontend.source import caller_origin, function_origin
from ast_xform.frontend.tracebacks import show_user_lines
from ast_xform.splitting.events import Placement

_INTERPRETED = ("plain Python", "dispatched", "generated Python")


def explain(g: Any, /, *args: Any, **kwargs: Any) -> Explanation:
    """A report, by source line, of the types, the tape, and where a call of `g` runs and why.

    A call that can be specialised is not made. Any other is made once, with its usual effects.
    """
    if not callable(g):
        cause = f"only a function can be explained, and this is a {type(g).__name__}"
        raise UnsupportedError(cause, caller_origin())
    if isinstance(g, types.MethodType) and isinstance(g.__func__, Transformed):
        g, args = g.__func__, (g.__self__, *args)
    report = Explanation(_title(g))
    if mismatch := misfit(g, args, kwargs):
        advice = "Write ax.explain(g, *args) with the arguments of a call."
        raise UnsupportedError(mismatch, function_origin(g), advice)
    report.at(home := function_origin(g))
    failure = explain_typed(report, g, args, kwargs) if isinstance(g, Transformed) else None
    if isinstance(g, Transformed) and failure is None:
        report.summary = f"the whole call is {'native' if _is_jit(g) else 'generated Python'}"
        return report
    report.summary = f"not specialised: {failure.reason}" if failure else "it is not transformed"
    if failure and failure.origin:
        report.at(failure.origin).reasons.append(failure.reason)

    def nested(inner: Transformed, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if inner is not g:
            explain_typed(report, inner, args, kwargs)

    try:
        Tracer(report, home.file, nested).run(functools.partial(g, *args, **kwargs))
    except Error as refusal:
        report.summary += f"\nThe call is refused: {refusal.cause}"
        report.at(refusal.origin or home).reasons.append(refusal.cause)
    except Exception as error:
        show_user_lines(error)
        raise
    if _is_jit(g):
        _add_placements(report, g.placements(args, kwargs))
    return report


def _add_placements(report: Explanation, placements: list[Placement]) -> None:
    """The splitter knows best which side each statement ran on, and why."""
    if any(placement.place == "native" for placement in placements):
        report.summary = report.summary.replace(
            "not specialised", "split between native code and Python", 1
        )
    sides: dict[int, set[str]] = defaultdict(set)
    for origin, place, reason, cause in placements:
        sides[id(line := report.at(origin))].add(place)
        is_elsewhere = cause and (cause.file, cause.line) != (origin.file, origin.line)
        blamed = f" ({cause.function}, line {cause.line})" if cause and is_elsewhere else ""
        if place == "native":
            line.add_place("native")
        elif place == "python" and line.places and reason + blamed not in line.reasons:
            line.reasons.append(reason + blamed)
    for line in report.lines:
        if sides[id(line)] == {"native"}:
            line.places = [place for place in line.places if place not in _INTERPRETED]
        elif sides[id(line)] == {"python"}:
            line.places = [place for place in line.places if place in _INTERPRETED]


def _is_jit(g: Any) -> bool:
    return isinstance(g, Jitted)


def _title(g: Any) -> str:
    if not isinstance(g, Transform):
        return str(getattr(g, "__name__", type(g).__name__))
    kind = "jit" if _is_jit(g) else g.request.kind
    return f"{'value_and_' * g.request.preserve_result}{kind}({_title(g.fn)})"
