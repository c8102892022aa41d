"""Special functions of probability: logistic, error, gamma and beta functions, and entropies.

A partial that has no closed form is `NotImplemented`, so that asking for it is refused.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from ast_xform.core.records import declare, definition, elementwise, loops
from ast_xform.core.special import erf, erfc, log_gamma
from ast_xform.runtime.arithmetic import chain, stop_gradient

from . import elementwise as in_numpy
from .gamma import digamma, gamma_sign, trigamma
from .support import inexact, real, unwrapped

ROOT_PI, ROOT_TWO, LOG_ROOT_TAU = math.sqrt(math.pi), math.sqrt(2), math.log(math.tau) / 2


# The logistic family


@elementwise(special.expit, singular=False)
def _expit(y: Any, x: Any) -> Any:
    return y * special.expit(-x)


@loops(special.expit)
def _expit_loops(x: Any) -> Any:
    return np.reciprocal(1 + np.exp(-x))


@elementwise(special.logit)
def _logit(y: Any, x: Any) -> Any:
    return 1 / (x * (1 - x))


@loops(special.logit)
def _logit_loops(x: Any) -> Any:
    is_central = np.absolute(x - 0.5) < 0.2
    return unwrapped(np.where(is_central, 2 * np.arctanh(2 * x - 1), np.log(np.divide(x, 1 - x))))


@elementwise(special.log_expit, singular=False)
def _log_expit(y: Any, x: Any) -> Any:
    return special.expit(-x)


@loops(special.log_expit)
def _log_expit_loops(x: Any) -> Any:
    return -np.logaddexp(0, -x)


def _shifted(x: Any, axis: Any) -> Any:
    """The largest finite value along the axes, as a constant, to keep exponentials in range."""
    peak = stop_gradient(np.max(real(x), axis, keepdims=True))
    return np.where(np.isfinite(peak), peak, 0)


@definition(special.logsumexp)
def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = np.atleast_1d(inexact(a))
    if b is not None:
        b = np.asarray(b)
        peak = _shifted(np.where(b == 0, -np.inf, a), axis)
        terms = chain(b, np.exp(a - peak))
    elif a.size == 0:
        peak, terms = np.sum(a, axis, keepdims=True), a
    else:
        peak = _shifted(a, axis)
        terms = np.exp(a - peak)
    total = np.sum(terms, axis, keepdims=keepdims)
    peak = peak if keepdims else unwrapped(np.squeeze(peak, axis))
    with np.errstate(divide="ignore", invalid="ignore"):
        found = np.log(np.absolute(total) if return_sign else total) + peak
    return (found, np.sign(total)) if return_sign else found


@definition(special.softmax)
def _softmax(x: Any, axis: Any = None) -> Any:
    x = np.asarray(x)
    terms = np.exp(x - stop_gradient(np.max(x, axis, keepdims=True)))
    return terms / np.sum(terms, axis, keepdims=True)


@definition(special.log_softmax)
def _log_softmax(x: Any, axis: Any = None) -> Any:
    x = np.asarray(x)
    lowered = x - _shifted(x, axis)
    with np.errstate(divide="ignore"):
        return lowered - np.log(np.sum(np.exp(lowered), axis, keepdims=True))


# Error functions

elementwise(special.erf, erf, singular=False)(in_numpy.erf)
elementwise(special.erfc, erfc, singular=False)(in_numpy.erfc)


@loops(special.erf)
def _erf_loops(a: Any) -> Any:
    return erf(inexact(a))


@loops(special.erfc)
def _erfc_loops(a: Any) -> Any:
    return erfc(inexact(a))


@elementwise(special.erfcx)
def _erfcx(y: Any, x: Any) -> Any:
    return 2 * x * y - 2 / ROOT_PI


@elementwise(special.erfi)
def _erfi(y: Any, x: Any) -> Any:
    return 2 / ROOT_PI * np.exp(x * x)


@elementwise(special.erfinv)
def _erfinv(y: Any, x: Any) -> Any:
    return ROOT_PI / 2 * np.exp(y * y)


@elementwise(special.erfcinv)
def _erfcinv(y: Any, x: Any) -> Any:
    return -_erfinv(y, x)


@elementwise(special.dawsn, singular=False)
def _dawsn(y: Any, x: Any) -> Any:
    return 1 - 2 * x * y


@elementwise(special.wofz)
def _wofz(y: Any, z: Any) -> Any:
    return 2j / ROOT_PI - 2 * z * y


@definition(special.voigt_profile)
def _voigt_profile(x: Any, sigma: Any, gamma: Any, /) -> Any:
    width = np.where(sigma == 0, 1, sigma) * ROOT_TWO
    blend = np.real(special.wofz((x + 1j * gamma) / width)) / (width * ROOT_PI)
    return unwrapped(np.where(sigma == 0, gamma / (np.pi * (x * x + gamma * gamma)), blend))


def log_normal_density(x: Any) -> Any:
    return -0.5 * x * x - LOG_ROOT_TAU


@elementwise(special.ndtr, singular=False)
def _ndtr(y: Any, x: Any) -> Any:
    return np.exp(log_normal_density(x))


@loops(special.ndtr)
def _ndtr_loops(x: Any) -> Any:
    return 0.5 * special.erfc(-x / ROOT_TWO)


@elementwise(special.log_ndtr)
def _log_ndtr(y: Any, x: Any) -> Any:
    return np.exp(log_normal_density(x) - y)


@elementwise(special.ndtri)
def _ndtri(y: Any, x: Any) -> Any:
    return np.exp(-log_normal_density(y))


# Gamma and beta functions

declare(special.gammasgn, elementwise=True, constant=True)


@loops(special.gammasgn)
def _gammasgn_loops(x: Any) -> Any:
    sign = np.where(x == 0, np.copysign(1.0, x), gamma_sign(x))
    return unwrapped(np.where(np.isnan(x) | (x < 0) & (x == np.floor(x)), np.nan, sign))


@elementwise(special.gammaln, special.loggamma, log_gamma)
def _gammaln(y: Any, x: Any) -> Any:
    return special.digamma(x)


@loops(special.gammaln)
def _gammaln_loops(x: Any) -> Any:
    return log_gamma(inexact(x))


@elementwise(special.gamma)
def _gamma(y: Any, x: Any) -> Any:
    return y * special.digamma(x)


@elementwise(special.rgamma)
def _rgamma(y: Any, x: Any) -> Any:
    # On the left, the reflection formula has no poles.
    is_left = np.real(x) < 0.5
    left, right = np.where(is_left, 1 - x, 1), np.where(is_left, 1, x)
    wave = np.cos(np.pi * x) - np.sin(np.pi * x) * special.digamma(left) / np.pi
    return np.where(is_left, special.gamma(left) * wave, -y * special.digamma(right))


@elementwise(special.digamma)
def _digamma(y: Any, x: Any) -> Any:
    return trigamma(x)


@loops(special.digamma)
def _digamma_loops(x: Any) -> Any:
    return digamma(x)


@elementwise(special.polygamma)
def _polygamma(y: Any, n: Any, x: Any) -> Any:
    return None, special.polygamma(n + 1, x)


@elementwise(special.zeta)
def _zeta(y: Any, x: Any, q: Any) -> Any:
    return NotImplemented, -x * special.zeta(x + 1, q)


@definition(special.multigammaln)
def _multigammaln(a: Any, d: int) -> Any:
    a = np.asarray(a)
    if np.any(a <= 0.5 * (d - 1)):
        raise ValueError("condition a > 0.5 * (d-1) not met")
    halves = np.arange(d) / 2
    return d * (d - 1) / 4 * math.log(math.pi) + np.sum(special.gammaln(a[..., None] - halves), -1)


@elementwise(special.poch)
def _poch(y: Any, z: Any, m: Any) -> Any:
    top = special.digamma(z + m)
    return y * (top - special.digamma(z)), y * top


@elementwise(special.binom)
def _binom(y: Any, n: Any, k: Any) -> Any:
    rest = special.digamma(n - k + 1)
    return y * (special.digamma(n + 1) - rest), y * (rest - special.digamma(k + 1))


@elementwise(special.betaln)
def _betaln(y: Any, a: Any, b: Any) -> Any:
    both = special.digamma(a + b)
    return special.digamma(a) - both, special.digamma(b) - both


@loops(special.betaln)
def _betaln_loops(a: Any, b: Any) -> Any:
    found = special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)
    return unwrapped(np.where((a == 0) | (b == 0), np.inf, found))


@elementwise(special.beta)
def _beta(y: Any, a: Any, b: Any) -> Any:
    first, second = _betaln(y, a, b)
    return y * first, y * second


def log_gamma_density(x: Any, a: Any) -> Any:
    return special.xlogy(a - 1, x) - x - special.gammaln(a)


def log_chi2_density(x: Any, df: Any) -> Any:
    return log_gamma_density(x / 2, df / 2) - in_numpy.LN2


def log_beta_density(x: Any, a: Any, b: Any) -> Any:
    return special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)


def log_t_density(x: Any, df: Any) -> Any:
    scale = special.betaln(df / 2, 0.5) + 0.5 * np.log(df)
    heavy = -(df + 1) / 2 * np.log1p(x * x / df) - scale
    return np.where(np.isinf(df), log_normal_density(x), heavy)


def _distribution(log_density: Any, lower: Any, upper: Any, *inverses: Any) -> None:
    """A distribution function of `(*shapes, x)`, its complement, and the inverse of each."""

    def slopes(fn: Any, sign: int, is_inverse: bool) -> None:
        @elementwise(fn)
        def partials(y: Any, *args: Any) -> Any:
            shapes = args[:-1]
            logarithm = -log_density(y, *shapes) if is_inverse else log_density(args[-1], *shapes)
            return (*[NotImplemented] * len(shapes), sign * np.exp(logarithm))

    for k, fn in enumerate((lower, upper, *inverses)):
        if fn is not None:
            slopes(fn, -1 if k % 2 else 1, is_inverse=k > 1)


_distribution(
    log_gamma_density,
    *(special.gammainc, special.gammaincc, special.gammaincinv, special.gammainccinv),
)
_distribution(log_beta_density, special.betainc, special.betaincc, special.betaincinv)
_distribution(log_chi2_density, special.chdtr, special.chdtrc, None, special.chdtri)
_distribution(log_t_density, special.stdtr, None, special.stdtrit)


@definition(special.fdtr)
def _fdtr(dfn: Any, dfd: Any, x: Any, /) -> Any:
    return special.betainc(dfn / 2, dfd / 2, dfn * x / (dfd + dfn * x))


@definition(special.fdtrc)
def _fdtrc(dfn: Any, dfd: Any, x: Any, /) -> Any:
    return special.betainc(dfd / 2, dfn / 2, dfd / (dfd + dfn * x))


@elementwise(special.owens_t)
def _owens_t(y: Any, h: Any, a: Any) -> Any:
    by_h = -np.exp(-h * h / 2) * special.erf(a * h / math.sqrt(2)) / math.sqrt(8 * math.pi)
    return by_h, np.exp(-h * h * (1 + a * a) / 2) / (2 * math.pi * (1 + a * a))


@definition(special.pdtr)
def _pdtr(k: Any, m: Any, /) -> Any:
    return special.gammaincc(np.floor(k) + 1, m)


@definition(special.pdtrc)
def _pdtrc(k: Any, m: Any, /) -> Any:
    return special.gammainc(np.floor(k) + 1, m)


# Logarithms and entropies

elementwise(special.log1p)(in_numpy.log1p)
elementwise(special.expm1)(in_numpy.expm1)
elementwise(special.cbrt)(in_numpy.cbrt)


@elementwise(special.exp10)
def _exp10(y: Any, x: Any) -> Any:
    return in_numpy.LN10 * y


@elementwise(special.xlogy)
def _xlogy(y: Any, a: Any, b: Any) -> Any:
    return np.log(b), chain(a, 1 / b)


@loops(special.xlogy)
def _xlogy_loops(a: Any, b: Any) -> Any:
    return unwrapped(np.where((a == 0) & (b == b), 0, a * np.log(b)))


@elementwise(special.xlog1py)
def _xlog1py(y: Any, a: Any, b: Any) -> Any:
    return np.log1p(b), chain(a, 1 / (1 + b))


@loops(special.xlog1py)
def _xlog1py_loops(a: Any, b: Any) -> Any:
    return unwrapped(np.where((a == 0) & (b == b), 0, a * np.log1p(b)))


@elementwise(special.entr)
def _entr(y: Any, x: Any) -> Any:
    return -np.log(x) - 1


@loops(special.entr)
def _entr_loops(x: Any) -> Any:
    return unwrapped(np.where(x < 0, -np.inf, 0 - special.xlogy(x, x)))


@elementwise(special.rel_entr)
def _rel_entr(y: Any, a: Any, b: Any) -> Any:
    return np.log(a / b) + 1, -chain(a, 1 / b)


@loops(special.rel_entr)
def _rel_entr_loops(a: Any, b: Any) -> Any:
    inside = np.where(a == 0, 0, a * np.log(np.divide(a, b)))
    found = np.where((a < 0) | (b < 0), np.inf, inside)
    return unwrapped(np.where(np.isnan(a + b), np.nan, found))


@elementwise(special.kl_div)
def _kl_div(y: Any, a: Any, b: Any) -> Any:
    return np.log(a / b), 1 - chain(a, 1 / b)


@elementwise(special.huber, singular=False)
def _huber(y: Any, delta: Any, r: Any) -> Any:
    return np.maximum(np.absolute(r) - delta, 0), np.clip(r, -delta, delta)


@elementwise(special.pseudo_huber)
def _pseudo_huber(y: Any, delta: Any, r: Any) -> Any:
    slope = r / np.sqrt(1 + np.square(r / delta))
    return (2 * y - r * slope) / delta, slope


def _relative_growth(t: Any) -> Any:
    """The slope of `expm1(t) / t`."""
    near = np.absolute(t) < 0.01
    series = 1 / 2 + t * (1 / 3 + t * (1 / 8 + t * (1 / 30 + t * (1 / 144 + t / 840))))
    far = np.where(near, 1, t)
    return np.where(near, series, (np.exp(far) - np.expm1(far) / far) / far)


@elementwise(special.exprel)
def _exprel(y: Any, x: Any) -> Any:
    return _relative_growth(x)


@elementwise(special.boxcox)
def _boxcox(y: Any, x: Any, power: Any) -> Any:
    return x ** (power - 1.0), np.square(np.log(x)) * _relative_growth(power * np.log(x))


@elementwise(special.boxcox1p)
def _boxcox1p(y: Any, x: Any, power: Any) -> Any:
    return _boxcox(y, 1 + x, power)
