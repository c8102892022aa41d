"""The score of a weighted graph as a linear causal model of some data: a Gaussian likelihood, a
sparsity penalty, and a log-determinant that is zero only if the graph has no cycle. Geneticists and
econometricians minimise it to learn which variables drive which.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "blas"
WRT = (0,)


def f(weights, cov, sparsity=0.02, acyclicity=5.0):
    d = len(weights)
    w = weights * (1.0 - np.eye(d))
    residual = np.eye(d) - w
    noise = np.trace(residual.T @ cov @ residual)
    likelihood = 0.5 * d * np.log(noise) - np.linalg.slogdet(residual)[1]
    cycles = -np.linalg.slogdet(np.eye(d) - w * w)[1]
    return likelihood + sparsity * np.sum(np.abs(w)) + acyclicity * cycles


def make_args(size, rng):
    d = {"small": 24, "large": 300}[size]
    data = rng.normal(size=(4 * d, d)) @ (np.eye(d) + np.triu(rng.normal(size=(d, d)), 1) / d)
    return 0.3 * rng.normal(size=(d, d)) / np.sqrt(d), np.cov(data.T)


# Peers


def _objective(xp, eye):
    """The trace needs one product rather than two."""

    def loss(weights, cov):
        unit = eye(len(weights))
        w = weights * (1.0 - unit)
        noise = xp.sum((unit - w) * (cov @ (unit - w)))
        likelihood = 0.5 * len(w) * xp.log(noise) - xp.linalg.slogdet(unit - w)[1]
        return likelihood + 0.02 * xp.sum(xp.abs(w)) - 5.0 * xp.linalg.slogdet(unit - w * w)[1]

    return loss


def _jax(args):
    jax, jnp = import_jax()
    return jitted(jax.grad(_objective(jnp, jnp.eye), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch, lambda n: torch.eye(n, dtype=float)))


PEERS = {"jax": _jax, "torch": _torch}
