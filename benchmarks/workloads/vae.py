"""The negative evidence lower bound of a variational autoencoder with a Poisson likelihood, on one
batch of gene counts. Single-cell biologists train it to embed their cells.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "blas"
WRT = (0, 1, 2, 3, 4, 5, 6, 7)


def softplus(x):
    return np.log1p(np.exp(-np.abs(x))) + np.maximum(x, 0)


def f(w1, b1, w2, b2, w3, b3, w4, b4, counts, noise):
    hidden = softplus(np.log1p(counts) @ w1 + b1)
    mean, log_var = np.split(hidden @ w2 + b2, 2, axis=1)
    z = mean + np.exp(0.5 * log_var) * noise
    logits = np.tanh(z @ w3 + b3) @ w4 + b4
    shares = np.exp(logits - logits.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    rate = counts.sum(axis=1, keepdims=True) * shares
    log_likelihood = np.sum(counts * np.log(rate + 1e-8) - rate, axis=1)
    divergence = 0.5 * np.sum(mean**2 + np.exp(log_var) - 1.0 - log_var, axis=1)
    return np.mean(divergence - log_likelihood)


def make_args(size, rng):
    cells, genes, width, latent = {"small": (24, 40, 20, 4), "large": (256, 2000, 128, 10)}[size]
    params = []
    for shape in ((genes, width), (width, 2 * latent), (latent, width), (width, genes)):
        params += [rng.normal(size=shape) / np.sqrt(2 * shape[0]), 0.1 * rng.normal(size=shape[1])]
    return *params, rng.poisson(2.0, (cells, genes)).astype(float), rng.normal(size=(cells, latent))


# Peers


def _objective(xp, softplus, softmax):
    """The rates sum to each cell's count, which is a constant, so that term is left out."""

    def loss(w1, b1, w2, b2, w3, b3, w4, b4, counts, noise):
        both = softplus(xp.log1p(counts) @ w1 + b1) @ w2 + b2
        mean, log_var = both[:, : noise.shape[1]], both[:, noise.shape[1] :]
        spread, totals = xp.exp(0.5 * log_var), counts.sum(1)[:, None]
        rate = totals * softmax(xp.tanh((mean + spread * noise) @ w3 + b3) @ w4 + b4, 1)
        divergence = 0.5 * (mean * mean + spread * spread - 1.0 - log_var).sum()
        return (divergence - (counts * xp.log(rate + 1e-8)).sum() + totals.sum()) / len(counts)

    return loss


def _jax(args):
    jax, jnp = import_jax()
    return jitted(jax.grad(_objective(jnp, jax.nn.softplus, jax.nn.softmax), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch, torch.nn.functional.softplus, torch.softmax))


PEERS = {"jax": _jax, "torch": _torch}
