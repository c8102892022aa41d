"""The squared flux through a toroidal surface of the magnetic field of some closed coils, by the
Biot-Savart law, plus a price on their length. Designers of fusion devices shape coils by it.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "array"
WRT = (0, 1)


def f(coils, currents, points, normals, price=1e-3):
    following = np.roll(coils, -1, axis=1)
    segments = following - coils
    middles = (0.5 * (coils + following)).reshape(-1, 3)
    elements = (currents[:, None, None] * segments).reshape(-1, 3)
    offsets = points[:, None, :] - middles[None, :, :]
    distances = np.linalg.norm(offsets, axis=2, keepdims=True)
    field = np.sum(np.cross(elements, offsets) / distances**3, axis=1)
    flux = np.sum(field * normals, axis=1)
    return np.mean(flux**2) + price * np.linalg.norm(segments, axis=2).sum()


def _torus(count, length, radius):
    """Rings around a torus, and the normals there."""
    around = np.linspace(0, 2 * np.pi, count, endpoint=False)[:, None, None]
    along = np.linspace(0, 2 * np.pi, length, endpoint=False)[:, None]
    outward = np.cos(around) * [1, 0, 0] + np.sin(around) * [0, 1, 0]
    normals = np.cos(along) * outward + np.sin(along) * [0, 0, 1]
    return outward + radius * normals, normals


def make_args(size, rng):
    count, length, side = {"small": (4, 20, 8), "large": (16, 64, 32)}[size]
    coils = _torus(count, length, 0.5)[0] + 0.01 * rng.normal(size=(count, length, 3))
    points, normals = (part.reshape(-1, 3) for part in _torus(side, side, 0.25))
    return coils, rng.uniform(0.8, 1.2, count), points, normals


# Peers


def _objective(xp, over_points):
    """One array for each coordinate, and only the field's normal component."""

    def loss(coils, currents, points, normals):
        segments = xp.roll(coils, -1, 1) - coils
        middles = tuple((coils + 0.5 * segments).reshape(-1, 3).T)
        u, v, w = (currents[:, None, None] * segments).reshape(-1, 3).T

        def flux(point, normal):
            x, y, z = (point[..., k, None] - middles[k] for k in range(3))
            a, b, c = (normal[..., k, None] for k in range(3))
            squares = x * x + y * y + z * z
            triple = a * (v * z - w * y) + b * (w * x - u * z) + c * (u * y - v * x)
            return (triple / (squares * xp.sqrt(squares))).sum(-1)

        length = xp.sqrt((segments * segments).sum(2)).sum()
        return (over_points(flux, points, normals) ** 2).mean() + 1e-3 * length

    return loss


def _jax(args):
    jax, jnp = import_jax()

    def in_turn(flux, *arrays):
        """One point at a time, recomputed on the way back, so that nothing leaves the cache."""
        return jax.lax.map(jax.checkpoint(lambda row: flux(*row), prevent_cse=False), arrays)

    return jitted(jax.grad(_objective(jnp, in_turn), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch, lambda flux, *arrays: flux(*arrays)))


PEERS = {"jax": _jax, "torch": _torch}
