"""Give an iterative solver the derivative of its solution, in place of that of its iterations."""

import numpy as np
from scipy.optimize import minimize

import ast_xform as ax
from ast_xform.testing import check_rule


def settle(weights, drive):
    """The steady state of a network of neurons: `x = tanh(weights @ x + drive)`."""
    x = np.zeros_like(drive)
    while True:
        x, last = np.tanh(weights @ x + drive), x
        if np.max(np.abs(x - last)) < 1e-14:
            return x


@ax.adjoint(settle)
def settle_adjoint(dx, x, weights, drive):
    """By the implicit function theorem: one linear solve, and nothing kept of the iterations."""
    gain = 1 - x**2
    ddrive = gain * np.linalg.solve(np.eye(len(x)) - weights.T * gain, dx)
    return np.outer(ddrive, x), ddrive


def miss(drive, weights, target):
    return np.sum((settle(weights, drive) - target) ** 2)


def main():
    random = np.random.default_rng(0)
    weights, target = random.normal(0, 0.2, (4, 4)), np.array([0.5, -0.2, 0.1, 0.7])

    check_rule(settle, weights, target)  # in both modes and to second order
    print("the rule agrees with finite differences")

    fit = minimize(ax.value_and_grad(miss), np.zeros(4), (weights, target), jac=True)
    print(f"a drive of {fit.x.round(3)} settles at {settle(weights, fit.x).round(3)}")


if __name__ == "__main__":
    main()
