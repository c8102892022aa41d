"""Simulated negative log-likelihood of a mixed logit model, whose tastes are correlated normal
draws that each traveller keeps over several choices. Transport economists estimate it from surveys.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "blas"
WRT = (0, 1)


def f(mean, spread, attributes, chosen, draws):
    tastes = mean + draws @ np.tril(spread).T
    utility = np.einsum("ntjk,nrk->ntjr", attributes, tastes)
    weights = np.exp(utility - utility.max(axis=2, keepdims=True))
    shares = weights / weights.sum(axis=2, keepdims=True)
    picked = np.sum(shares * chosen[..., None], axis=2)
    return -np.sum(np.log(np.prod(picked, axis=1).mean(axis=1)))


def make_args(size, rng):
    people, tasks, options, k, count = {"small": (10, 4, 3, 5, 20), "large": (300, 8, 4, 12, 128)}[
        size
    ]
    attributes = rng.normal(size=(people, tasks, options, k))
    chosen = np.eye(options)[rng.integers(options, size=(people, tasks))]
    spread = 0.3 * np.eye(k) + 0.05 * rng.normal(size=(k, k))
    return 0.3 * rng.normal(size=k), spread, attributes, chosen, rng.normal(size=(people, count, k))


# Peers


def _objective(xp, logsumexp):
    """In logarithms, with the chosen options' attributes summed before they meet the draws."""

    def loss(mean, spread, attributes, chosen, draws):
        n, tasks, options, k = attributes.shape
        tastes = xp.swapaxes(mean + draws @ xp.tril(spread).T, 1, 2)
        utility = (attributes.reshape(n, -1, k) @ tastes).reshape(n, tasks, options, -1)
        taken = (attributes * chosen[..., None]).sum((1, 2))[:, None] @ tastes
        return -xp.sum(
            logsumexp(taken[:, 0] - logsumexp(utility, 2).sum(1), 1) - np.log(draws.shape[1])
        )

    return loss


def _jax(args):
    jax, jnp = import_jax()
    return jitted(jax.grad(_objective(jnp, jax.nn.logsumexp), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch, torch.logsumexp))


PEERS = {"jax": _jax, "torch": _torch}
