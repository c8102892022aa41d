"""Stored energy of a neo-Hookean solid on a mesh of tetrahedra, less the work of gravity. Its
gradient is the residual force that a finite-element solver in biomechanics or graphics drives to
zero.
"""

import itertools

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "array"
WRT = (0,)


def f(nodes, tets, rest_inverse, volumes, mu=1.0, lam=4.0, gravity=0.05):
    corners = nodes[tets]
    edges = corners[:, 1:] - corners[:, :1]
    deformation = np.einsum("eki,ekj->eij", edges, rest_inverse)
    stretch = np.sum(deformation**2, axis=(1, 2))
    log_volume = np.log(np.linalg.det(deformation))
    density = 0.5 * mu * (stretch - 3.0) - mu * log_volume + 0.5 * lam * log_volume**2
    height = corners[:, :, 2].mean(axis=1)
    return np.sum(volumes * (density + gravity * height))


def make_args(size, rng):
    side = {"small": 4, "large": 24}[size]
    rest = np.indices((side,) * 3).reshape(3, -1).T.astype(float)
    origins = np.arange(side**3).reshape((side,) * 3)[:-1, :-1, :-1].reshape(-1, 1, 1)
    paths = [np.cumsum([0, *steps]) for steps in itertools.permutations((1, side, side**2))]
    tets = (origins + np.array(paths)).reshape(-1, 4)
    edges = (rest[tets[:, 1:]] - rest[tets[:, :1]]).transpose(0, 2, 1)
    nodes = np.ascontiguousarray(rest + rng.uniform(-0.1, 0.1, rest.shape))
    return nodes, tets, np.linalg.inv(edges), np.abs(np.linalg.det(edges)) / 6


# Peers


def _objective(xp, columns):
    """One vector for each entry of the small matrices, with the determinant written out."""

    def loss(nodes, tets, rest_inverse, volumes):
        first, *others = corners = [columns(nodes, tets[:, k]) for k in range(4)]
        edges = [[p - q for p, q in zip(other, first)] for other in others]
        rows = [
            [sum(edges[k][i] * rest_inverse[:, k, j] for k in range(3)) for j in range(3)]
            for i in range(3)
        ]
        (a, b, c), (d, e, g), (h, i, j) = rows
        log_volume = xp.log(a * (e * j - g * i) - b * (d * j - g * h) + c * (d * i - e * h))
        stretch = sum(entry * entry for row in rows for entry in row)
        density = 0.5 * (stretch - 3.0) + log_volume * (2.0 * log_volume - 1.0)
        return xp.sum(volumes * (density + 0.0125 * sum(corner[2] for corner in corners)))

    return loss


def _jax(args):
    jax, jnp = import_jax()
    return jitted(jax.grad(_objective(jnp, lambda a, rows: jnp.unstack(a[rows].T)), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch, lambda a, rows: a.T.index_select(1, rows).unbind()))


PEERS = {"jax": _jax, "torch": _torch}
