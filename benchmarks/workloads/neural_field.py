"""The error with which a small network of sine units reproduces an image's colours from its pixels'
coordinates. Graphics and medical imaging fit such networks as compact models of a signal.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "blas"
WRT = (0, 1, 2, 3)


def f(w_in, hidden, biases, w_out, coordinates, colours, frequency=30.0):
    h = np.sin(frequency * (coordinates @ w_in + biases[0]))
    for w, b in zip(hidden, biases[1:]):
        h = np.sin(frequency * (h @ w + b))
    predicted = 1.0 / (1.0 + np.exp(-(h @ w_out)))
    return np.mean((predicted - colours) ** 2)


def make_args(size, rng):
    side, width, depth = {"small": (8, 24, 2), "large": (96, 64, 3)}[size]
    coordinates = np.ascontiguousarray(np.indices((side, side)).reshape(2, -1).T) * 2 / side - 1
    bound = np.sqrt(6 / width) / 30
    return (
        rng.uniform(-0.5, 0.5, (2, width)),
        rng.uniform(-bound, bound, (depth, width, width)),
        rng.uniform(-bound, bound, (depth + 1, width)),
        rng.normal(size=(width, 3)) / np.sqrt(width),
        coordinates,
        rng.uniform(size=(side * side, 3)),
    )


# Peers


def _objective(xp, sigmoid):
    """The frequency scales the weights, rather than every unit."""

    def loss(w_in, hidden, biases, w_out, coordinates, colours):
        h = coordinates
        for w, b in zip([30 * w_in, *(30 * hidden)], 30 * biases):
            h = xp.sin(h @ w + b)
        return ((sigmoid(h @ w_out) - colours) ** 2).mean()

    return loss


def _jax(args):
    jax, jnp = import_jax()
    return jitted(jax.grad(_objective(jnp, jax.nn.sigmoid), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch, torch.sigmoid))


PEERS = {"jax": _jax, "torch": _torch}
