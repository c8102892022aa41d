"""Ridge-penalised negative log-likelihood of logistic regression with labels of plus and minus
one. Two passes over the design matrix dominate its gradient. Statisticians, epidemiologists and
credit modellers minimise it daily.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "blas"
WRT = (0, 1)


def f(w, intercept, x, y, ridge=1e-3):
    margin = y * (x @ w + intercept)
    return np.mean(np.logaddexp(0.0, -margin)) + 0.5 * ridge * np.dot(w, w)


def make_args(size, rng):
    n, d = {"small": (500, 20), "large": (40000, 400), "huge": (400000, 400)}[size]
    return (
        rng.normal(size=d) / np.sqrt(d),
        0.1,
        rng.normal(size=(n, d)),
        rng.choice([-1.0, 1.0], size=n),
    )


# Peers


def _objective(softplus):
    return lambda w, intercept, x, y: softplus(-y * (x @ w + intercept)).mean() + 0.5e-3 * (w @ w)


def _jax(args):
    jax, _ = import_jax()
    return jitted(jax.grad(_objective(jax.nn.softplus), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch.nn.functional.softplus))


def _autograd(args):
    import autograd.numpy as anp
    from autograd import grad

    def loss(w, intercept, x, y):
        return anp.mean(anp.logaddexp(0.0, -y * (anp.dot(x, w) + intercept))) + 0.5e-3 * anp.dot(
            w, w
        )

    return grad(loss, WRT)


PEERS = {"jax": _jax, "torch": _torch, "autograd": _autograd}
