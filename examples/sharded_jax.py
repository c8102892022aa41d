"""Run unchanged NumPy code on several JAX devices, which here are four parts of one CPU."""

import math
import os

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import ast_xform as ax


def diffuse(start, rate, steps):
    """A stencil that writes in place. Sharded by rows, it needs its neighbours' edges."""
    u = start.copy()
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += rate * (around - 4.0 * u[1:-1, 1:-1])
    return u


def eccentric_anomaly(mean, eccentricity):
    """Newton's method on Kepler's equation. Each orbit takes its own number of steps."""
    angle = mean if eccentricity < 0.8 else math.pi
    while True:
        error = angle - eccentricity * math.sin(angle) - mean
        if abs(error) < 1e-13:
            return angle
        angle -= error / (1.0 - eccentricity * math.cos(angle))


def main():
    jax.config.update("jax_enable_x64", True)
    by_rows = NamedSharding(Mesh(np.array(jax.devices()), ("rows",)), PartitionSpec("rows"))
    rng, size = np.random.default_rng(0), 16 * jax.device_count()

    start = rng.random((size, size))
    field = jax.jit(ax.to_graph(diffuse), static_argnums=2)(jax.device_put(start, by_rows), 0.2, 50)
    np.testing.assert_allclose(field, diffuse(start, 0.2, 50))
    assert not field.is_fully_replicated or jax.device_count() == 1
    print(f"diffused a {size} by {size} field on {len(field.devices())} devices")

    orbits = rng.uniform(0, 2 * math.pi, size), rng.uniform(0, 0.95, size)
    solve = jax.jit(jax.vmap(ax.to_graph(eccentric_anomaly)))
    angles = solve(*jax.device_put(orbits, by_rows))
    np.testing.assert_allclose(angles, list(map(eccentric_anomaly, *orbits)))
    assert not angles.is_fully_replicated or jax.device_count() == 1
    print(f"solved {size} orbits on {len(angles.devices())} devices")


if __name__ == "__main__":
    main()
