"""Integrals and initial-value problems.

SciPy gives the value. The derivatives are those of a fixed rule on the steps that it chose.
"""

from __future__ import annotations

import functools
import itertools
import math
import warnings
from typing import Any

import numpy as np
from scipy import integrate

from ast_xform.api.matrices import jacobian
from ast_xform.core.records import definition
from ast_xform.dispatch.solvers import (
    has_decided,
    jumps,
    running_orders,
    unfollowed,
    variation,
    varies,
)
from ast_xform.dispatch.tape.losses import Loss
from ast_xform.runtime.arithmetic import stop_gradient

from .scans import trapezia, trapezoid
from .support import with_arguments, with_extent

definition(integrate.trapezoid)(trapezoid)


@definition(integrate.cumulative_trapezoid)
def _cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    y = np.asarray(y)
    if y.shape[axis] == 0 or (initial is not None and initial != 0):
        raise ValueError("At least one point is required, and `initial` must be `None` or `0`.")
    totals = np.cumsum(trapezia(y, x, dx, axis), axis)
    if initial is None:
        return totals
    first = np.zeros(with_extent(totals.shape, axis % y.ndim, 1), totals.dtype)
    return np.concatenate([first, totals], axis)


# Quadrature. A rule is a list of (distance from the nearer end of [0, 1], weight), where a
# negative distance counts from the upper end.


@functools.cache
def _gauss(count: int) -> list[tuple[float, float]]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return [(float(x + 1) / 2, float(w) / 2) for x, w in zip(nodes, weights)]


@functools.cache
def _tanh_sinh() -> list[tuple[float, float]]:
    """Its nodes crowd to the ends, so it bears singularities there."""
    step, rule = 1 / 8, [(0.5, math.pi / 32)]
    for k in range(1, 41):
        gap = 1 / (1 + math.exp(math.pi * math.sinh(k * step)))
        weight = step * math.pi * math.cosh(k * step) * gap * (1 - gap)
        rule += [(gap, weight), (-gap, weight)]
    return rule


def _applied(rule: Any, fn: Any, low: Any, high: Any) -> Any:
    total, width = 0.0, high - low
    for distance, weight in rule:
        x = (low if distance > 0 else high) + distance * width
        if width == 0 or low != x != high:  # an end may be singular
            total = total + weight * fn(x)
    return total * width


def _on_unit_interval(fn: Any, a: float, b: float) -> Any:
    """The integrand under the change of variable by which QUADPACK makes a range finite."""

    def changed(t: float) -> Any:
        reach = (1 - t) / t
        above = fn((a if math.isfinite(a) else 0.0) + reach) if math.isinf(b) else 0.0
        below = fn((b if math.isfinite(b) else 0.0) - reach) if math.isinf(a) else 0.0
        return (above + below) / t / t

    return changed


def _require_no_jump(fn: Any, stretches: Any, what: str) -> None:
    """Refuse if `fn` jumps on the way from one tuple of arguments to another."""
    for start, stop in stretches:
        if jumps(functools.partial(_between, fn, start, stop)):
            advice = "Integrate up to the jump and on from it, in separate calls."
            raise Loss(f"{what} jumps at a place that may move with the inputs", advice).error()


def _between(fn: Any, start: Any, stop: Any, share: float) -> Any:
    return fn(*[a + share * (b - a) for a, b in zip(start, stop)])


def _cracks(pieces: Any) -> Any:
    """The inside of each piece, and a sliver around each place where two meet."""
    marks = [end for low, high in sorted(pieces) for end in (low, high)]
    for k in range(0, len(marks), 2):
        margin = 1e-7 * (marks[k + 1] - marks[k])
        marks[k], marks[k + 1] = marks[k] + margin, marks[k + 1] - margin
    return itertools.pairwise(zip(marks))


def _under_the_integral(fn: Any, a: float, b: float, answer: Any) -> Any:
    value, error, report = answer[:3]
    sign, low, high = (1, a, b) if a < b else (-1, b, a)
    if math.isinf(low) or math.isinf(high):
        fn = _on_unit_interval(fn, low, high)
    pieces = list(zip(*[report[end][: report["last"]].tolist() for end in ("alist", "blist")]))
    allowed = 10 * error + 1e-9 * float(np.sum(np.absolute(report["rlist"][: len(pieces)])))
    for rule in (_gauss(30), _tanh_sinh()):
        has_decided()
        total = sign * sum([_applied(rule, fn, *piece) for piece in pieces])
        if has_decided():
            _require_no_jump(fn, _cracks(pieces), "the integrand")
        if abs(stop_gradient(total) - value) <= allowed:
            return variation(total)
    advice = "Name its singular points with `points=`, or remove them by a change of variable."
    raise Loss("the integrand is too singular to be differentiated accurately", advice).error()


