"""Distributions. Common ones are spelled out, and the rest follow SciPy's own formulas."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import special, stats

from ast_xform.core.records import definition

from .scipy_special import (
    LOG_ROOT_TAU,
    log_beta_density,
    log_chi2_density,
    log_gamma_density,
    log_normal_density,
    log_t_density,
)
from .support import operand, own_source, unwrapped


def _log_exponential_density(x: Any) -> Any:
    return -x


def _log_logistic_density(x: Any) -> Any:
    return -np.logaddexp(0, x) - np.logaddexp(0, -x)  # SciPy's own formula has a kink at zero


def _log_poisson_mass(k: Any, mu: Any) -> Any:
    return np.where(k == np.floor(k), log_gamma_density(mu, k + 1), -np.inf)


# For each family: the names of its shapes, its support, and its standard log density.
_FAMILIES = {
    type(stats.norm): ((), None, None, log_normal_density),
    type(stats.t): (("df",), None, None, log_t_density),
    type(stats.logistic): ((), None, None, _log_logistic_density),
    type(stats.expon): ((), 0, None, _log_exponential_density),
    type(stats.gamma): (("a",), 0, None, log_gamma_density),
    type(stats.chi2): (("df",), 0, None, log_chi2_density),
    type(stats.beta): (("a", "b"), 0, 1, log_beta_density),
    type(stats.poisson): (("mu",), 0, None, _log_poisson_mass),
}


@functools.cache
def _family(kind: Any) -> Any:
    return _FAMILIES.get(kind)


@functools.cache
def _places(names: tuple[str, ...], count: int, keywords: tuple[str, ...]) -> tuple[Any, ...]:
    """Where each parameter is given: a position, a keyword, or None."""
    found = tuple(k if k < count else n if n in keywords else None for k, n in enumerate(names))
    missing = [n for n, place in zip(names, found) if place is None and n not in ("loc", "scale")]
    if missing or count > len(names) or not set(keywords) <= set(names[count:]):
        raise TypeError(f"the distribution takes the parameters {', '.join(names)}")
    return found


def _parameters(shapes: Any, is_discrete: bool, args: Any, kwds: Any) -> Any:
    """The shapes, the location and the scale."""
    names = (*shapes, "loc") if is_discrete else (*shapes, "loc", "scale")
    given = {**{k: value for k, value in enumerate(args)}, **kwds}  # noqa: C416
    places = _places(names, len(args), tuple(kwds))
    values = [given.get(place, 0 if name == "loc" else 1) for name, place in zip(names, places)]
    return tuple(values[: len(shapes)]), values[len(shapes)], 1 if is_discrete else values[-1]


class _Readable:
    """A distribution, with source for the one method that SciPy generates from text."""

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution

    def __getattr__(self, name: str) -> Any:
        return getattr(self._distribution, name)

    def _parse_args(self, *args: Any, **kwds: Any) -> Any:
        shapes = tuple((self.shapes or "").replace(",", " ").split())
        return _parameters(shapes, isinstance(self._distribution, stats.rv_discrete), args, kwds)


def _standardised(x: Any, loc: Any, scale: Any) -> Any:
    return unwrapped(np.asarray((operand(x) - operand(loc)) / unwrapped(np.asarray(scale)), float))


def _log_density(family: Any, is_discrete: bool, x: Any, args: Any, kwds: Any) -> Any:
    names, low, high, standard = family
    shapes, loc, scale = _parameters(names, is_discrete, args, kwds)
    z, shapes = _standardised(x, loc, scale), [unwrapped(np.asarray(s)) for s in shapes]
    with np.errstate(all="ignore"):
        found = standard(z, *shapes) - np.log(scale)
    if low is not None:
        found = np.where(z < low if high is None else (z < low) | (z > high), -np.inf, found)
    if low is not None or shapes:
        for value in (np.asarray(scale), *shapes):
            found = np.where(value >= 0 if is_discrete else value > 0, found, np.nan)
    return unwrapped(found)


def _density(method: Any, is_logarithm: bool, is_discrete: bool) -> None:
    in_scipy = own_source(method)

    @definition(method)
    def density(self: Any, x: Any, *args: Any, **kwds: Any) -> Any:
        kind: Any = type(self)
        family = _family(kind)
        if family is None:
            return in_scipy(_Readable(self), x, *args, **kwds)
        found = _log_density(family, is_discrete, x, args, kwds)
        return found if is_logarithm else np.exp(found)


_density(stats.rv_continuous.logpdf, is_logarithm=True, is_discrete=False)
_density(stats.rv_continuous.pdf, is_logarithm=False, is_discrete=False)
_density(stats.rv_discrete.logpmf, is_logarithm=True, is_discrete=True)
_density(stats.rv_discrete.pmf, is_logarithm=False, is_discrete=True)
_NORMAL = type(stats.norm)


def _cumulative(method: Any, of_normal: Any = None, sign: int = 1) -> None:
    in_scipy = own_source(method)

    @definition(method)
    def cumulative(self: Any, x: Any, *args: Any, **kwds: Any) -> Any:
        if of_normal is None or type(self) is not _NORMAL:
            return in_scipy(_Readable(self), x, *args, **kwds)
        _, loc, scale = _parameters((), False, args, kwds)
        found = of_normal(sign * _standardised(x, loc, scale))
        return unwrapped(np.where(np.asarray(scale) > 0, found, np.nan))


for _name, _sign in (("cdf", 1), ("sf", -1)):
    _cumulative(getattr(stats.rv_continuous, _name), special.ndtr, _sign)
    _cumulative(getattr(stats.rv_continuous, f"log{_name}"), special.log_ndtr, _sign)
    _cumulative(getattr(stats.rv_discrete, _name))
    _cumulative(getattr(stats.rv_discrete, f"log{_name}"))
_cumulative(stats.rv_continuous.ppf)
_cumulative(stats.rv_continuous.isf)


_scipy_entropy = own_source(stats.rv_continuous.entropy)


@definition(stats.rv_continuous.entropy)
def _entropy(self: Any, *args: Any, **kwds: Any) -> Any:
    return _scipy_entropy(_Readable(self), *args, **kwds)


# The multivariate normal

_MULTIVARIATE = type(stats.multivariate_normal)
_scipy_logpdf = own_source(_MULTIVARIATE.logpdf)


@definition(_MULTIVARIATE.logpdf)
def _multivariate_logpdf(self: Any, x: Any, mean: Any = None, cov: Any = 1) -> Any:
    if isinstance(cov, stats.Covariance):
        return _scipy_logpdf(self, x, mean, cov)
    x, cov = np.asarray(x, float), np.asarray(cov, float)
    size = np.size(mean) if mean is not None else len(cov) if cov.ndim else 1
    if np.ndim(mean if mean is not None else 0) > 1 or cov.shape != (size,) * min(cov.ndim, 2):
        raise ValueError("the mean must be a vector, and the covariance must match it")
    factor = np.linalg.cholesky(cov if cov.ndim == 2 else cov * np.eye(size))
    if x.ndim == 0 or (x.ndim == 1 and size == 1):
        x = x[..., None]
    white = (x if mean is None else x - np.asarray(mean)) @ np.linalg.inv(factor).T
    constant = np.sum(np.log(np.diag(factor))) + len(factor) * LOG_ROOT_TAU
    return unwrapped(np.squeeze(-0.5 * np.sum(white * white, -1) - constant))


@definition(_MULTIVARIATE.pdf)
def _multivariate_pdf(self: Any, x: Any, mean: Any = None, cov: Any = 1) -> Any:
    return np.exp(self.logpdf(x, mean, cov))


@definition(stats.gaussian_kde.evaluate)
def _kernel_density(self: Any, points: Any) -> Any:
    points = np.atleast_2d(points)
    points = points.T if points.shape == (1, self.d) else points
    if len(points) != self.d:
        raise ValueError(f"points have dimension {len(points)}, dataset has dimension {self.d}")
    whiten = np.linalg.inv(self.cho_cov)
    gaps = (whiten @ points)[:, :, None] - (whiten @ self.dataset)[:, None]
    scale = np.prod(np.diag(whiten)) / (2 * np.pi) ** (self.d / 2)
    return scale * (np.exp(-np.sum(gaps * gaps, 0) / 2) @ self.weights)
