"""Leave-one-out score of ordinary kriging of log gold grades from drill holes, under a nugget and
a spherical variogram with rotated anisotropy. One inverse of the kriging matrix gives every
held-out error and variance. Resource geologists tune the variogram on it before estimating blocks.
"""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "blas"
WRT = (0, 1, 2)


def rotation(azimuth, dip):
    ca, sa, cd, sd = np.cos(azimuth), np.sin(azimuth), np.cos(dip), np.sin(dip)
    about_vertical = np.array([[sa, ca, 0.0], [-ca, sa, 0.0], [0.0, 0.0, 1.0]])
    about_strike = np.array([[1.0, 0.0, 0.0], [0.0, cd, -sd], [0.0, sd, cd]])
    return about_strike @ about_vertical


def covariance(sills, ranges, angles, points):
    nugget, sill = sills
    h = squareform(pdist(points @ rotation(*np.radians(angles)).T / ranges))
    spherical = np.where(h < 1, 1 - 1.5 * h + 0.5 * h**3, 0.0)
    return sill * spherical + nugget * np.eye(len(points))


def f(sills, ranges, angles, points, grades):
    n = len(grades)
    system = np.ones((n + 1, n + 1))
    system[:n, :n] = covariance(sills, ranges, angles, points)
    system[n, n] = 0.0
    inverse = np.linalg.inv(system)[:n, :n]
    variance = 1 / np.diag(inverse)
    error = variance * (inverse @ np.log(grades))
    return 0.5 * np.mean(np.log(2 * np.pi * variance) + error**2 / variance)


def make_args(size, rng):
    side, composites = {"small": (3, 4), "large": (6, 11)}[size]
    points = np.indices((side, side, composites)).reshape(3, -1).T * [25.0, 25.0, -6.0]
    points = np.ascontiguousarray(points + rng.normal(size=points.shape) * [3.0, 3.0, 0.5])
    truth = np.array([0.15, 0.6]), np.array([110.0, 70.0, 30.0]), np.array([35.0, 25.0])
    field = np.linalg.cholesky(covariance(*truth, points)) @ rng.normal(size=len(points))
    guess = [part * rng.uniform(0.7, 1.3, part.shape) for part in truth]
    return *guess, points, 1.8 * np.exp(field)


# Peers


def _covariance(xp, sills, ranges, angles, points, eye):
    (ca, cd), (sa, sd) = xp.cos(xp.deg2rad(angles)), xp.sin(xp.deg2rad(angles))
    x, y, z = points.T
    across = sa * y - ca * x
    axes = xp.stack([sa * x + ca * y, cd * across - sd * z, sd * across + cd * z]) / ranges[:, None]
    h2 = eye + sum((u[:, None] - u) ** 2 for u in axes)
    spherical = xp.where(h2 < 1, 1 + xp.sqrt(h2) * (0.5 * h2 - 1.5), 0.0)
    return sills[1] * spherical + (sills[0] + sills[1]) * eye


def _cotangent(xp, inverse, grades):
    """The score's derivative in the covariance, with one matrix product. The constraint on the
    weights is a rank-one correction to the covariance's inverse."""
    sums = inverse.sum(1)
    q = inverse - xp.outer(sums, sums / sums.sum())
    precision = xp.diag(q)
    dual = q @ xp.log(grades)
    error = dual / precision
    return ((q * (0.5 / precision + 0.5 * error**2)) @ q - xp.outer(q @ error, dual)) / len(q)


def _jax(args):
    jax, jnp = import_jax()

    def gradient(sills, ranges, angles, points, grades):
        eye = jnp.eye(len(grades))
        cov, back = jax.vjp(lambda *p: _covariance(jnp, *p, points, eye), sills, ranges, angles)
        root = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(cov), eye, lower=True)
        return back(_cotangent(jnp, root.T @ root, grades))

    return jitted(gradient, args)


def _torch(args):
    import torch

    def surrogate(sills, ranges, angles, points, grades):
        eye = torch.eye(len(grades), dtype=torch.float64)
        cov = _covariance(torch, sills, ranges, angles, points, eye)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(cov.detach()))
        return torch.sum(cov * _cotangent(torch, inverse, grades))

    return torch_grad(WRT, surrogate)


PEERS = {"jax": _jax, "torch": _torch}
