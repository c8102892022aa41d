"""Values and derivatives where a formula's obvious form fails, and calls that must be refused."""

import math

import numpy as np
import pytest
from scipy import integrate, linalg, optimize, special

import ast_xform as ax
from ast_xform.templates.gamma import digamma, trigamma


def on_every_path(fn, *args):
    gradient = ax.grad(fn)
    return [gradient.dispatched(*args), gradient(*args), ax.jit(gradient)(*args)]


GRADIENTS = [
    (lambda x: np.prod(x), [1.5, 0.0, -4.0], [0.0, -6.0, 0.0]),
    (lambda x: np.prod(x), [1e-200, 1e-200, 2.0], [2e-200, 2e-200, 0.0]),
    (lambda x: np.sum(np.cumprod(x)), [2.0, 0.0, 3.0], [1.0, 8.0, 0.0]),
    (lambda x: np.linalg.norm(x) ** 2 + np.sum(x), [0.0, 0.0], [1.0, 1.0]),
    (lambda x: np.std(x) + x[0], [2.0, 2.0], [1.0, 0.0]),
    (lambda x: np.linalg.det(x), [[1.0, 2.0], [2.0, 4.0]], [[4.0, -2.0], [-2.0, 1.0]]),
    (lambda x: np.sum(np.linalg.eigh(x)[0]), np.eye(2), np.eye(2)),
    (lambda x: np.sum(np.sinc(x)), [0.0, 1.0], [0.0, -1.0]),
    (lambda x: np.nansum(np.sqrt(x)), [4.0, -1.0], [0.25, 0.0]),
    (lambda x: np.sum(np.nan_to_num(np.log(x), neginf=0.0)), [2.0, 0.0], [0.5, 0.0]),
    (lambda x: np.sum(np.triu(np.sqrt(x))), [[1.0, 4.0], [0.0, 1.0]], [[0.5, 0.25], [0.0, 0.5]]),
    (lambda x: special.logsumexp(x), [1000.0, 1000.0, -np.inf], [0.5, 0.5, 0.0]),
    (lambda x: np.sum(special.xlogy(0.0, x)), [0.0, 1.0], [0.0, 0.0]),
    (lambda x: np.sum(special.rgamma(x)), [0.0, -1.0], [1.0, -1.0]),
    (lambda x: np.sum(np.interp(x, [0.0, 1.0], [1.0, 3.0])), [-1.0, 0.5, 2.0], [0.0, 2.0, 0.0]),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("fn", "point", "expected"), GRADIENTS)
def test_gradient_at_a_special_point(fn, point, expected):
    for found in on_every_path(fn, np.array(point)):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-300)


def test_vectors_of_repeated_eigenvalues_give_no_finite_gradient():
    def of_square_root(a):
        values, vectors = np.linalg.eigh(a)
        return ((vectors * np.sqrt(values)) @ vectors.T)[0, 1]

    for found in on_every_path(of_square_root, np.eye(2)):
        assert not np.all(np.isfinite(found))


def test_a_diagonal_sees_later_writes():
    def fn(a):
        a = a * 1.0
        diagonal = np.diagonal(a)
        a[0, 0] = a[0, 1] ** 2
        return np.sum(diagonal)

    point = np.array([[1.0, 3.0], [2.0, 4.0]])
    assert ax.jit(fn)(point) == 13.0
    for found in on_every_path(fn, point):
        np.testing.assert_array_equal(found, [[0.0, 6.0], [0.0, 1.0]])


def test_digamma_and_trigamma_match_scipy():
    x = np.concatenate([np.geomspace(1e-8, 1e8, 40), -np.geomspace(1e-3, 30.3, 40)])
    np.testing.assert_allclose(digamma(x), special.digamma(x), rtol=1e-12)
    np.testing.assert_allclose(trigamma(x), special.polygamma(1, x), rtol=1e-12)


def test_rounding_to_digits_is_pythons():
    rounded = ax.jit(lambda x: round(x, 2), strict=True)
    for x in (np.arange(-2000, 2000) / 1000).tolist():
        assert rounded(x) == round(x, 2)


def test_fsum_is_exact_under_cancellation():
    terms = np.array([1e100, 1.0, -1e100, 1e-3, 0.1, 0.1, 0.1])
    assert ax.jit(lambda x: math.fsum(x), strict=True)(terms) == math.fsum(terms)


def test_a_root_is_right_to_third_order():
    def cube_root(c):
        return optimize.brentq(lambda r: r**3 - c, 0.0, 10.0)

    assert ax.grad(ax.grad(ax.grad(cube_root)))(8.0) == pytest.approx(10 / 27 * 8 ** (-8 / 3))


