"""Annual energy of a wind farm under a Gaussian wake model, as a function of where its turbines
stand. For each wind direction, every turbine slows every other one that is downwind of it. Layout
optimisers in wind engineering climb its gradient.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "array"
WRT = (0, 1)

DIAMETER, THRUST, EXPANSION = 130.0, 8 / 9, 0.0325
CUT_IN, RATED_SPEED, RATED_POWER = 4.0, 9.8, 3.35


def turbine_power(speed):
    fraction = np.clip((speed - CUT_IN) / (RATED_SPEED - CUT_IN), 0.0, 1.0)
    return RATED_POWER * fraction**3


def f(x, y, directions, frequencies, free_speed=9.5):
    angle = np.deg2rad(270.0 - directions)[:, None]
    downwind = x * np.cos(angle) + y * np.sin(angle)
    crosswind = y * np.cos(angle) - x * np.sin(angle)
    dx = downwind[:, :, None] - downwind[:, None, :]
    dy = crosswind[:, :, None] - crosswind[:, None, :]
    sigma = EXPANSION * np.maximum(dx, 0.0) + DIAMETER / np.sqrt(8.0)
    centre = 1.0 - np.sqrt(1.0 - THRUST / (8.0 * (sigma / DIAMETER) ** 2))
    deficit = np.where(dx > 0, centre * np.exp(-0.5 * (dy / sigma) ** 2), 0.0)
    speed = free_speed * (1.0 - np.sqrt(np.sum(deficit**2, axis=2) + 1e-12))
    return 8.76 * np.dot(frequencies, turbine_power(speed).sum(axis=1))


def make_args(size, rng):
    side, sectors = {"small": (4, 12), "large": (11, 72)}[size]
    x, y = 650.0 * np.indices((side, side)).reshape(2, -1) + rng.uniform(-150, 150, (2, side**2))
    return x, y, np.linspace(0, 360, sectors, endpoint=False), rng.dirichlet(np.full(sectors, 5.0))


# Peers


def _one_direction(xp):
    """The power for each row of angles, with one reciprocal and the square taken inside exp."""

    def power(x, y, cos, sin):
        downwind, crosswind = x * cos + y * sin, y * cos - x * sin
        dx = downwind[..., None, :] - downwind[..., :, None]
        dy = crosswind[..., None, :] - crosswind[..., :, None]
        inverse = 1 / (EXPANSION * xp.where(dx > 0, dx, 0.0) + DIAMETER / 8**0.5) ** 2
        centre = 1 - xp.sqrt(1 - THRUST * DIAMETER**2 / 8 * inverse)
        squares = xp.where(dx > 0, centre * centre * xp.exp(-dy * dy * inverse), 0.0)
        speed = 9.5 * (1 - xp.sqrt(squares.sum(-2) + 1e-12))
        fraction = xp.clip((speed - CUT_IN) / (RATED_SPEED - CUT_IN), 0.0, 1.0)
        return 8.76 * RATED_POWER * (fraction**3).sum(-1)

    return power


def _all_directions(xp):
    def loss(x, y, directions, frequencies):
        angle = xp.deg2rad(270.0 - directions)[:, None]
        return frequencies @ _one_direction(xp)(x, y, xp.cos(angle), xp.sin(angle))

    return loss


def _jax(args):
    jax, jnp = import_jax()

    def loss(x, y, directions, frequencies):
        """One direction at a time, recomputed on the way back, is faster for a small farm."""
        angle, power = jnp.deg2rad(270.0 - directions), _one_direction(jnp)
        one = jax.checkpoint(lambda turn: power(x, y, *turn), prevent_cse=False)
        return frequencies @ jax.lax.map(one, (jnp.cos(angle), jnp.sin(angle)))

    return jitted(jax.grad(loss if len(args[0]) < 50 else _all_directions(jnp), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _all_directions(torch))


PEERS = {"jax": _jax, "torch": _torch}
