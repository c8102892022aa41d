"""Fit an epidemic model to case counts, with a native gradient of the unchanged simulator."""

import numpy as np
from scipy.optimize import minimize

import ast_xform as ax


def simulate(infection, recovery, days):
    """The infected share of a population on each day, by the SIR model."""
    susceptible, infected = 0.999, 0.001
    curve = np.empty(days)
    for day in range(days):
        caught = infection * susceptible * infected
        susceptible -= caught
        infected += caught - recovery * infected
        curve[day] = infected
    return curve


def misfit(rates, observed):
    infection, recovery = rates
    return np.sum((simulate(infection, recovery, len(observed)) - observed) ** 2)


def main():
    truth, guess = np.array([0.35, 0.10]), np.array([0.5, 0.2])
    observed = simulate(*truth, 120) + np.random.default_rng(0).normal(0, 0.002, 120)

    print(ax.source(ax.grad(misfit), guess, observed))

    objective = ax.jit(ax.value_and_grad(misfit), strict=True)
    fit = minimize(objective, guess, args=(observed,), jac=True, bounds=[(0.01, 1)] * 2)
    print(f"true rates {truth}, fitted {fit.x.round(3)} in {fit.nfev} evaluations")


if __name__ == "__main__":
    main()
