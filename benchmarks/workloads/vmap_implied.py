"""Implied volatility of a European call, by Newton's method inside a shrinking bracket. Trading
desks solve it for every quote of a surface, and far from the money it takes many more steps.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "batched"
IN_AXES = (0, 0, 0, None)


def normal_cdf(x):
    return 0.5 * (1.0 + math.erf(x / math.sqrt(2.0)))


def price_and_vega(sigma, strike, years, rate):
    spread = sigma * math.sqrt(years)
    d1 = (rate * years - math.log(strike)) / spread + 0.5 * spread
    price = normal_cdf(d1) - strike * math.exp(-rate * years) * normal_cdf(d1 - spread)
    return price, math.exp(-0.5 * d1 * d1) * math.sqrt(years / (2.0 * math.pi))


def f(quote, strike, years, rate):
    low, high, sigma = 0.01, 3.0, 0.3
    for _ in range(100):
        price, vega = price_and_vega(sigma, strike, years, rate)
        error = price - quote
        if abs(error) < 1e-13:
            break
        if error > 0:
            high = sigma
        else:
            low = sigma
        sigma -= error / max(vega, 1e-12)
        if not low < sigma < high:
            sigma = 0.5 * (low + high)
    return sigma


def make_args(size, rng):
    n = {"small": 200, "large": 100_000}[size]
    sigma, years = rng.uniform(0.1, 0.9, n), rng.uniform(0.1, 3.0, n)
    strike = np.exp(rng.uniform(-2.5, 2.5, n) * sigma * np.sqrt(years))
    quotes = [price_and_vega(*row, 0.03)[0] for row in zip(sigma, strike, years)]
    return np.array(quotes), strike, years, 0.03


# Peers


def _step(xp, ndtr, sigma, low, high, quote, drift, discounted, root):
    spread = sigma * root
    d1 = drift / spread + 0.5 * spread
    error = ndtr(d1) - discounted * ndtr(d1 - spread) - quote
    vega = xp.exp(-0.5 * d1 * d1) * root / math.sqrt(2 * math.pi)
    low, high = xp.where(error > 0, low, sigma), xp.where(error > 0, sigma, high)
    new = sigma - error / xp.maximum(vega, 1e-12)
    return xp.where((low < new) & (new < high), new, 0.5 * (low + high)), low, high, error


def _constants(xp, quote, strike, years, rate):
    return quote, rate * years - xp.log(strike), strike * xp.exp(-rate * years), xp.sqrt(years)


def _jax(args):
    jax, jnp = import_jax()

    def ndtr(x):
        return 0.5 + 0.5 * jax.lax.erf(x * math.sqrt(0.5))

    def one(constants):
        def iterate(state):
            sigma, low, high, _, count = state
            new, low, high, error = _step(jnp, ndtr, sigma, low, high, *constants)
            done = jnp.abs(error) < 1e-13
            return jnp.where(done, sigma, new), low, high, done, count + 1

        start = (0.3, 0.01, 3.0, False, 0)
        return jax.lax.while_loop(lambda s: ~s[3] & (s[4] < 100), iterate, start)[0]

    return jitted(lambda *a: jax.lax.map(one, _constants(jnp, *a), batch_size=32), args)


def _numpy(args):
    from scipy.special import ndtr

    def run(*given):
        constants, count = _constants(np, *given), len(given[0])
        out, live = np.empty(count), np.arange(count)
        sigma, low, high = (np.full(count, value) for value in (0.3, 0.01, 3.0))
        while live.size:
            out[live] = sigma
            sigma, low, high, error = _step(np, ndtr, sigma, low, high, *constants)
            keep = np.flatnonzero(np.abs(error) >= 1e-13)
            live, sigma, low, high, *constants = (
                a[keep] for a in (live, sigma, low, high, *constants)
            )
        return out

    return run


PEERS = {"jax": _jax, "numpy": _numpy}
