"""Closed-shell Hartree-Fock energy of unnormalised orbitals, with the electron repulsion in its
density-fitted form. Quantum chemists minimise it directly where the usual iteration stalls.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "blas"
WRT = (0,)


def f(coefficients, overlap, core, fitted):
    metric = coefficients.T @ overlap @ coefficients
    orbitals = coefficients @ np.linalg.inv(np.linalg.cholesky(metric)).T
    density = 2.0 * orbitals @ orbitals.T
    charges = np.einsum("qmn,mn->q", fitted, density)
    occupied = np.einsum("qmn,ni,mj->qij", fitted, orbitals, orbitals, optimize=True)
    return np.sum(density * core) + 0.5 * charges @ charges - np.sum(occupied**2)


def make_args(size, rng):
    basis, occupied, auxiliary = {"small": (13, 5, 40), "large": (114, 21, 420)}[size]

    def symmetric(*batch):
        matrices = rng.normal(size=(*batch, basis, basis)) / basis
        return matrices + np.swapaxes(matrices, -1, -2)

    overlap = np.eye(basis) + 0.5 * symmetric()
    return rng.normal(size=(basis, occupied)), overlap, symmetric(), symmetric(auxiliary)


# Peers


def _objective(xp):
    """One large product reads the integrals, and the charges are traces of what it gives."""

    def loss(coefficients, overlap, core, fitted):
        lower = xp.linalg.cholesky(coefficients.T @ overlap @ coefficients)
        orbitals = xp.linalg.solve(lower, coefficients.T).T
        half = (fitted.reshape(-1, len(core)) @ orbitals).reshape(len(fitted), len(core), -1)
        occupied = xp.einsum("qmi,mj->qij", half, orbitals)
        charges = 2 * xp.einsum("qii->q", occupied)
        return (
            2 * xp.sum(orbitals * (core @ orbitals)) + 0.5 * charges @ charges - xp.sum(occupied**2)
        )

    return loss


def _jax(args):
    jax, jnp = import_jax()
    return jitted(jax.grad(_objective(jnp), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch))


PEERS = {"jax": _jax, "torch": _torch}