def test_a_perturbation_of_a_state_at_rest_decays():
    def final(y0):
        return integrate.odeint(lambda y, t: -3 * y, y0, [0.0, 2.0])[-1, 0]

    assert ax.grad(final)(0.0) == pytest.approx(math.exp(-6), rel=1e-5)


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize(
    "fn",
    [
        lambda v: special.jv(v, 2.0),
        lambda a: special.gammainc(a, 2.0),
        lambda x: np.sign(x + 1j).real,
        lambda c: integrate.quad(lambda r: c * (1 - r) ** -0.95, 0, 1)[0],
        lambda c: integrate.quad(lambda r: float(r < c), 0, 2, points=[c])[0],
    ],
)
def test_a_derivative_that_is_not_known_is_refused(fn):
    with pytest.raises(ax.NoDerivativeError):
        ax.grad(fn)(1.5)


@pytest.mark.parametrize(
    ("fn", "error"),
    [
        (lambda a: np.linalg.solve(a * 0, a[0])[0], np.linalg.LinAlgError),
        (lambda a: np.linalg.cholesky(-a)[0, 0], np.linalg.LinAlgError),
        (lambda a: np.cumsum(a, 2)[0, 0], np.exceptions.AxisError),
        (lambda a: np.einsum("ij,jk,kl", a, a)[0, 0], ValueError),
        (lambda a: np.split(a, 3)[0][0, 0], ValueError),
        (lambda a: np.pad(a, -1)[0, 0], ValueError),
        (lambda a: np.quantile(a, 2.0), ValueError),
        (lambda a: np.average(a[0], weights=[1, -1]), ZeroDivisionError),
        (lambda a: np.take(a, 7), IndexError),
    ],
)
def test_bad_input_raises_what_numpy_does(fn, error):
    gradient = ax.grad(fn)
    for version in (fn, gradient.dispatched, gradient, ax.jit(gradient)):
        with pytest.raises(error):
            version(np.eye(2))


HESSIANS = [
    (lambda v: 0.0 ** v[1] + v[0] ** 2, [1.0, 2.0], [[2, 0], [0, 0]]),
    (lambda v: v[0] ** v[1], [0.0, 2.0], [[2, 0], [0, 0]]),
    (  # singular but for rounding
        lambda v: np.linalg.det(np.outer([0.3, 0.55], [0.5489, 0.2764]) + np.diag(v)),
        [0.0, 0.0],
        [[0, 1], [1, 0]],
    ),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("fn", "point", "expected"), HESSIANS)
def test_hessian_at_a_special_point(fn, point, expected):
    hessian = ax.hessian(fn)
    for found in (hessian(np.array(point)), hessian.dispatched(np.array(point))):
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_rule_that_knows_no_derivative_is_refused_in_both_modes():
    tall = np.arange(6.0).reshape(3, 2) ** 2
    for mode in ("forward", "reverse"):
        with pytest.raises(ax.NoDerivativeError, match="lu_factor") as caught:
            ax.jacobian(lambda a: linalg.lu_factor(a)[0], mode=mode)(tall)
        assert caught.value.origin.file == __file__


def test_vectors_of_eigenvalues_that_tie_to_rounding_give_no_number():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]

    def exponential(a):
        values, vectors = np.linalg.eigh(a)
        return (vectors * np.exp(values) @ vectors.T)[0, 1]

    assert np.isnan(ax.grad(exponential)(turn * [1, 1, 2] @ turn.T)).any()


def decay(rate):
    return integrate.odeint(lambda y, t: -y * rate(t), 1.0, [0.0, 1.0])[-1, 0]


@pytest.mark.parametrize(
    "fn",
    [
        lambda c: integrate.quad(lambda r: float(r < c), 0, 1)[0],
        lambda c: integrate.quad(lambda r: r * np.sign(r - c / 1.7), 0, 1)[0],
        lambda c: decay(lambda t: 1.0 if t < c else 0.0),
    ],
)
def test_a_jump_that_moves_is_refused(fn):
    with pytest.raises(ax.NoDerivativeError, match="jumps"):
        ax.grad(fn)(0.5)


def test_fixed_jumps_and_moving_kinks_are_followed():
    cases = [
        (lambda c: decay(lambda t: c if t < 0.37 else 0.0), -0.37 * np.exp(-0.185)),
        (lambda c: decay(lambda t: max(c - t, 0.0)), -0.5 * np.exp(-0.125)),
    ]
    for fn, slope in cases:
        assert ax.grad(fn)(0.5) == pytest.approx(slope, rel=1e-3)


def test_a_solver_that_stops_short_is_refused():
    def rough(c):
        return optimize.newton(lambda r: r * r - c, 3.0, maxiter=1, disp=False)

    with pytest.raises(ax.NoDerivativeError, match="short of a root"):
        ax.grad(rough)(0.3)
