"""Calibrate a predator and prey simulator by least squares, with error bars from its Jacobian."""

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares

import ast_xform as ax

NAMES = ("birth", "predation", "death", "feeding")


def slopes(state, rates):
    prey, predators = state
    birth, predation, death, feeding = rates
    return np.array([prey * (birth - predation * predators), predators * (feeding * prey - death)])


def simulate(rates, years, steps_a_year=20):
    """Both populations at the end of each year, by the midpoint rule."""
    state, step = np.array([30.0, 4.0]), 1 / steps_a_year
    counts = np.empty((years, 2))
    for year in range(years):
        for _ in range(steps_a_year):
            state = state + step * slopes(state + step / 2 * slopes(state, rates), rates)
        counts[year] = state
    return counts


def residuals(rates, counts):
    return np.log(simulate(rates, len(counts)) / counts).ravel()


def main():
    truth, guess = np.array([0.55, 0.028, 0.80, 0.024]), np.array([0.5, 0.025, 0.9, 0.03])
    counts = simulate(truth, 25) * np.random.default_rng(0).lognormal(0, 0.1, (25, 2))

    fit = least_squares(residuals, guess, ax.jit(ax.jacobian(residuals)), args=(counts,))

    variance = 2 * fit.cost / (counts.size - len(guess))
    errors = np.sqrt(variance * np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
    for name, true, found, error in zip(NAMES, truth, fit.x, errors):
        print(f"{name:10} {found:.4f} +- {error:.4f}  (true {true})")
    print(f"within three standard errors: {np.sum(abs(fit.x - truth) < 3 * errors)} of 4")

    axes = Figure().subplots()
    for name, seen, fitted in zip(("prey", "predators"), counts.T, simulate(fit.x, 25).T):
        (line,) = axes.plot(fitted, label=name)
        axes.plot(seen, "o", color=line.get_color())
    axes.set(xlabel="year", ylabel="thousands", title="Counts, and the calibrated model")
    axes.legend()
    axes.figure.savefig("calibrate_predators.png")
    print("wrote calibrate_predators.png")


if __name__ == "__main__":
    main()
