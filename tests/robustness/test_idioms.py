"""Spellings from scientific packages, each of which once met a fault."""

import heapq
import math
import statistics
import sys
import warnings

import numpy as np
import pytest
from scipy import stats

import ast_xform as ax
from ast_xform.testing import check_grads
from tests.compiler.checks import assert_same

both = pytest.mark.parametrize("compiled", [lambda g: g, ax.jit], ids=["python", "native"])
X = np.array([0.5, 2.0, 1.25, 3.0])
EXPONENT = np.int64(3)


def power_by_a_numpy_constant(x):
    return np.sum(x**EXPONENT) + x[0] ** np.float64(2.5)


def compares_an_array_with_no_axes(x):
    first = np.asarray(x[0])
    return x[1] ** 2 if first > 0 else x[2]


def scalar_from_an_array_with_no_axes(x):
    number = np.float64(np.squeeze(x[:1]))
    return number**2 if isinstance(number, float) else x[1]


def smallest_two(x):
    return sum(v * v for v in heapq.nsmallest(2, list(x)))


def quantile(x):
    return statistics.NormalDist(x[1], x[2]).inv_cdf(x[0] / 2)


@both
@pytest.mark.parametrize(
    "fn",
    [
        power_by_a_numpy_constant,
        compares_an_array_with_no_axes,
        scalar_from_an_array_with_no_axes,
        smallest_two,
        quantile,
    ],
)
def test_value_and_gradient(fn, compiled):
    value, gradient = compiled(ax.value_and_grad(fn))(X)
    assert value == pytest.approx(fn(X))
    slopes = [(fn(X + step) - fn(X - step)) / 2e-6 for step in 1e-6 * np.eye(len(X))]
    np.testing.assert_allclose(gradient, slopes, atol=1e-6)
    np.testing.assert_allclose(ax.grad(fn).dispatched(X), slopes, atol=1e-6)


class SolverError(Exception):
    def __init__(self, message, point=None):
        super().__init__(message)
        self.point = point


METHODS = {"secant", "newton"}


def validated_root(a, method="secant"):
    if method not in METHODS or a < 0 or np.iterable(a):
        choices = ", ".join(sorted(METHODS))
        raise SolverError("give a positive number, and one of {}".format(choices), point=a)  # noqa: UP032
    x, last = a + 1, None
    while x != last and abs(x * x - a) > sys.float_info.epsilon and sys.version_info >= (3, 9):
        x, last = (x + a / x) / 2, x
    return x


def test_validation_does_not_keep_a_function_from_compiling():
    g = ax.grad(validated_root)
    assert ax.jit(validated_root, strict=True)(2.0) == validated_root(2.0)
    for run in (g, ax.jit(g, strict=True)):
        assert run(4.0) == pytest.approx(0.25)
        with pytest.raises(SolverError, match="newton, secant") as caught:
            run(-1.0)
        assert caught.value.point == -1


def test_a_set_from_outside_stays_live(monkeypatch):
    g = ax.jit(validated_root)
    assert g(4.0, "newton") == 2
    monkeypatch.setitem(globals(), "METHODS", {"secant"})
    with pytest.raises(SolverError):
        g(4.0, "newton")


def logarithm_or_zero(x):
    try:
        return math.log(x) + np.log(x - 1)
    except Exception:
        return 0.0


def test_a_broad_handler_compiles_unless_warnings_are_errors():
    g = ax.jit(logarithm_or_zero)
    with warnings.catch_warnings():
        warnings.resetwarnings()
        warnings.simplefilter("ignore")
        assert ax.jit(logarithm_or_zero, strict=True)(2.0) == pytest.approx(math.log(2))
        assert (g(-1.0), g(1.0)) == (0, -np.inf)
        warnings.simplefilter("error")
        assert g(1.0) == 0


def positions_above(x, limit):
    found = []
    for i in range(len(x)):
        if x[i] > limit:
            found.append(i)
    return np.sum(x[found] ** 2), np.array(found)


@both
@pytest.mark.parametrize("limit", [1.0, 9.0])
def test_the_array_of_a_list_of_integers_is_of_floats_if_it_stays_empty(limit, compiled):
    x = np.linspace(0, 3, 20)
    _, found = compiled(ax.grad(positions_above, has_aux=True))(x, limit)
    assert found.dtype == positions_above(x, limit)[1].dtype
    check_grads(lambda x: positions_above(x, limit)[0], (x,), order=1)


@both
def test_a_list_that_is_returned_twice_is_one_list(compiled):
    def twice(x):
        squares = [v * v for v in x]
        return sum(squares), (squares, squares)

    first, second = compiled(twice)(X)[1]
    assert first is second
    assert_same(compiled(ax.grad(twice, has_aux=True))(X)[1], (first, second))


TERMS = [[1.0 / (k + 1), k, 0.1 * k] for k in range(20)]


def test_a_table_of_lists_is_read_in_a_loop_and_stays_live(monkeypatch):
    def series(x, count):
        return sum(TERMS[k][0] * math.cos(TERMS[k][1] * x + TERMS[k][2]) for k in range(count))

    g = ax.jit(series, strict=True)
    assert g(0.3, 20) == pytest.approx(series(0.3, 20))
    monkeypatch.setitem(globals(), "TERMS", [[2.0, 1, 0.0], *TERMS[1:]])
    assert g(0.3, 15) == pytest.approx(series(0.3, 15))
    with pytest.raises(IndexError):
        g(0.3, 21)


def test_ties_are_in_numpys_order():
    def ranked(x):
        return np.argsort(x), np.argsort(x, kind="stable"), np.sort(x)

    x = np.random.default_rng(0).integers(0, 3, 16).astype(float)
    assert_same(ax.jit(ranked, strict=True)(x), ranked(x))


def test_a_scipy_result_keeps_its_extra_fields():
    fit = stats.linregress(X, X**2)
    same, error = ax.jit(lambda fit: (fit, fit.slope + fit.intercept_stderr))(fit)
    assert same.intercept_stderr == fit.intercept_stderr == pytest.approx(error - fit.slope)
    assert ax.jit(lambda fit: fit)(fit) is fit


def test_a_trip_through_arbitrary_precision_is_refused():
    mpmath = pytest.importorskip("mpmath")
    with pytest.raises(ax.NoDerivativeError):
        ax.grad(lambda x: float(mpmath.mpf(x) ** 2))(1.5)
    assert ax.grad(lambda x: x * float(mpmath.sqrt(4.0)))(1.5) == 2


def test_an_exported_list_of_floats_may_hold_integers():
    def inverses(values):
        return sum(v**-1 for v in values)

    exec(ax.export(ax.grad(inverses), [1, 2.0]), module := {})
    assert module["inverses"]([1, 2.0]) == module["inverses"]([1, 2]) == [-1.0, -0.25]


def test_a_hessian_product_needs_its_vector():
    with pytest.raises(ax.UnsupportedError, match="a point and a vector"):
        ax.hvp(power_by_a_numpy_constant)(X)
