"""Misfit between recorded and simulated seismograms, from a leapfrog solution of the 2-D acoustic
wave equation in three rotating buffers, with a damping layer and a point source. Its gradient with
respect to the wave speed drives full-waveform inversion.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "in-place"
WRT = (0,)
DEPTH = 4  # of the source and the receivers, in cells


def f(speed, damping, wavelet, observed, dt=1e-3, dx=10.0):
    courant = (speed[1:-1, 1:-1] * dt / dx) ** 2
    before, now, after = np.zeros_like(speed), np.zeros_like(speed), np.zeros_like(speed)
    traces = np.zeros_like(observed)
    middle = speed.shape[1] // 2
    for t in range(len(wavelet)):
        curvature = (
            now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[1:-1, 1:-1]
        )
        after[1:-1, 1:-1] = damping * (
            2 * now[1:-1, 1:-1] - damping * before[1:-1, 1:-1] + courant * curvature
        )
        after[DEPTH, middle] += wavelet[t]
        traces[t] = after[DEPTH]
        before, now, after = now, after, before
    return 0.5 * np.sum((traces - observed) ** 2)


def make_args(size, rng):
    rows, columns, steps = {"small": (20, 30, 40), "large": (120, 200, 300)}[size]
    speed = np.linspace(3000.0, 5000.0, rows)[:, None] + 100.0 * rng.normal(size=(rows, columns))
    i, j = np.ogrid[1 : rows - 1, 1 : columns - 1]
    margin = np.minimum(rows - i, np.minimum(j, columns - j))
    phase = (np.pi * (np.arange(steps) - 15) / 15) ** 2
    return (
        speed,
        np.exp(-((0.03 * np.maximum(8 - margin, 0)) ** 2)),
        (1 - 2 * phase) * np.exp(-phase),
        0.05 * rng.normal(size=(steps, columns)),
    )


# Peers (torch and autograd left out: they take over ten times as long as JAX)


def _jax(args):
    jax, jnp = import_jax()

    def loss(speed, damping, wavelet, observed):
        damping = jnp.pad(damping, 1)
        courant = damping * (speed * 1e-4) ** 2
        spot = jnp.zeros(speed.shape).at[DEPTH, speed.shape[1] // 2].set(1.0)

        def step(fields, pulse):
            before, now = fields
            p = jnp.pad(now, 1)
            curvature = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * now
            after = damping * (2 * now - damping * before) + courant * curvature + pulse * spot
            return (now, after), after[DEPTH]

        _, traces = jax.lax.scan(step, (jnp.zeros(speed.shape),) * 2, wavelet, unroll=2)
        return 0.5 * jnp.sum((traces - observed) ** 2)

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
