"""The energy of a field of motion between two images: a robust penalty on the linearised change of
brightness, and another on the field's roughness that relaxes at edges. Computer vision and particle
velocimetry minimise it.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "array"
WRT = (0, 1)


def charbonnier(squares, epsilon=1e-3):
    return np.sqrt(squares + epsilon**2)


def roughness(field):
    down = np.diff(field, axis=0, append=field[-1:])
    across = np.diff(field, axis=1, append=field[:, -1:])
    return down**2 + across**2


def f(u, v, first, second, smoothness=0.2):
    iy, ix = np.gradient(0.5 * (first + second))
    mismatch = ix * u + iy * v + (second - first)
    weights = np.exp(-5.0 * np.hypot(ix, iy))
    prior = np.sum(weights * charbonnier(roughness(u) + roughness(v)))
    return np.sum(charbonnier(mismatch**2)) + smoothness * prior


def make_args(size, rng):
    shape = {"small": (32, 40), "large": (480, 640)}[size]
    first = rng.uniform(size=shape)
    second = np.roll(first, 1, axis=1) + 0.01 * rng.normal(size=shape)
    return rng.normal(size=shape), rng.normal(size=shape), first, second


# Peers (torch and autograd left out: they make a pass over memory for each operation)


def _jax(args):
    jax, jnp = import_jax()

    def loss(u, v, first, second):
        """Differences are padded with zeros, whose derivative is a slice."""
        iy, ix = jnp.gradient(0.5 * (first + second))
        down, across = (jnp.diff(u, axis=k) ** 2 + jnp.diff(v, axis=k) ** 2 for k in (0, 1))
        squares = jnp.pad(down, ((0, 1), (0, 0))) + jnp.pad(across, ((0, 0), (0, 1)))
        prior = jnp.exp(-5.0 * jnp.sqrt(ix * ix + iy * iy)) * jnp.sqrt(squares + 1e-6)
        return jnp.sum(jnp.sqrt((ix * u + iy * v + second - first) ** 2 + 1e-6) + 0.2 * prior)

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
