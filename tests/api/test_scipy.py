"""Derivatives go into SciPy's solvers as they are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.integrate import solve_ivp

import ast_xform as ax
from tests.compiler.checks import assert_same, specialised

T = np.linspace(0, 4, 30)
Y = 2 * np.exp(-0.7 * T)


@pytest.fixture(scope="module", params=["python", "native"])
def way(request):
    return (lambda g: g) if request.param == "python" else ax.jit(strict=True)


def valley(x, end):
    return np.sum(10 * (x[1:] - x[:-1] ** 2) ** 2 + (end - x[:-1]) ** 2)


def test_minimize(way):
    both, hess, hessp = (way(d(valley)) for d in (ax.value_and_grad, ax.hessian, ax.hvp))
    trusting = ["Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"]
    runs = [(method, {}) for method in ("CG", "BFGS", "L-BFGS-B", "TNC", "SLSQP")]
    runs += [(method, {"hess": hess}) for method in (*trusting, "dogleg", "trust-exact")]
    runs += [(method, {"hessp": hessp}) for method in trusting]
    for method, second in runs:
        fit = optimize.minimize(both, [2, 2, 2], (1,), method, jac=True, **second)
        assert_allclose(fit.x, 1, atol=2e-3, err_msg=method)


def test_one_parameter_gives_an_objective_of_shape_one(way):
    def bowl(x):
        return (x - 2) ** 2

    jac, hess = way(ax.grad(bowl)), way(ax.hessian(bowl, flat=True))
    assert_allclose(optimize.minimize(bowl, 0, jac=jac, hess=hess, method="trust-exact").x, [2])
    assert_same(ax.grad(bowl).dispatched(np.array([5.0])), np.array([6.0]))


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def test_curve_fit(way):
    jac = way(ax.jacobian(decay, ("height", "rate"), flat=True))
    assert_allclose(jac(T, 2, 0.7), np.column_stack([Y / 2, -T * Y]))
    for method in ("lm", "trf", "dogbox"):
        assert_allclose(optimize.curve_fit(way(decay), T, Y, jac=jac, method=method)[0], [2, 0.7])


def circle(x, area):
    a, b = x
    return a**2 + b**2 - area, a - b


def test_root_and_least_squares_of_a_tuple(way):
    jac = way(ax.jacobian(circle))
    for method in ("hybr", "lm"):
        assert_allclose(optimize.root(way(circle), [1, 2], (2,), method, jac).x, 1)
    assert_allclose(optimize.least_squares(circle, [1, 2], jac, args=(2,)).x, 1)


def robertson(t, y, k):
    return [
        1e4 * y[1] * y[2] - k * y[0],
        k * y[0] - 1e4 * y[1] * y[2] - 3e7 * y[1] ** 2,
        3e7 * y[1] ** 2,
    ]


def test_solve_ivp_of_a_list(way):
    rhs, jac = way(robertson), way(ax.jacobian(robertson, "y"))
    for method in ("Radau", "BDF", "LSODA"):
        found = solve_ivp(rhs, (0, 40), [1, 0, 0], method, args=(0.04,), jac=jac, rtol=1e-6)
        assert found.njev and found.y[0, -1] == pytest.approx(0.7158, abs=2e-4)


X = np.array([0.7, -1.3, 0.4])
STRUCTURES = {
    "constants": (lambda x: [x[1], -9.81, 0], X),
    "lists": (lambda x: [x[0] * x[1], x[1]], [1, 2.0]),
    "grown": (lambda x: [x[i] * x[i - 1] for i in range(len(x))], np.linspace(1, 2, 20)),
    "dicts": (lambda p: {"a": np.outer(p["w"], X) * p["s"], "b": p["s"]}, {"w": T, "s": 2.0}),
    "precisions": (lambda p: p[0] * p[1][0], (X.astype(np.float32), X)),
}


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("case", STRUCTURES)
def test_a_jacobian_between_structures(case, mode):
    fn, x = STRUCTURES[case]
    for flat in (False, True):
        jacobian = ax.jacobian(fn, mode=mode, flat=flat)
        assert_same(specialised(jacobian, x), jacobian.dispatched(x), rtol=1e-6)
    assert_same(ax.jit(jacobian, strict=True)(x), jacobian(x), rtol=1e-6)


def test_a_flat_hessian_of_named_parameters():
    hessian = ax.hessian(lambda p: p["a"] ** 2 * np.sum(p["b"] ** 2), flat=True)
    for way in (hessian, hessian.dispatched):
        assert_allclose(
            way({"a": 3, "b": np.array([1, 2])}), [[10, 12, 24], [12, 18, 0], [24, 0, 18]]
        )
