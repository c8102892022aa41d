"""Writes docs/functions.md from the registry: `python -m tests.library.listing`."""

import builtins
import cmath
import math
import operator
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import (
    fft,
    integrate,
    interpolate,
    linalg,
    ndimage,
    optimize,
    signal,
    sparse,
    special,
    stats,
)
from scipy.spatial import distance

from tests.library.catalogue import EXAMPLES, LEVELS, library_records

PAGE = Path(__file__).parents[2] / "docs" / "functions.md"
INTRODUCTION = """\
# Functions

These have a rule or a definition, so they work in both modes and to any order. Other functions
that are written in Python, NumPy's and SciPy's included, are differentiated from their source. A
compiled function with no rule raises `NoDerivativeError` if its result matters.

- **Native**: `jit` compiles the function and its gradient.
- **Python**: `grad` writes readable Python for it, but it has no native form.
- **Dispatched**: it is differentiated an operation at a time.

Less common options can move a call to a later column. `jit` also compiles `cmath`.

`python -m tests.library.listing` writes this page.

| | native | Python | dispatched |
|---|---|---|---|
"""
LIMITS = """
## Limits

- Orders of Bessel functions and polynomials, and the shape parameters of incomplete gamma and beta
  functions and of hypergeometric functions, have no derivative. Asking for one is refused.
- Eigenvectors and singular vectors have no derivative where their values repeat: the gradient is
  NaN, and near that it loses the digits that the gap does. The phase of a complex vector from
  `eigh` or `svd`, and the basis of a null space, are arbitrary: they get the derivative that turns
  them least.
- `pinv` and `lstsq` take the rank as constant. `norm` and `std` have slope zero at zero.
- Distributions in `scipy.stats` follow SciPy's formulas. The native ones are the densities of
  `norm`, `t`, `logistic`, `expon`, `gamma`, `chi2`, `beta` and `poisson`, and `norm.cdf` and
  `norm.sf`.
- Roots, `quad` and `odeint` have derivatives for `args` and for all that their callbacks capture.
  Their reports, such as error estimates and residuals, are constants. A solver that stops short of
  a root is refused, and so is an integrand or a slope that compares active values and jumps.
  `odeint`'s derivative takes explicit steps, which is slow if it is stiff.
- Sparse matrices have products with dense arrays, `spsolve` and `splu(A).solve`. Their entries may
  be active too, if they are assembled from triplets or scaled, except in `splu`.
- SciPy's splines, `interp1d` and linear `RegularGridInterpolator` take active points. They can pass
  through active values too, except those that FITPACK fits, such as `splrep`'s.
- A random draw has the derivative of its location and scale, with the underlying draw held fixed.
- `mpmath`, `decimal` and `fractions` hold numbers as digits, so a result that passes through them
  is refused.
"""
OWNERS = {
    **{"builtins": builtins, "math": math, "operator": operator, "numpy": np},
    **{"array methods": np.ndarray, "ufunc methods": np.ufunc},
    **{"numpy.linalg": np.linalg, "numpy.fft": np.fft},
    **{module.__name__: module for module in (special, linalg, fft, signal, optimize, integrate)},
    **{module.__name__: module for module in (interpolate, ndimage, sparse.linalg, distance)},
    **{"cmath": cmath, "statistics": statistics, "numpy.random": np.random.Generator},
    "scipy.stats, continuous": stats.rv_continuous,
    "scipy.stats, discrete": stats.rv_discrete,
    "scipy.stats.multivariate_normal": type(stats.multivariate_normal),
}


def page():
    best = defaultdict(lambda: len(LEVELS) - 1)
    for example in EXAMPLES:
        key = id(example.outermost()[0])
        best[key] = min(best[key], LEVELS.index(example.level))
    known, rows = {id(record.fn) for record in library_records()}, []
    for title, owner in OWNERS.items():
        columns = [[] for _ in LEVELS]
        for name, member in sorted(vars(owner).items()):
            is_imported = owner is statistics and name not in statistics.__all__
            if id(member) in known and not (name.startswith("_") or is_imported):
                columns[best[id(member)]].append(name)
        rows.append(f"| {title} | {' | '.join(', '.join(names) for names in columns)} |\n")
    return INTRODUCTION + "".join(rows) + LIMITS


if __name__ == "__main__":
    PAGE.write_text(page())