@definition(integrate.quad)
def _quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
    limit: int = 50,
    points: Any = None,
) -> Any:
    if points is not None and any(varies(point) for point in points):
        raise Loss("a break point of the integrand moves", "Split the integral there.").error()
    integrand, low, high = with_arguments(func, args), stop_gradient(a), stop_gradient(b)
    answer = unfollowed(integrate.quad, integrand, a, b, (), 1, epsabs, epsrel, limit, points)
    if len(answer) > 3 and not full_output:
        warnings.warn(answer[3], integrate.IntegrationWarning, stacklevel=2)
    total = answer[0]
    if low != high:
        total = total + _under_the_integral(integrand, float(low), float(high), answer)
    # Leibniz's terms are the integrals over the distances, now zero, that the ends move.
    for start, stop, end in ((a, low, a), (high, b, b)):
        if varies(end) and math.isfinite(end):
            total = total + _applied(_gauss(running_orders() // 2 + 1), integrand, start, stop)
    return (float(total), *answer[1 : None if full_output else 2])


# Initial-value problems


def _runge_kutta_step(slope: Any, y: Any, t: Any, step: Any) -> Any:
    method = integrate.RK45
    stages: list[Any] = []
    for shares, delay in zip(method.A, method.C):
        guess = y + step * (shares[: len(stages)] @ np.array(stages)) if stages else y
        stages.append(slope(guess, t + delay * step))
    return y + step * (method.B @ np.array(stages))


def _steps(start: float, stop: float, nodes: Any, rate: float) -> list[float]:
    """Times between those two: the solver's own, and enough others to follow that rate."""
    even = np.linspace(start, stop, math.ceil(8 * abs(stop - start) * rate) + 1)[1:-1]
    own = nodes[(min(start, stop) < nodes) & (nodes < max(start, stop))]
    return sorted([*even.tolist(), *own.tolist()], reverse=bool(stop < start))


def _without_ends(states: Any) -> Any:
    """Each step, but for the instants at which the whole stretch starts and stops."""
    for end, beside in ((0, 1), (-1, -2)):
        states[end] = _between(lambda *state: state, states[end], states[beside], 1e-6)
    return itertools.pairwise(states)


@definition(integrate.odeint)
def _odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    *,
    rtol: Any = None,
    atol: Any = None,
    hmax: Any = 0.0,
    mxstep: int = 0,
    tfirst: bool = False,
) -> Any:
    def slope(y: Any, time: Any) -> Any:
        return np.ravel(func(time, y, *args) if tfirst else func(y, time, *args))

    visits: list[float] = []

    def visited(y: Any, time: Any) -> Any:
        visits.append(time)
        return slope(y, time)

    y, times = np.array(y0, float, ndmin=1), np.asarray(t, float)
    options = {"rtol": rtol, "atol": atol, "hmax": hmax, "mxstep": mxstep}
    path = unfollowed(integrate.odeint, visited, y, times, **options)
    rows, nodes = [y], np.unique(visits)
    for k, (start, stop) in enumerate(itertools.pairwise(times)):
        # A state at rest lets the solver take steps that are too long for its perturbations.
        rates = np.linalg.eigvals(stop_gradient(jacobian(slope)(path[k], stop_gradient(start))))
        inner = _steps(stop_gradient(start), stop_gradient(stop), nodes, np.max(np.absolute(rates)))
        has_decided()
        states = [(stop_gradient(y), stop_gradient(start))]
        for now, then in itertools.pairwise([start, *inner, stop]):
            y = _runge_kutta_step(slope, y, now, then - now)
            states.append((stop_gradient(y), stop_gradient(then)))
        if has_decided():
            _require_no_jump(slope, _without_ends(states), "the slope")
        y = path[k + 1] + variation(y)
        rows.append(y)
    return np.array(rows)
