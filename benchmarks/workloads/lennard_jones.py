"""Lennard-Jones energy of particles in a periodic cubic box, over all pairs by broadcasting,
with the minimum-image convention. Its negative gradient is the force that molecular dynamics
and structure relaxation codes need each step.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "array"
WRT = (0,)


def f(positions, box, epsilon=1.0, sigma=1.0):
    delta = positions[:, None, :] - positions[None, :, :]
    delta -= box * np.round(delta / box)
    r2 = np.sum(delta**2, axis=-1)
    pairs = np.triu_indices(len(positions), k=1)
    s6 = (sigma**2 / r2[pairs]) ** 3
    return 4.0 * epsilon * np.sum(s6**2 - s6)


def make_args(size, rng):
    side = {"small": 4, "large": 11, "huge": 16}[size]
    lattice = 1.15 * np.indices((side, side, side)).reshape(3, -1).T
    return np.ascontiguousarray(lattice + rng.uniform(-0.08, 0.08, lattice.shape)), 1.15 * side


# Peers


def _objective(xp, nearest, eye):
    """One square matrix per coordinate, with the diagonal masked instead of gathering the pairs."""

    def loss(positions, box):
        r2 = eye(len(positions))
        mask = 1 - r2
        for axis in range(3):
            x = positions[:, axis]
            d = x[:, None] - x
            d = d - box * nearest(d / box)
            r2 = r2 + d * d
        s6 = mask / (r2 * r2 * r2)
        return 2 * xp.sum(s6 * (s6 - 1))

    return loss


def _jax(args):
    jax, jnp = import_jax()

    def loss(positions, box):
        """One particle against all others at a time, recomputed on the way back, so that
        nothing leaves the cache.
        """
        columns, ids = jnp.unstack(positions, axis=1), jnp.arange(len(positions))

        def one(row):
            own, i = row
            r2 = jnp.where(ids == i, 1.0, 0.0)
            for k in range(3):
                d = own[k] - columns[k]
                r2 += (d - box * jax.lax.stop_gradient(jnp.round(d / box))) ** 2
            s6 = (1 / r2) ** 3
            return s6 * (s6 - 1)

        def step(total, row):
            return total + one(row), None

        total, _ = jax.lax.scan(
            jax.checkpoint(step, prevent_cse=False), jnp.zeros(len(ids)), (positions, ids)
        )
        return 2 * jnp.sum(total)

    return jitted(jax.grad(loss, WRT), args)


def _torch(args):
    import torch

    return torch_grad(
        WRT, _objective(torch, lambda a: a.detach().round(), lambda n: torch.eye(n, dtype=float))
    )


def _autograd(args):
    import autograd.numpy as anp
    from autograd import grad

    return grad(_objective(anp, anp.round, np.eye), WRT)


PEERS = {"jax": _jax, "torch": _torch, "autograd": _autograd}
