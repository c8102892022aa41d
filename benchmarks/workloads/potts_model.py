"""The negative pseudo-likelihood of a Potts model of aligned protein sequences, in which each site
is predicted from all the others. Structural biologists read contacts from its fitted couplings.
"""

import numpy as np
from scipy.special import logsumexp

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "blas"
WRT = (0, 1)


def f(fields, couplings, one_hot, weights, ridge=0.01):
    sites = len(fields)
    symmetric = 0.5 * (couplings + couplings.transpose(2, 3, 0, 1))
    symmetric = symmetric * (1.0 - np.eye(sites))[:, None, :, None]
    logits = np.tensordot(one_hot, symmetric, 2) + fields
    log_p = np.sum(one_hot * logits, axis=2) - logsumexp(logits, axis=2)
    penalty = np.sum(fields**2) + 0.5 * (sites - 1) * np.sum(symmetric**2)
    return -weights @ log_p.sum(axis=1) + ridge * penalty


def make_args(size, rng):
    sequences, sites, letters = {"small": (40, 8, 5), "large": (500, 36, 21)}[size]
    one_hot = np.eye(letters)[rng.integers(letters, size=(sequences, sites))]
    couplings = 0.05 * rng.normal(size=(sites, letters, sites, letters))
    return rng.normal(size=(sites, letters)), couplings, one_hot, rng.uniform(0.2, 1, sequences)


# Peers


def _objective(xp, log_softmax, const):
    """The couplings are one square matrix throughout."""

    def loss(fields, couplings, one_hot, weights):
        (sites, letters), size = fields.shape, len(fields) * fields.shape[1]
        square, site = couplings.reshape(size, size), const(np.arange(size) // letters)
        symmetric = xp.where(site[:, None] == site, 0.0, 0.5 * (square + square.T))
        logits = (one_hot.reshape(-1, size) @ symmetric).reshape(one_hot.shape) + fields
        penalty = (fields**2).sum() + 0.5 * (sites - 1) * (symmetric**2).sum()
        return 0.01 * penalty - (weights[:, None, None] * one_hot * log_softmax(logits, 2)).sum()

    return loss


def _jax(args):
    jax, jnp = import_jax()
    return jitted(jax.grad(_objective(jnp, jax.nn.log_softmax, jnp.asarray), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch, torch.log_softmax, torch.as_tensor))


PEERS = {"jax": _jax, "torch": _torch}
