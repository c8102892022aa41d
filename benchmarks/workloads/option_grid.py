"""Squared error of American put prices, from implicit finite differences in the log of the share
price. Each step solves a tridiagonal system by the Thomas algorithm and then allows early exercise.
Quants differentiate this to calibrate a local volatility that varies with price and time.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "in-place"
WRT = (0,)


def solve_tridiagonal(lower, diagonal, upper, x):
    """Overwrites `diagonal`, and `x` with the solution."""
    n = len(x)
    for i in range(1, n):
        w = lower[i] / diagonal[i - 1]
        diagonal[i] -= w * upper[i - 1]
        x[i] -= w * x[i - 1]
    x[-1] /= diagonal[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (x[i] - upper[i] * x[i + 1]) / diagonal[i]


def coefficients(sigma, dt, dx, rate):
    diffusion = 0.5 * dt * sigma**2 / dx**2
    drift = 0.5 * dt * (rate - 0.5 * sigma**2) / dx
    return drift - diffusion, 1 + 2 * diffusion + rate * dt, -drift - diffusion


def f(volatility, log_prices, quotes, rate=0.04, strike=1.0):
    dt, dx = 1.0 / len(volatility), log_prices[1] - log_prices[0]
    payoff = np.maximum(strike - np.exp(log_prices), 0.0)
    value = payoff.copy()
    for sigma in volatility:
        lower, diagonal, upper = coefficients(sigma, dt, dx, rate)
        solve_tridiagonal(lower, diagonal, upper, value)
        np.maximum(value, payoff, out=value)
    return np.sum((value - quotes) ** 2)


def make_args(size, rng):
    steps, n = {"small": (20, 40), "large": (400, 500)}[size]
    log_prices = np.linspace(-1.0, 1.0, n)
    volatility = 0.25 + 0.1 * log_prices**2 + 0.02 * rng.random((steps, n))
    return volatility, log_prices, np.logaddexp(0.0, 8.0 * (1.0 - np.exp(log_prices))) / 8.0


# Peers (torch and autograd left out: one large call takes over 5 s)
# The peer factorises the systems of all the steps at once, and scans only the substitutions.


def _jax(args):
    jax, jnp = import_jax()
    scan = jax.lax.scan

    def loss(volatility, log_prices, quotes):
        dt, dx = 1.0 / len(volatility), log_prices[1] - log_prices[0]
        payoff = jnp.maximum(1.0 - jnp.exp(log_prices), 0.0)
        lower, diagonal, upper = coefficients(volatility.T, dt, dx, 0.04)

        def eliminate(ratio, row):
            inverse = 1 / (row[1] - row[0] * ratio)
            return row[2] * inverse, inverse

        _, inverse = scan(eliminate, jnp.zeros(len(volatility)), (lower, diagonal, upper))

        def substitute(last, row):
            return (row[0] - row[1] * last,) * 2

        def step(value, factors):
            _, value = scan(substitute, 0.0, (value * factors[0], factors[1]))
            _, value = scan(substitute, 0.0, (value, factors[2]), reverse=True)
            return jnp.maximum(value, payoff), None

        value, _ = scan(step, payoff, (inverse.T, (lower * inverse).T, (upper * inverse).T))
        return jnp.sum((value - quotes) ** 2)

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
