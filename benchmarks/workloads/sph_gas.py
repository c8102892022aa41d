"""Thermal and gravitational energy of a polytropic gas cloud in smoothed-particle hydrodynamics,
with the cubic spline kernel. Astrophysicists relax a star by descending its gradient.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "array"
WRT = (0,)


def kernel(r, h):
    q = r / h
    inner = 1.0 - 1.5 * q**2 + 0.75 * q**3
    outer = 0.25 * (2.0 - q) ** 3
    return np.where(q < 1.0, inner, np.where(q < 2.0, outer, 0.0)) / (np.pi * h**3)


def f(positions, masses, h, gamma=5 / 3, softening=0.05):
    separations = positions[:, np.newaxis, :] - positions[np.newaxis, :, :]
    r = np.linalg.norm(separations, axis=-1)
    density = kernel(r, h) @ masses
    thermal = np.sum(masses * density ** (gamma - 1.0)) / (gamma - 1.0)
    gravity = -0.5 * masses @ (1.0 / np.sqrt(r**2 + softening**2)) @ masses
    return thermal + gravity


def make_args(size, rng):
    n = {"small": 60, "large": 1200}[size]
    return rng.normal(size=(n, 3)), rng.uniform(0.5, 1.5, n) / n, 3.0 / n ** (1 / 3)


# Peers


def _energy(xp):
    """The energy of some particles, given their squared distances from all. It needs no branch."""

    def energy(squares, own, masses, h):
        q = xp.sqrt(squares + 1e-300) / h
        weights = 0.25 * xp.clip(2 - q, 0, None) ** 3 - xp.clip(1 - q, 0, None) ** 3
        density = (weights * masses).sum(-1) / (np.pi * h**3)
        potential = (masses / xp.sqrt(squares + 0.05**2)).sum(-1)
        return (own * (1.5 * density ** (2 / 3) - 0.5 * potential)).sum()

    return energy


def _all_pairs(xp):
    def loss(positions, masses, h):
        return _energy(xp)(sum((x[:, None] - x) ** 2 for x in positions.T), masses, masses, h)

    return loss


def _jax(args):
    jax, jnp = import_jax()

    def loss(positions, masses, h):
        """One particle at a time, recomputed on the way back, so that nothing leaves the cache."""
        columns = jnp.unstack(positions, axis=1)

        def one(particle):
            squares = sum((particle[0][k] - columns[k]) ** 2 for k in range(3))
            return _energy(jnp)(squares, particle[1], masses, h)

        return jnp.sum(jax.lax.map(jax.checkpoint(one, prevent_cse=False), (positions, masses)))

    return jitted(jax.grad(loss, WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _all_pairs(torch))


PEERS = {"jax": _jax, "torch": _torch}
