"""`complex` and `cmath`, which take and give Python's numbers."""

from __future__ import annotations

import cmath
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.types import NotStaticError
from ast_xform.runtime.pairs import paired
from ast_xform.specialise.builtins import handles

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser


def _parts(z: Any) -> Any:
    return (float(np.real(z)), float(np.imag(z))) if np.iscomplexobj(z) else (float(z), 0.0)


def _joined(real: Any, imag: Any) -> Any:
    (a, b), (c, d) = _parts(real), _parts(imag)
    return paired(a - d if np.iscomplexobj(imag) else a, b + c if np.iscomplexobj(real) else c)


def _converted(z: Any) -> Any:
    return paired(*_parts(z))


@handles(complex)
def _complex(s: Specialiser, real: Any, imag: Any = None) -> Any:
    return s.call(_converted, real) if imag is None else s.call(_joined, real, imag)


def _finite(z: Any) -> Any:
    """Where a value is not finite, `cmath` has rules of its own, so compiled code gives up."""
    z = np.complex128(complex(z))
    if not np.isfinite(z):
        raise ArithmeticError("a complex number is not finite")
    return z


def _through(fn: Any, z: Any) -> Any:
    return complex(_finite(fn(_finite(z))))


def _log(z: Any, *base: Any) -> Any:
    return _through(np.log, z) / _through(np.log, *base) if base else _through(np.log, z)


def _phase(z: Any) -> Any:
    real, imag = _parts(z)
    return float(np.arctan2(imag, real))


def _polar(z: Any) -> Any:
    return abs(complex(z)), _phase(z)


def _rect(r: Any, phi: Any) -> Any:
    r, phi = float(r), float(phi)
    return complex(_finite(complex(r * np.cos(phi), r * np.sin(phi))))


def _test(fn: Any, z: Any) -> Any:
    return bool(fn(complex(z)))


def _stands_for(fn: Any, rule: Any, *leading: Any) -> None:
    @handles(fn)
    def call(s: Specialiser, /, *args: Any) -> Any:
        if not (s.native or s.batches):
            raise NotStaticError(f"cmath.{fn.__name__} is specialised only for native code")
        return s.call(rule, *leading, *args)


for _name in "exp sqrt log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split():  # noqa: SIM905
    _stands_for(getattr(cmath, _name), _through, getattr(np, _name))
for _name in ("isnan", "isinf", "isfinite"):
    _stands_for(getattr(cmath, _name), _test, getattr(np, _name))
_stands_for(cmath.log, _log)
_stands_for(cmath.phase, _phase)
_stands_for(cmath.polar, _polar)
_stands_for(cmath.rect, _rect)
