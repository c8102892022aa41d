"""Library calls on tiny arrays, as arithmetic that can stay in registers.

Left whole, one `norm` or `inv` would keep its loop out of SIMD, and put arrays on the tape.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core import small_matrices
from ast_xform.core.form import Op, Program, ops
from ast_xform.core.types import is_tiny
from ast_xform.specialise.calls import call_rule
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser


def _norm(x: Any, *, axis: Any = None, keepdims: bool = False) -> Any:
    """Its slope is zero at the origin."""
    square = np.sum(x * x, axis, keepdims=keepdims)
    return np.sqrt(np.where(square == 0, 1.0, square)) * (square != 0)


def _solve(a: Any, b: Any) -> Any:
    if b.ndim == 2:
        return small_matrices.solve(a, b)
    return small_matrices.solve(a, b[:, None])[:, 0].copy()


def _determinant(a: Any) -> Any:
    """By cofactors, as elimination has no derivative at a singular matrix."""
    if len(a) == 2:
        return a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0]
    return a[0] @ np.cross(a[1], a[2])


_FORMS: dict[Any, Any] = {
    np.linalg.norm: _norm,
    np.linalg.solve: _solve,
    np.linalg.inv: small_matrices.invert,
    np.linalg.det: _determinant,
    np.linalg.slogdet: small_matrices.sign_and_log_determinant,
}


def _opens(source: Op) -> bool:
    if not any(source.fn is fn for fn in _FORMS):
        return False
    types = [getattr(arg, "type", None) for arg in source.args]
    if not all(type_ and is_tiny(type_) and type_.dtype == np.float64 for type_ in types):
        return False
    shapes: Any = [type_.shape for type_ in types if type_]
    order = shapes[0][:1]
    is_system = shapes[0] == order * 2 and all(s[:1] == order and len(s) < 3 for s in shapes)
    return source.fn is np.linalg.norm or (is_system and order in ((2,), (3,)))


class _Open(Rerun):
    def operation(self, source: Op) -> Any:
        if not _opens(source):
            return super().operation(source)
        return call_rule(
            self.s, _FORMS[source.fn], *map(self.whole, source.args), **source.keywords
        )


def with_open_calls(s: Specialiser, program: Program) -> Program:
    return _Open(s, program).result() if any(map(_opens, ops(program.body))) else program
