"""The time of a standing lap of a racing car along a line through a circuit, from a point mass
with downforce and a friction ellipse: a cornering limit, a pass forwards on the throttle and a pass
backwards on the brakes. Race engineers want its sensitivity to the line and to the car's set-up.
"""

import math
from collections import namedtuple

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "scalar-loop"
WRT = (0, 1)
G, AIR, TOP_SPEED, START_SPEED = 9.81, 1.2, 85.0, 5.0
Car = namedtuple("Car", "mass power grip lift_area drag_area")


def corner_speed(car, curvature):
    excess = car.mass * curvature - 0.5 * AIR * car.lift_area * car.grip
    if excess <= 0:
        return TOP_SPEED
    return min(0.98 * math.sqrt(car.grip * car.mass * G / excess), TOP_SPEED)


def forces(car, v, curvature):
    """What the tyres have left after cornering, and the drag."""
    pressure = 0.5 * AIR * v**2
    limit = car.grip * (car.mass * G + pressure * car.lift_area)
    used = car.mass * v**2 * curvature / limit
    return limit * math.sqrt(1 - used**2), pressure * car.drag_area


def f(offsets, setup, centre, normals):
    car, n = Car(*setup), len(offsets)
    line = centre + offsets[:, None] * normals
    ds, curvature = [], []
    for i in range(n):
        (x0, y0), (x1, y1), (x2, y2) = line[i - 1], line[i], line[(i + 1) % n]
        ax, ay, bx, by = x1 - x0, y1 - y0, x2 - x1, y2 - y1
        turn = math.atan2(ax * by - ay * bx, ax * bx + ay * by)
        ds.append(math.hypot(bx, by))
        curvature.append(2 * abs(turn) / (math.hypot(ax, ay) + ds[-1]))

    v = [START_SPEED]
    for i in range(n - 1):
        tyres, drag = forces(car, v[i], curvature[i])
        accel = (min(tyres, car.power / v[i]) - drag) / car.mass
        v.append(min(math.sqrt(v[i] ** 2 + 2 * accel * ds[i]), corner_speed(car, curvature[i + 1])))
    for i in reversed(range(n - 1)):
        tyres, drag = forces(car, v[i + 1], curvature[i + 1])
        v[i] = min(v[i], math.sqrt(v[i + 1] ** 2 + 2 * (tyres + drag) / car.mass * ds[i]))
    return sum(2 * step / (v0 + v1) for step, v0, v1 in zip(ds, v, v[1:]))


def make_args(size, rng):
    n, bends, length = {"small": (250, 5, 1500.0), "large": (24000, 200, 72000.0)}[size]
    angle, phase = np.linspace(0, 2 * np.pi, n, endpoint=False), rng.uniform(0, 2 * np.pi, 3)
    radius = length / (2 * np.pi) + 35 * np.sin(bends * angle + phase[0])
    radius += 10 * np.sin((2 * bends - 1) * angle + phase[1])
    centre = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    tangents = np.roll(centre, -1, axis=0) - np.roll(centre, 1, axis=0)
    normals = tangents[:, ::-1] * [-1, 1] / np.linalg.norm(tangents, axis=1, keepdims=True)
    setup = np.array([800.0, 4.5e5, 1.5, 3.2, 1.1]) * rng.uniform(0.95, 1.05, 5)
    return 3 * np.sin(bends * angle + phase[2]), setup, centre, normals


# Peers (torch and autograd left out: the two passes are sequential and scalar)


def _jax(args):
    jax, jnp = import_jax()

    def loss(offsets, setup, centre, normals):
        """The passes carry the square of the speed."""
        mass, power, grip, lift_area, drag_area = setup
        x, y = centre.T + offsets * normals.T
        bx, by = jnp.roll(x, -1) - x, jnp.roll(y, -1) - y
        ax, ay, ds = jnp.roll(bx, 1), jnp.roll(by, 1), jnp.sqrt(bx * bx + by * by)
        turn = jnp.arctan2(ax * by - ay * bx, ax * bx + ay * by)
        k = 2 * jnp.abs(turn) / (ds + jnp.roll(ds, 1))
        lift, drag = 0.5 * AIR * lift_area * grip / mass, 0.5 * AIR * drag_area / mass
        cap = jnp.minimum(0.98**2 * grip * G / jnp.maximum(k - lift, 1e-9), TOP_SPEED**2)

        def tyres(u, bend):
            return jnp.sqrt((grip * G + lift * u) ** 2 - (u * bend) ** 2)

        def throttle(u, here):
            bend, step, most = here
            push = jnp.minimum(tyres(u, bend), power / mass * jax.lax.rsqrt(u))
            return jnp.minimum(u + 2 * step * (push - drag * u), most), u

        def brake(u, here):
            bend, step, most = here
            return jnp.minimum(u + 2 * step * (tyres(u, bend) + drag * u), most), u

        last, u = jax.lax.scan(throttle, START_SPEED**2, (k[:-1], ds[:-1], cap[1:]))
        first, u = jax.lax.scan(brake, last, (k[1:], ds[:-1], u), reverse=True)
        v = jnp.sqrt(jnp.append(first, u))
        return jnp.sum(2 * ds[:-1] / (v[:-1] + v[1:]))

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
