"""Smoothed escape time of one point under the Mandelbrot iteration, with an early return on escape.
Iteration counts differ a hundredfold between points, the pattern met by anyone mapping stability
regions or basins of attraction.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "batched"
IN_AXES = (0, 0, None)
AGREEING = 0.999  # the share of results that two roundings have in common, as it is chaotic


def f(cx, cy, max_iter):
    x = y = 0.0
    for n in range(max_iter):
        x, y = x * x - y * y + cx, 2.0 * x * y + cy
        r2 = x * x + y * y
        if r2 > 16.0:
            return n + 1 - math.log2(0.5 * math.log(r2))
    return float(max_iter)


def make_args(size, rng):
    n, max_iter = {"small": (256, 50), "large": (65536, 200)}[size]
    return rng.uniform(-2.0, 0.6, n), rng.uniform(-1.2, 1.2, n), max_iter


# Peers


def _jax(args):
    jax, jnp = import_jax()
    limit = args[2]

    def one(cx, cy, _):
        def iterate(s):
            x, y, n = s
            return x * x - y * y + cx, 2 * x * y + cy, n + 1

        x, y, n = jax.lax.while_loop(
            lambda s: (s[0] ** 2 + s[1] ** 2 <= 16) & (s[2] < limit), iterate, (0.0, 0.0, 0)
        )
        r2 = x * x + y * y
        return jnp.where(r2 > 16, n - jnp.log2(0.5 * jnp.log(r2)), limit)

    # vmap over chunks of 128 beats one big vmap, where every example waits for the slowest.
    return jitted(lambda *a: jax.lax.map(lambda row: one(*row, None), a[:-1], batch_size=128), args)


def _numpy(args):
    def run(cx, cy, max_iter):
        out, live = np.full(len(cx), float(max_iter)), np.arange(len(cx))
        x = y = xx = yy = np.zeros(len(cx))
        for n in range(max_iter):
            x, y = xx - yy + cx, 2 * x * y + cy
            xx, yy = x * x, y * y
            r2 = xx + yy
            gone = r2 > 16
            if gone.any():
                out[live[gone]] = n + 1 - np.log2(0.5 * np.log(r2[gone]))
                keep = ~gone
                live, x, y, xx, yy, cx, cy = (a[keep] for a in (live, x, y, xx, yy, cx, cy))
        return out

    return run


PEERS = {"jax": _jax, "numpy": _numpy}
