"""The checks for which NumPy's linear algebra raises, where a framework gives NaN or infinity."""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.runtime.arithmetic import stop_gradient
from ast_xform.staging.session import running
from ast_xform.staging.values import arrays_in, is_traced, lift, read

_INVERTING = ("solve", "inv")
_FAILING_WITH_NAN = {
    "cholesky": "Matrix is not positive definite",
    "matrix_power": "Singular matrix",
    "tensorinv": "Singular matrix",
    "tensorsolve": "Singular matrix",
}
_NEEDING_NUMBERS = ("eig", "eigvals", "svd", "svdvals", "pinv", "lstsq", "matrix_rank")


def check_matrix(fn: Any, args: Any, kwargs: Any, result: Any) -> None:
    """Follow a staged call of `fn` with the check that NumPy or SciPy would have made."""
    session, name = running.session, getattr(fn, "__name__", "")
    if ".linalg" not in str(getattr(fn, "__module__", "")):
        return
    given = args[0] if args else kwargs.get("a")
    if not hasattr(given, "dtype"):
        return
    call, matrix = session.call, lift(given)
    if is_traced(matrix) and (stop := session.backend.function(stop_gradient)):
        matrix = stop(matrix)
    message = "Singular matrix"
    if name in _INVERTING:
        bad = call(np.logical_not, call(np.linalg.slogdet, matrix)[0])
    elif name == "solve_triangular" and not kwargs.get("unit_diagonal", any(args[4:5])):
        bad = call(np.logical_not, call(np.diagonal, matrix, 0, -2, -1))
    elif name in _FAILING_WITH_NAN and not (name == "matrix_power" and _is_natural(args, kwargs)):
        message = _FAILING_WITH_NAN[name]
        bad = call(np.logical_not, _all_finite(result))
        bad = session.both(bad, _all_finite((args, kwargs)))
    elif name in _NEEDING_NUMBERS:
        message, bad = f"{name} is given a matrix that holds NaN", call(np.isnan, matrix)
    else:
        return
    session.check(call(np.any, bad), np.linalg.LinAlgError, message)


def _is_natural(args: Any, kwargs: Any) -> bool:
    return bool(read(args[1] if args[1:] else kwargs["n"]) >= 0)


def _all_finite(values: Any) -> Any:
    session, finite = running.session, None
    for array in arrays_in(values):
        finite = session.both(finite, session.call(np.all, session.call(np.isfinite, lift(array))))
    return finite
