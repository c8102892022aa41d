"""True anomaly of an elliptic orbit from its mean anomaly and eccentricity, by Newton's method on
Kepler's equation with a starting guess that depends on the eccentricity. Astronomers evaluate it
for every epoch of every trial orbit when they fit radial velocities or propagate a catalogue.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "batched"
IN_AXES = (0, 0)


def f(mean_anomaly, e, tol=1e-12):
    ecc_anomaly = mean_anomaly if e < 0.8 else math.pi
    for _ in range(50):
        step = (ecc_anomaly - e * math.sin(ecc_anomaly) - mean_anomaly) / (
            1.0 - e * math.cos(ecc_anomaly)
        )
        ecc_anomaly -= step
        if abs(step) < tol:
            break
    half = 0.5 * ecc_anomaly
    return 2.0 * math.atan2(
        math.sqrt(1.0 + e) * math.sin(half), math.sqrt(1.0 - e) * math.cos(half)
    )


def make_args(size, rng):
    n = {"small": 256, "large": 100_000}[size]
    return rng.uniform(0.0, 2 * math.pi, n), rng.uniform(0.0, 0.97, n)


# Peers


def _true_anomaly(xp, x, e):
    return 2 * xp.arctan2(xp.sqrt(1 + e) * xp.sin(x / 2), xp.sqrt(1 - e) * xp.cos(x / 2))


def _jax(args):
    jax, jnp = import_jax()

    def one(m, e):
        def iterate(s):
            x, _, i = s
            step = (x - e * jnp.sin(x) - m) / (1 - e * jnp.cos(x))
            return x - step, step, i + 1

        start = (jnp.where(e < 0.8, m, jnp.pi), 1.0, 0)
        x = jax.lax.while_loop(lambda s: (jnp.abs(s[1]) >= 1e-12) & (s[2] < 50), iterate, start)[0]
        return _true_anomaly(jnp, x, e)

    # vmap over chunks of 16 beats one big vmap, where every example waits for the slowest.
    return jitted(lambda *a: jax.lax.map(lambda row: one(*row), a, batch_size=16), args)


def _numpy(args):
    def run(m, e):
        out, live = np.where(e < 0.8, m, np.pi), np.arange(len(m))
        for _ in range(50):
            x, ecc = out[live], e[live]
            step = (x - ecc * np.sin(x) - m[live]) / (1 - ecc * np.cos(x))
            out[live] = x - step
            live = live[np.abs(step) >= 1e-12]
            if not live.size:
                break
        return _true_anomaly(np, out, e)

    return run


PEERS = {"jax": _jax, "numpy": _numpy}
