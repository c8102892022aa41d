"""Mean cross-entropy of a classifier with two hidden ReLU layers on one batch of
integer-labelled examples, differentiated with respect to every weight and bias: the training
step of machine learning practitioners.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "blas"
WRT = (0, 1, 2, 3, 4, 5)


def relu(x):
    return np.maximum(x, 0.0)


def log_softmax(logits):
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def f(w1, b1, w2, b2, w3, b3, x, labels):
    h = relu(x @ w1 + b1)
    h = relu(h @ w2 + b2)
    log_p = log_softmax(h @ w3 + b3)
    return -np.mean(log_p[np.arange(len(labels)), labels])


def make_args(size, rng):
    batch, widths = {
        "small": (32, (20, 32, 32, 10)),
        "large": (512, (784, 512, 256, 10)),
        "huge": (5120, (784, 512, 256, 10)),
    }[size]
    params = []
    for fan_in, fan_out in zip(widths, widths[1:]):
        params += [
            rng.normal(size=(fan_in, fan_out)) * np.sqrt(2.0 / fan_in),
            0.1 * rng.normal(size=fan_out),
        ]
    return (*params, rng.normal(size=(batch, widths[0])), rng.integers(widths[-1], size=batch))


# Peers


def _jax(args):
    jax, jnp = import_jax()

    def loss(w1, b1, w2, b2, w3, b3, x, labels):
        logits = jax.nn.relu(jax.nn.relu(x @ w1 + b1) @ w2 + b2) @ w3 + b3
        return -jnp.sum(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, len(b3))) / len(x)

    return jitted(jax.grad(loss, WRT), args)


def _torch(args):
    import torch

    def loss(w1, b1, w2, b2, w3, b3, x, labels):
        h = torch.addmm(b2, torch.addmm(b1, x, w1).relu_(), w2).relu_()
        return torch.nn.functional.cross_entropy(torch.addmm(b3, h, w3), labels)

    return torch_grad(WRT, loss)


def _autograd(args):
    import autograd.numpy as anp
    from autograd import grad
    from autograd.scipy.special import logsumexp

    def loss(w1, b1, w2, b2, w3, b3, x, labels):
        h = x @ w1 + b1
        h = (h * (h > 0)) @ w2 + b2
        logits = (h * (h > 0)) @ w3 + b3
        return anp.mean(logsumexp(logits, axis=1) - logits[np.arange(len(x)), labels])

    return grad(loss, WRT)


PEERS = {"jax": _jax, "torch": _torch, "autograd": _autograd}
