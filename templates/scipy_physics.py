"""Special functions of physics: Bessel functions, integrals and orthogonal polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from ast_xform.core.records import adjoint, elementwise
from ast_xform.runtime.arithmetic import chain

# Bessel functions. Each derivative is a combination of the neighbouring orders.


def _bessel(general: Any, below: float, above: float, *fixed: Any, scaling: int = 0) -> None:
    """A function of any order, and its versions for orders 0 and 1."""

    def slope(y: Any, order: Any, z: Any) -> Any:
        found = below * general(order - 1, z) + above * general(order + 1, z)
        if scaling < 0:  # by `exp(-abs(z.real))`, which is not holomorphic
            return NotImplemented if np.iscomplexobj(z) else found - np.sign(z) * y
        return found + y if scaling else found

    def of_order(fn: Any, order: int) -> None:
        @elementwise(fn)
        def partial(y: Any, x: Any) -> Any:
            return slope(y, order, x)

    @elementwise(general)
    def partials(y: Any, v: Any, z: Any) -> Any:
        return NotImplemented, slope(y, v, z)

    for order, fn in enumerate(fixed):
        of_order(fn, order)


_bessel(special.jv, 0.5, -0.5, special.j0, special.j1)
_bessel(special.yv, 0.5, -0.5, special.y0, special.y1)
_bessel(special.iv, 0.5, 0.5, special.i0, special.i1)
_bessel(special.kv, -0.5, -0.5, special.k0, special.k1)
_bessel(special.ive, 0.5, 0.5, special.i0e, special.i1e, scaling=-1)
_bessel(special.kve, -0.5, -0.5, special.k0e, special.k1e, scaling=1)
_bessel(special.kn, -0.5, -0.5)
for _fn in (special.yn, special.hankel1, special.hankel2):
    _bessel(_fn, 0.5, -0.5)


def _spherical(fn: Any, below: int, above: int) -> None:
    @elementwise(fn)
    def partials(y: Any, n: Any, z: Any) -> Any:
        lower, upper = fn(np.maximum(n - 1, 0), z), fn(n + 1, z)
        return None, (below * n * lower + above * (n + 1) * upper) / (2 * n + 1)


_spherical(special.spherical_jn, 1, -1)
_spherical(special.spherical_yn, 1, -1)
_spherical(special.spherical_in, 1, 1)
_spherical(special.spherical_kn, -1, -1)


@adjoint(special.airy)
def _airy(dy: Any, y: Any, z: Any) -> Any:
    return dy[0] * y[1] + dy[2] * y[3] + z * (dy[1] * y[0] + dy[3] * y[2])


# Angles in degrees


@elementwise(special.sindg, singular=False)
def _sindg(y: Any, x: Any) -> Any:
    return np.pi / 180 * special.cosdg(x)


@elementwise(special.cosdg, singular=False)
def _cosdg(y: Any, x: Any) -> Any:
    return -np.pi / 180 * special.sindg(x)


# Integrals and inverses


@elementwise(special.lambertw)
def _lambertw(y: Any, z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    return np.exp(-y) / (1 + y)


@elementwise(special.wrightomega)
def _wrightomega(y: Any, z: Any) -> Any:
    return y / (1 + y)


@elementwise(special.expi)
def _expi(y: Any, x: Any) -> Any:
    return np.exp(x) / x


@elementwise(special.exp1)
def _exp1(y: Any, x: Any) -> Any:
    return -np.exp(-x) / x


@elementwise(special.expn)
def _expn(y: Any, n: Any, x: Any) -> Any:
    return None, -np.where(n == 0, y * (1 + 1 / x), special.expn(np.maximum(n - 1, 0), x))


@elementwise(special.spence)
def _spence(y: Any, z: Any) -> Any:
    return -1 / special.exprel(np.log(z))


@adjoint(special.sici)
def _sici(dy: Any, y: Any, x: Any) -> Any:
    return dy[0] * np.sinc(x / np.pi) + chain(dy[1], np.cos(x) / x)


@adjoint(special.fresnel)
def _fresnel(dy: Any, y: Any, z: Any) -> Any:
    phase = np.pi / 2 * z * z
    return dy[0] * np.sin(phase) + dy[1] * np.cos(phase)


@elementwise(special.ellipk)
def _ellipk(y: Any, m: Any) -> Any:
    return np.pi / 8 * special.hyp2f1(1.5, 1.5, 2.0, m)


@elementwise(special.ellipe)
def _ellipe(y: Any, m: Any) -> Any:
    return -np.pi / 8 * special.hyp2f1(0.5, 1.5, 2.0, m)


@elementwise(special.ellipkinc)
def _ellipkinc(y: Any, phi: Any, m: Any) -> Any:
    root = np.sqrt(1 - m * np.square(np.sin(phi)))
    inner = (special.ellipeinc(phi, m) - (1 - m) * y) / m - np.sin(2 * phi) / (2 * root)
    return 1 / root, inner / (2 * (1 - m))


@elementwise(special.ellipeinc)
def _ellipeinc(y: Any, phi: Any, m: Any) -> Any:
    return np.sqrt(1 - m * np.square(np.sin(phi))), (y - special.ellipkinc(phi, m)) / (2 * m)


# Hypergeometric functions and polynomials, in their last argument


@elementwise(special.hyp0f1)
def _hyp0f1(y: Any, b: Any, z: Any) -> Any:
    return NotImplemented, special.hyp0f1(b + 1, z) / b


@elementwise(special.hyp1f1)
def _hyp1f1(y: Any, a: Any, b: Any, z: Any) -> Any:
    return NotImplemented, NotImplemented, a / b * special.hyp1f1(a + 1, b + 1, z)


@elementwise(special.hyp2f1)
def _hyp2f1(y: Any, a: Any, b: Any, c: Any, z: Any) -> Any:
    slope = a * b / c * special.hyp2f1(a + 1, b + 1, c + 1, z)
    return NotImplemented, NotImplemented, NotImplemented, slope


@elementwise(special.eval_gegenbauer)
def _gegenbauer(y: Any, n: Any, alpha: Any, x: Any) -> Any:
    return NotImplemented, NotImplemented, 2 * alpha * special.eval_gegenbauer(n - 1, alpha + 1, x)


@elementwise(special.eval_legendre)
def _legendre(y: Any, n: Any, x: Any) -> Any:
    return NotImplemented, special.eval_gegenbauer(np.maximum(n, -n - 1) - 1, 1.5, x)


@elementwise(special.eval_chebyt)
def _chebyt(y: Any, n: Any, x: Any) -> Any:
    return NotImplemented, np.abs(n) * special.eval_gegenbauer(np.abs(n) - 1, 1.0, x)


@elementwise(special.eval_hermite)
def _hermite(y: Any, n: Any, x: Any) -> Any:
    return None, 2 * n * special.eval_hermite(np.maximum(n - 1, 0), x)


@elementwise(special.eval_genlaguerre)
def _genlaguerre(y: Any, n: Any, alpha: Any, x: Any) -> Any:
    return NotImplemented, NotImplemented, -special.eval_genlaguerre(n - 1, alpha + 1, x)


@elementwise(special.eval_laguerre)
def _laguerre(y: Any, n: Any, x: Any) -> Any:
    return NotImplemented, -special.eval_genlaguerre(n - 1, 1.0, x)
