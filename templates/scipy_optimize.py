"""Roots, by the implicit function theorem. They do not depend on where the search began."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from ast_xform.api.derivatives import jvp
from ast_xform.api.matrices import jacobian
from ast_xform.core.records import definition
from ast_xform.dispatch.solvers import tracking, unfollowed
from ast_xform.runtime.arithmetic import stop_gradient

from .support import with_arguments


def _of_scalars(root: Any, fn: Any) -> Any:
    """One root, or an array of roots of separate equations."""
    slope = stop_gradient(jvp(fn, (root,), (root * 0 + 1,))[1])
    found = tracking(root, fn, lambda change: change / slope)
    return found if isinstance(root, np.ndarray) else type(root)(np.ravel(found)[0])


def _of_system(root: Any, fn: Any) -> Any:
    def residual(x: Any) -> Any:
        return np.ravel(fn(x))

    slopes = stop_gradient(jacobian(residual)(root))
    return tracking(root, residual, lambda change: np.linalg.solve(slopes, change))


def _with_root(answer: Any, attach: Any, fn: Any) -> Any:
    """The solver's answer, which may be the root followed by a report."""
    if not isinstance(answer, tuple):
        return attach(answer, fn)
    root, *report = answer
    root = attach(root, fn)
    if isinstance(report[0], optimize.RootResults):
        report[0].root = root
    return getattr(type(answer), "_make", tuple)([root, *report])


def _bracketing(solver: Any) -> None:
    @definition(solver)
    def solve(f: Any, a: Any, b: Any, args: Any = (), *rest: Any, **options: Any) -> Any:
        f = with_arguments(f, args)
        return _with_root(unfollowed(solver, f, a, b, (), *rest, **options), _of_scalars, f)


for _name in ("brentq", "brenth", "bisect", "ridder", "toms748"):
    _bracketing(getattr(optimize, _name))


@definition(optimize.newton)
def _newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = 1.48e-8,
    maxiter: int = 50,
    fprime2: Any = None,
    *rest: Any,
    **options: Any,
) -> Any:
    f, first, second = [with_arguments(fn, tuple(args)) for fn in (func, fprime, fprime2)]
    answer = unfollowed(optimize.newton, f, x0, first, (), tol, maxiter, second, *rest, **options)
    return _with_root(answer, _of_scalars, f)


@definition(optimize.fsolve)
def _fsolve(func: Any, x0: Any, args: Any = (), fprime: Any = None, **options: Any) -> Any:
    f = with_arguments(func, args)
    answer = unfollowed(optimize.fsolve, f, x0, (), with_arguments(fprime, args), **options)
    return _with_root(answer, _of_system, f)


@definition(optimize.root)
def _root(
    fun: Any, x0: Any, args: Any = (), method: str = "hybr", *, tol: Any = None, options: Any = None
) -> Any:
    f = with_arguments(fun, args)
    answer = unfollowed(optimize.root, f, x0, (), method, tol=tol, options=options)
    answer["x"] = _of_system(answer["x"], f)
    return answer
