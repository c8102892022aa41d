"""Misfit in water depth after a dam breaks in a channel, from finite volumes with Rusanov's flux
and Manning's friction, written cell by cell. Flood modellers invert it for bed and roughness.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "in-place"
WRT = (0, 1)
GRAVITY = 9.81


def f(bed, roughness, depth, surveyed, steps, dt=0.05, dx=1.0):
    n = len(bed)
    h, q = depth.copy(), np.zeros(n)
    mass, momentum = np.zeros(n - 1), np.zeros(n - 1)
    for _ in range(steps):
        for i in range(n - 1):
            left, right = q[i] / h[i], q[i + 1] / h[i + 1]
            speed = max(
                abs(left) + math.sqrt(GRAVITY * h[i]), abs(right) + math.sqrt(GRAVITY * h[i + 1])
            )
            pressure = 0.5 * GRAVITY * (h[i] ** 2 + h[i + 1] ** 2)
            mass[i] = 0.5 * (q[i] + q[i + 1] - speed * (h[i + 1] - h[i]))
            momentum[i] = 0.5 * (
                q[i] * left + q[i + 1] * right + pressure - speed * (q[i + 1] - q[i])
            )
        for i in range(1, n - 1):
            slope = (bed[i + 1] - bed[i - 1]) / (2 * dx)
            friction = roughness[i] ** 2 * q[i] * abs(q[i]) / h[i] ** (7 / 3)
            q[i] -= dt * (
                (momentum[i] - momentum[i - 1]) / dx + GRAVITY * (h[i] * slope + friction)
            )
            h[i] -= dt / dx * (mass[i] - mass[i - 1])
        h[0], h[-1] = h[1], h[-2]
        q[0], q[-1] = -q[1], q[-2]
    return np.mean((h - surveyed) ** 2)


def make_args(size, rng):
    n, steps = {"small": (50, 30), "large": (1000, 500)}[size]
    depth = np.where(np.arange(n) < n // 3, 3.0, 1.0) + 0.01 * rng.random(n)
    bed = -0.002 * np.arange(n) + 0.01 * rng.normal(size=n)
    return bed, rng.uniform(0.02, 0.04, n), depth, 1.5 + 0.1 * rng.random(n), steps


# Peers (torch and autograd left out: they take over ten times as long as JAX)


def _jax(args):
    jax, jnp = import_jax()

    def loss(bed, roughness, depth, surveyed, _):
        fall, drag = 0.025 * GRAVITY * (bed[2:] - bed[:-2]), 0.05 * GRAVITY * roughness[1:-1] ** 2

        def step(cells, _):
            h, q = cells
            velocity = q / h
            own = jnp.abs(velocity) + jnp.sqrt(GRAVITY * h)
            speed, flux = jnp.maximum(own[:-1], own[1:]), q * velocity + 0.5 * GRAVITY * h * h
            mass = q[:-1] + q[1:] - speed * jnp.diff(h)
            momentum = flux[:-1] + flux[1:] - speed * jnp.diff(q)
            h, q = h[1:-1], q[1:-1]
            friction = drag * q * jnp.abs(q) * jnp.exp(-7 / 3 * jnp.log(h))
            h, q = h - 0.025 * jnp.diff(mass), q - 0.025 * jnp.diff(momentum) - fall * h - friction
            return (jnp.concatenate([h[:1], h, h[-1:]]), jnp.concatenate([-q[:1], q, q[-1:]])), None

        (h, _), _ = jax.lax.scan(step, (depth, 0.0 * depth), length=args[4])
        return jnp.mean((h - surveyed) ** 2)

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
