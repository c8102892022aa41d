"""Mean squared spot radius of a bundle of rays traced through the spherical surfaces of a lens,
as a function of their curvatures and spacings. Optical designers minimise it.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "array"
WRT = (0, 1)

AXIS = np.array([0.0, 0.0, 1.0])


def refract(direction, normal, ratio):
    cos_in = np.sum(direction * normal, axis=1, keepdims=True)
    cos_out = np.sqrt(1.0 - ratio**2 * (1.0 - cos_in**2))
    return ratio * direction + (cos_out - ratio * cos_in) * normal


def f(curvatures, gaps, indices, origins, directions):
    point, direction = origins, directions
    for k, c in enumerate(curvatures):
        miss = c * np.sum(point**2, axis=1) - 2.0 * point[:, 2]
        slope = direction[:, 2] - c * np.sum(point * direction, axis=1)
        distance = miss / (slope + np.sqrt(slope**2 - c * miss))
        point = point + distance[:, None] * direction
        direction = refract(direction, AXIS - c * point, indices[k] / indices[k + 1])
        point = point - gaps[k] * AXIS
    spots = point[:, :2] - point[:, 2:] * direction[:, :2] / direction[:, 2:]
    return np.mean(np.sum((spots - spots.mean(axis=0)) ** 2, axis=1))


def make_args(size, rng):
    rays = {"small": 200, "large": 60000}[size]
    curvatures = 1 / np.array([22.0, -435.8, -22.2, 20.3, 79.7, -18.4]) * rng.uniform(0.98, 1.02, 6)
    gaps = np.array([3.26, 6.01, 1.0, 4.75, 2.95, 42.2])
    origins = np.column_stack([rng.uniform(-3.5, 3.5, (rays, 2)), np.zeros(rays)])
    directions = AXIS + rng.normal(size=(rays, 3)) * 0.002
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return curvatures, gaps, np.array([1.0, 1.62, 1.0, 1.62, 1.0, 1.62, 1.0]), origins, directions


# Peers


def _objective(xp, scan):
    """One vector for each coordinate. The distance and the refraction share one root."""

    def surface(ray, lens):
        (x, y, z, u, v, w), (c, gap, ratio) = ray, lens
        miss, slope = c * (x * x + y * y + z * z) - 2 * z, w - c * (x * u + y * v + z * w)
        cos_in = xp.sqrt(slope * slope - c * miss)
        distance = miss / (slope + cos_in)
        x, y, z = x + distance * u, y + distance * v, z + distance * w
        bend = xp.sqrt(1 - ratio * ratio * (1 - cos_in * cos_in)) - ratio * cos_in
        u, v, w = ratio * u - bend * c * x, ratio * v - bend * c * y, ratio * w + bend * (1 - c * z)
        return x, y, z - gap, u, v, w

    def loss(curvatures, gaps, indices, origins, directions):
        lenses = curvatures, gaps, indices[:-1] / indices[1:]
        x, y, z, u, v, w = scan(surface, (*origins.T, *directions.T), lenses)
        x, y = x - z / w * u, y - z / w * v
        return xp.mean((x - xp.mean(x)) ** 2 + (y - xp.mean(y)) ** 2)

    return loss


def _in_turn(surface, ray, lenses):
    for lens in zip(*lenses):
        ray = surface(ray, lens)
    return ray


def _jax(args):
    jax, jnp = import_jax()

    def scan(surface, ray, lenses):
        step = jax.checkpoint(lambda ray, lens: (surface(ray, lens), None), prevent_cse=False)
        return jax.lax.scan(step, ray, lenses)[0]

    return jitted(jax.grad(_objective(jnp, scan), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch, _in_turn))


PEERS = {"jax": _jax, "torch": _torch}
