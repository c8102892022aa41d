"""Mean square spot radius of a bundle of rays, each traced through the aspheric surfaces of a lens.
Newton's method finds each intersection, and a ray that misses an aperture is dropped. Designers
descend this gradient in curvatures, thicknesses and aspheric terms.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "scalar-loop"
WRT = (0, 1, 2)
APERTURE = 9.0


def sag(r2, curvature, quartic):
    """The surface's height, and its slope by the square of the radius."""
    root = math.sqrt(1.0 - curvature**2 * r2)
    height = curvature * r2 / (1.0 + root) + quartic * r2**2
    return height, 0.5 * curvature / root + 2.0 * quartic * r2


def trace(ray, curvatures, quartics, gaps, indices):
    """Where a ray meets the image plane, and whether it gets there."""
    x, y, dx, dy = ray
    z, dz = 0.0, math.sqrt(1.0 - dx * dx - dy * dy)
    for k in range(len(curvatures)):
        for _ in range(20):
            height, slope = sag(x * x + y * y, curvatures[k], quartics[k])
            t = (height - z) / (dz - 2.0 * slope * (x * dx + y * dy))
            x, y, z = x + t * dx, y + t * dy, z + t * dz
            if abs(t) < 1e-10:
                break
        if x * x + y * y > APERTURE**2:
            return x, y, False
        nx, ny = -2.0 * slope * x, -2.0 * slope * y
        length = math.sqrt(nx * nx + ny * ny + 1.0)
        ratio = indices[k] / indices[k + 1]
        cosine = (dx * nx + dy * ny + dz) / length
        bend = (math.sqrt(1.0 - ratio**2 * (1.0 - cosine**2)) - ratio * cosine) / length
        dx, dy, dz = ratio * dx + bend * nx, ratio * dy + bend * ny, ratio * dz + bend
        z -= gaps[k]
    return x - z * dx / dz, y - z * dy / dz, True


def f(curvatures, quartics, gaps, indices, rays):
    total = 0.0
    for ray in rays:
        x, y, arrives = trace(ray, curvatures, quartics, gaps, indices)
        if arrives:
            total += x * x + y * y
    return total / len(rays)


def make_args(size, rng):
    n = {"small": 60, "large": 20000}[size]
    return (
        np.array([0.045, -0.002, -0.045, 0.049, 0.012, -0.054]) * rng.uniform(0.98, 1.02, 6),
        1e-6 * rng.normal(size=6),
        np.array([3.3, 6.0, 1.0, 4.7, 3.0, 42.0]),
        np.array([1.0, 1.62, 1.0, 1.62, 1.0, 1.62, 1.0]),
        np.hstack([rng.uniform(-7.0, 7.0, (n, 2)), rng.uniform(-0.01, 0.01, (n, 2))]),
    )


# Peers (torch and autograd left out: they are several times slower than JAX)
# The peer traces all the rays at once. It iterates a fixed number of times without derivatives, and
# differentiates one last Newton step.


def _jax(args):
    jax, jnp = import_jax()

    def newton(t, point, heading, curvature, quartic):
        x, y, z = (p + t * d for p, d in zip(point, heading))
        r2 = x * x + y * y
        root = jnp.sqrt(1.0 - curvature**2 * r2)
        slope = 0.5 * curvature / root + 2.0 * quartic * r2
        rate = jax.lax.stop_gradient(heading[2] - 2.0 * slope * (x * heading[0] + y * heading[1]))
        return t + (curvature * r2 / (1.0 + root) + quartic * r2**2 - z) / rate

    def loss(curvatures, quartics, gaps, indices, rays):
        x, y, dx, dy = rays.T
        z, dz, arrives = 0.0 * x, jnp.sqrt(1.0 - dx * dx - dy * dy), True
        for k in range(len(curvatures)):
            live = (x, y, z), (dx, dy, dz), curvatures[k], quartics[k]
            t = jax.lax.stop_gradient(-z / dz)
            for _ in range(2):
                t = newton(t, *jax.lax.stop_gradient(live))
            t = newton(t, *live)
            x, y, z = x + t * dx, y + t * dy, z + t * dz - gaps[k]
            r2 = x * x + y * y
            arrives &= r2 <= APERTURE**2
            tilt = (
                curvatures[k] * jax.lax.rsqrt(1.0 - curvatures[k] ** 2 * r2) + 4 * quartics[k] * r2
            )
            inverse, ratio = jax.lax.rsqrt(tilt * tilt * r2 + 1.0), indices[k] / indices[k + 1]
            cosine = (dz - tilt * (dx * x + dy * y)) * inverse
            bend = (jnp.sqrt(1.0 - ratio**2 * (1.0 - cosine**2)) - ratio * cosine) * inverse
            dx, dy, dz = (
                ratio * dx - bend * tilt * x,
                ratio * dy - bend * tilt * y,
                ratio * dz + bend,
            )
        return jnp.mean(jnp.where(arrives, (x - z * dx / dz) ** 2 + (y - z * dy / dz) ** 2, 0.0))

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
