"""Negative log-density of a multivariate normal through a hand-written Cholesky factorisation
and forward substitution, filled in entry by entry; only the lower triangle of the covariance is
read. Statisticians and geostatisticians differentiate this when they estimate covariance
parameters.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "in-place"
WRT = (0, 1)


def cholesky(a):
    n = a.shape[0]
    low = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1):
            s = a[i, j] - np.dot(low[i, :j], low[j, :j])
            if i == j:
                low[i, i] = math.sqrt(s)
            else:
                low[i, j] = s / low[j, j]
    return low


def forward_substitute(low, b):
    x = b.copy()
    for i in range(len(x)):
        x[i] = (x[i] - np.dot(low[i, :i], x[:i])) / low[i, i]
    return x


def f(cov, y):
    low = cholesky(cov)
    z = forward_substitute(low, y)
    return 0.5 * np.dot(z, z) + np.sum(np.log(np.diag(low))) + 0.5 * len(y) * math.log(2 * math.pi)


def make_args(size, rng):
    n = {"small": 24, "large": 400, "huge": 862}[size]
    a = rng.normal(size=(n, n))
    return a @ a.T / n + np.eye(n), rng.normal(size=n)


# Peers
# Every peer replaces the loops by its library's LAPACK factorisation.


def _objective(xp, solve_lower):
    def loss(cov, y):
        low = xp.linalg.cholesky(xp.tril(cov) + xp.tril(cov, -1).T)
        return 0.5 * xp.sum(solve_lower(low, y) ** 2) + xp.sum(xp.log(xp.diag(low)))

    return loss


def _jax(args):
    jax, jnp = import_jax()
    loss = _objective(jnp, lambda low, y: jax.scipy.linalg.solve_triangular(low, y, lower=True))
    return jitted(jax.grad(loss, WRT), args)


def _torch(args):
    import torch

    loss = _objective(
        torch, lambda low, y: torch.linalg.solve_triangular(low, y[:, None], upper=False)
    )
    return torch_grad(WRT, loss)


def _autograd(args):
    import autograd.numpy as anp
    from autograd import grad
    from autograd.scipy.linalg import solve_triangular

    return grad(_objective(anp, lambda low, y: solve_triangular(low, y, lower=True)), WRT)


PEERS = {"jax": _jax, "torch": _torch, "autograd": _autograd}
