"""Bundle adjustment cost with the camera model of ADBench and GradBench: the sum of squares of
every weighted reprojection residual and of every weight residual 1 - w**2. A camera is 11
numbers: Rodrigues rotation (3), centre (3), focal length, principal point (2), radial
distortion (2). Minimised in photogrammetry and structure from motion.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "scalar-loop"
WRT = (0, 1, 2)


def rotate(rotvec, v):
    theta = math.sqrt(np.dot(rotvec, rotvec))
    if theta < 1e-12:
        return v + np.cross(rotvec, v)
    axis = rotvec / theta
    c, s = math.cos(theta), math.sin(theta)
    return c * v + s * np.cross(axis, v) + (1.0 - c) * np.dot(axis, v) * axis


def project(cam, point):
    local = rotate(cam[:3], point - cam[3:6])
    uv = local[:2] / local[2]
    r2 = np.dot(uv, uv)
    return cam[6] * (1.0 + cam[9] * r2 + cam[10] * r2**2) * uv + cam[7:9]


def f(cams, points, weights, obs, feats):
    cost = 0.0
    for i, (cam_id, point_id) in enumerate(obs):
        residual = weights[i] * (project(cams[cam_id], points[point_id]) - feats[i])
        cost += np.sum(residual**2) + (1.0 - weights[i] ** 2) ** 2
    return cost


def make_args(size, rng):
    n, m, p = {"small": (4, 40, 150), "large": (49, 7776, 31843), "huge": (49, 77760, 318430)}[size]
    typical = np.array([0, 0, 0, 0, 0, -10, 500, 0, 0, 0.05, 0.01])
    spread = np.array([0.2, 0.2, 0.2, 1, 1, 1, 20, 5, 5, 0.01, 0.002])
    cams, points = typical + spread * rng.normal(size=(n, 11)), rng.normal(size=(m, 3))
    obs = np.stack([rng.integers(n, size=p), rng.integers(m, size=p)], axis=1)
    feats = np.array([project(cams[c], points[j]) for c, j in obs]) + rng.normal(size=(p, 2))
    return cams, points, rng.uniform(0.5, 1.0, p), obs, feats


def load(path):
    """Arguments of f from an ADBench BA input file, whose one camera, point, weight and feature
    are repeated.
    """
    with open(path) as file:
        v = np.array(file.read().split(), dtype=float)
    n, m, p = (int(t) for t in v[:3])
    obs = np.stack([np.arange(p) % n, np.arange(p) % m], axis=1)
    return (
        np.tile(v[3:14], (n, 1)),
        np.tile(v[14:17], (m, 1)),
        np.full(p, v[17]),
        obs,
        np.tile(v[18:20], (p, 1)),
    )


# Peers


def _objective(xp, columns):
    """Trigonometry once per camera, then one vector per coordinate over all observations.
    Rotations are non-zero.
    """

    def loss(cams, points, weights, obs, feats):
        theta = xp.sqrt(xp.sum(cams[:, :3] ** 2, axis=1, keepdims=True))
        table = xp.concatenate(
            [cams[:, :3] / theta, xp.cos(theta), xp.sin(theta), cams[:, 3:]], axis=1
        )
        ax, ay, az, c, s, cx, cy, cz, focal, u0, v0, k1, k2 = columns(table, obs[:, 0])
        x, y, z = columns(points, obs[:, 1])
        x, y, z = x - cx, y - cy, z - cz
        along = (1 - c) * (ax * x + ay * y + az * z)
        depth = c * z + s * (ax * y - ay * x) + along * az
        u = (c * x + s * (ay * z - az * y) + along * ax) / depth
        v = (c * y + s * (az * x - ax * z) + along * ay) / depth
        r2, w2 = u * u + v * v, weights * weights
        gain = focal * (1 + r2 * (k1 + k2 * r2))
        return xp.sum(
            w2 * ((gain * u + u0 - feats[:, 0]) ** 2 + (gain * v + v0 - feats[:, 1]) ** 2)
            + (1 - w2) ** 2
        )

    return loss


def _jax(args):
    jax, jnp = import_jax()
    loss = _objective(jnp, lambda a, rows: jnp.unstack(a[rows].T))
    return jitted(jax.grad(loss, WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch, lambda a, rows: a.T.index_select(1, rows).unbind()))


def _autograd(args):
    import autograd.numpy as anp
    from autograd import grad

    return grad(_objective(anp, lambda a, rows: [a[:, j][rows] for j in range(a.shape[1])]), WRT)


PEERS = {"jax": _jax, "torch": _torch, "autograd": _autograd}
