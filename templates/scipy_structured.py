"""Banded and Toeplitz systems, and Riccati equations."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from ast_xform.core.records import definition
from ast_xform.dispatch.solvers import tracking, unfollowed
from ast_xform.runtime.arithmetic import stop_gradient

from .support import conj, hermitian


@definition(linalg.solveh_banded)
def _hermitian_banded(ab: Any, b: Any, *, lower: bool = False, **options: Any) -> Any:
    unfollowed(linalg.solveh_banded, ab, b, lower=lower)  # raises unless it is positive definite
    ab = np.asarray(ab)
    width = len(ab) - 1
    sign, outward = (1, ab) if lower else (-1, ab[::-1])
    mirrored = [np.roll(conj(outward[k]), sign * k) for k in range(1, width + 1)]
    bands = np.stack([*mirrored[::-1], np.real(outward[0]), *outward[1:]])
    return linalg.solve_banded((width, width), bands[::sign], b)


@definition(linalg.solve_toeplitz)
def _toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    edges = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr,)
    matrix = linalg.toeplitz(*edges)
    return linalg.solve(matrix.astype(np.result_type(matrix, float)), b, check_finite=check_finite)


def _riccati(solver: Any, is_discrete: bool) -> None:
    """Newton's step for either equation solves a Lyapunov equation in the closed loop."""

    @definition(solver)
    def solve(a: Any, b: Any, q: Any, r: Any, *, balanced: bool = True) -> Any:
        a, b, q, r = map(np.atleast_2d, (a, b, q, r))
        root = unfollowed(solver, a, b, q, r, balanced=balanced)

        def closed_loop(x: Any) -> Any:
            seen = hermitian(b) @ x
            gain = (
                np.linalg.solve(r + seen @ b, seen @ a) if is_discrete else np.linalg.solve(r, seen)
            )
            return a - b @ gain

        def residual(x: Any) -> Any:
            if is_discrete:
                return x - hermitian(a) @ x @ closed_loop(x) - q
            return hermitian(a) @ x + x @ closed_loop(x) + q

        loop = stop_gradient(hermitian(closed_loop(root)))
        divide = linalg.solve_discrete_lyapunov if is_discrete else linalg.solve_continuous_lyapunov
        return tracking(root, residual, lambda change: divide(loop, change))


_riccati(linalg.solve_continuous_are, is_discrete=False)
_riccati(linalg.solve_discrete_are, is_discrete=True)
