"""The `statistics` module, which computes with exact ratios. Its values are kept as they are."""

from __future__ import annotations

import math
import statistics
from typing import Any

import numpy as np

from ast_xform.core.records import definition, elementwise
from ast_xform.dispatch.solvers import unfollowed, variation

from .support import own_source


def _exactly(fn: Any, formula: Any) -> None:
    exact = own_source(fn)

    @definition(fn)
    def average(data: Any, *rest: Any, **options: Any) -> Any:
        data = list(data)
        value = unfollowed(exact, data, *rest, **options)
        if not isinstance(value, (float, np.floating)):
            return exact(data, *rest, **options)
        return type(value)(value + variation(formula(data, *rest, **options)))


@elementwise(statistics._normal_dist_inv_cdf)  # type: ignore[attr-defined]
def _quantile(y: Any, p: Any, mu: Any, sigma: Any) -> Any:
    z = (y - mu) / sigma
    return sigma * math.sqrt(math.tau) * np.exp(z * z / 2), 1.0, z


def _mean(data: Any) -> Any:
    return sum(data) / len(data)


def _pvariance(data: Any, mu: Any = None) -> Any:
    centre = _mean(data) if mu is None else mu
    return _mean([(value - centre) ** 2 for value in data])


def _variance(data: Any, xbar: Any = None) -> Any:
    return _pvariance(data, xbar) * len(data) / (len(data) - 1)


def _root(variance: Any) -> Any:
    return math.sqrt(variance) if variance else 0.0


def _harmonic_mean(data: Any, weights: Any = None) -> Any:
    weights = [1] * len(data) if weights is None else weights
    return sum(weights) / sum(w / value for w, value in zip(weights, data)) if all(data) else 0.0


_exactly(statistics.mean, _mean)
_exactly(statistics.harmonic_mean, _harmonic_mean)
_exactly(statistics.variance, _variance)
_exactly(statistics.pvariance, _pvariance)
_exactly(statistics.stdev, lambda data, xbar=None: _root(_variance(data, xbar)))
_exactly(statistics.pstdev, lambda data, mu=None: _root(_pvariance(data, mu)))
