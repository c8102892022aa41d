"""The distance along a ray to a scene of spheres over a floor, by sphere tracing. Rays that graze a
surface take tens of steps and the rest a few, in rendering, lidar simulation and neutron transport.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "batched"
IN_AXES = (0, None, None)
FAR = 30.0


def clearance(point, centres, radii):
    nearest = point[2] + 1.0
    for centre, radius in zip(centres, radii):
        nearest = min(nearest, math.sqrt(np.sum((point - centre) ** 2)) - radius)
    return nearest


def f(direction, centres, radii):
    distance = 0.0
    for _ in range(120):
        gap = clearance(distance * direction, centres, radii)
        if gap < 1e-5:
            return distance
        distance += gap
        if distance > FAR:
            break
    return FAR


def make_args(size, rng):
    n, spheres = {"small": (256, 6), "large": (40_000, 20)}[size]
    directions = np.column_stack([np.ones(n), rng.uniform(-0.7, 0.7, (n, 2))])
    centres = rng.uniform([4.0, -4.0, -1.0], [12.0, 4.0, 3.0], (spheres, 3))
    unit = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return unit, centres, rng.uniform(0.3, 1.0, spheres)


# Peers. Along a ray, the squared distance to a centre is a quadratic, whose terms are found once.


def _jax(args):
    jax, jnp = import_jax()

    def run(directions, centres, radii):
        squares = jnp.sum(centres**2, axis=1)

        def one(row):
            rise, along = row

            def march(state):
                distance, _, count = state
                gap = distance * rise + 1.0
                for k in range(len(radii)):
                    square = distance * (distance - along[k]) + squares[k]
                    gap = jnp.minimum(gap, jnp.sqrt(square) - radii[k])
                return jnp.where(gap < 1e-5, distance, distance + gap), gap < 1e-5, count + 1

            def goes_on(state):
                return ~state[1] & (state[0] <= FAR) & (state[2] < 120)

            distance, has_hit, _ = jax.lax.while_loop(goes_on, march, (0.0, False, 0))
            return jnp.where(has_hit, distance, FAR)

        rows = directions[:, 2], list(2 * centres @ directions.T)
        return jax.lax.map(one, rows, batch_size=16)

    return jitted(run, args)


def _numpy(args):
    def run(directions, centres, radii):
        out, live = np.full(len(directions), FAR), np.arange(len(directions))
        along, rise, distance = 2 * centres @ directions.T, directions[:, 2], np.zeros(len(out))
        squares = np.sum(centres**2, axis=1, keepdims=True)
        for _ in range(120):
            gaps = np.sqrt(distance * (distance - along) + squares) - radii[:, None]
            gap = np.minimum(gaps.min(axis=0), distance * rise + 1.0)
            hits = gap < 1e-5
            out[live[hits]] = distance[hits]
            distance = distance + gap
            keep = np.flatnonzero(~hits & (distance <= FAR))
            live, along, rise, distance = live[keep], along[:, keep], rise[keep], distance[keep]
            if not live.size:
                break
        return out

    return run


PEERS = {"jax": _jax, "numpy": _numpy}
