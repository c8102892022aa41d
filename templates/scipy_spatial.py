"""Distances between the rows of matrices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.spatial import distance

from ast_xform.core.records import definition
from ast_xform.runtime.arithmetic import stop_gradient

from .support import own_source


def _between(a: Any, b: Any, metric: Any, options: Any) -> Any:
    """The distances along the last axis, or None for a metric that has no formula here."""
    if metric == "minkowski" and options.keys() <= {"p"}:
        return np.linalg.norm(a - b, options.get("p", 2), -1)
    if options:
        return None
    for name, order in (("euclidean", 2), ("cityblock", 1), ("chebyshev", np.inf)):
        if metric == name:
            return np.linalg.norm(a - b, order, -1)
    if metric == "sqeuclidean":
        return np.sum(np.square(a - b), -1)
    if metric == "correlation":
        a, b = a - np.mean(a, -1, keepdims=True), b - np.mean(b, -1, keepdims=True)
    if metric in ("cosine", "correlation"):
        return 1 - np.sum(a * b, -1) / (np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1))
    return None


@definition(distance.cdist)
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    a, b = np.asarray(XA, float), np.asarray(XB, float)
    fits = a.ndim == b.ndim == 2 and a.shape[1] == b.shape[1]
    found = _between(a[:, None], b, metric, options) if fits else None
    return own_source(distance.cdist)(XA, XB, metric, **options) if found is None else found


@definition(distance.pdist)
def _pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    rows = np.asarray(X, float)
    first, second = np.triu_indices(len(rows), 1)
    found = _between(rows[first], rows[second], metric, options) if rows.ndim == 2 else None
    return own_source(distance.pdist)(X, metric, **options) if found is None else found


@definition(distance.squareform)
def _squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    given = np.atleast_1d(X)
    if force != "no" or given.ndim != 1:
        own_source(distance.squareform)(stop_gradient(given), force, checks)  # for its errors
    if given.ndim == 2:
        return given[np.triu_indices(len(given), 1)]
    n = int(math.sqrt(2 * len(given))) + 1
    if n * (n - 1) != 2 * len(given):
        raise ValueError(f"{len(given)} distances are not one for each pair of some points")
    rows, columns = np.arange(n)[:, None], np.arange(n)
    low, gap = np.minimum(rows, columns), np.absolute(rows - columns)
    places = np.where(gap > 0, (low * (2 * n - 1 - low) >> 1) + gap, 0)
    return np.concatenate((np.zeros(1, given.dtype), given))[places]
