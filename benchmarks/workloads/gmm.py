"""Log-posterior of a Gaussian mixture with full covariances under a Wishart prior: the GMM
objective of ADBench and GradBench. Each component's precision is Q'Q, with Q lower triangular
and stored as its log-diagonal followed by its strict lower triangle, column by column. Fitted
by gradient ascent in vision (image patch priors) and in speech.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "blas"
WRT = (0, 1, 2)


def logsumexp(a, axis=-1):
    top = np.max(a, axis=axis, keepdims=True)
    return np.log(np.sum(np.exp(a - top), axis=axis)) + np.squeeze(top, axis=axis)


def wishart_log_normaliser(d, gamma, m):
    dof = d + m + 1
    log_multigamma = 0.25 * d * (d - 1) * math.log(math.pi)
    for j in range(d):
        log_multigamma += math.lgamma(0.5 * (dof - j))
    return dof * d * math.log(gamma / math.sqrt(2.0)) - log_multigamma


def precision_factor(packed, d):
    q = np.diag(np.exp(packed[:d]))
    start = d
    for col in range(d - 1):
        stop = start + d - 1 - col
        q[col + 1 :, col] = packed[start:stop]
        start = stop
    return q


def f(alphas, means, icf, x, gamma=1.0, m=0):
    n, d = x.shape
    k = len(alphas)
    log_p = np.empty((n, k))
    prior = -k * wishart_log_normaliser(d, gamma, m)
    for j in range(k):
        q = precision_factor(icf[j], d)
        log_det = icf[j, :d].sum()
        z = (x - means[j]) @ q.T
        log_p[:, j] = alphas[j] + log_det - 0.5 * np.sum(z**2, axis=1)
        prior += 0.5 * gamma**2 * np.sum(q**2) - m * log_det
    return (
        np.sum(logsumexp(log_p, axis=1))
        - n * logsumexp(alphas)
        - 0.5 * n * d * math.log(2 * math.pi)
        + prior
    )


def make_args(size, rng):
    n, d, k = {"small": (200, 4, 5), "large": (1000, 64, 25), "huge": (10000, 64, 25)}[size]
    icf = rng.normal(size=(k, d * (d + 1) // 2)) / d
    return rng.normal(size=k), rng.uniform(size=(k, d)), icf, rng.normal(size=(n, d)), 1.0, 0


def load(path):
    """Arguments of f from an ADBench GMM input file."""
    with open(path) as file:
        v = np.array(file.read().split(), dtype=float)
    d, k, n = (int(t) for t in v[:3])
    alphas, means, icf, x, (gamma, m) = np.split(
        v[3:], np.cumsum([k, k * d, k * d * (d + 1) // 2, n * d])
    )
    return alphas, means.reshape(k, d), icf.reshape(k, -1), x.reshape(n, d), float(gamma), int(m)


# Peers


def _objective(xp, lse, args, const=np.asarray):
    """All components in one matrix product."""
    (n, d), k, gamma, m = args[3].shape, len(args[0]), args[4], args[5]
    slot = np.diag(np.arange(d))
    col, row = np.triu_indices(d, 1)
    slot[row, col] = d + np.arange(len(row))
    slot, lower = const(slot), const(np.tri(d))
    offset = -k * wishart_log_normaliser(d, gamma, m) - 0.5 * n * d * math.log(2 * math.pi)

    def loss(alphas, means, icf, x, *_):
        q = xp.concatenate([xp.exp(icf[:, :d]), icf[:, d:]], axis=1)[:, slot] * lower
        log_det = xp.sum(icf[:, :d], axis=1)
        z = (q.reshape(k * d, d) @ x.T).reshape(k, d, n) - q @ means[:, :, None]
        log_p = alphas + log_det - 0.5 * xp.sum(z * z, axis=1).T
        prior = 0.5 * gamma**2 * xp.sum(q * q) - m * xp.sum(log_det)
        return xp.sum(lse(log_p, 1)) - n * lse(alphas, 0) + prior + offset

    return loss


def _jax(args):
    jax, jnp = import_jax()
    return jitted(jax.grad(_objective(jnp, jax.nn.logsumexp, args), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch, torch.logsumexp, args, torch.as_tensor))


def _autograd(args):
    import autograd.numpy as anp
    from autograd import grad
    from autograd.scipy.special import logsumexp as lse

    return grad(_objective(anp, lse, args), WRT)


PEERS = {"jax": _jax, "torch": _torch, "autograd": _autograd}
