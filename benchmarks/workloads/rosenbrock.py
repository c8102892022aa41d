"""The n-dimensional Rosenbrock valley in slice form, the usual first test of anyone writing or
trying an optimiser. It does very little arithmetic per element, so it measures call overhead
when small and memory traffic when large.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "array"
WRT = (0,)


def f(x, a=1.0, b=100.0):
    return np.sum(b * (x[1:] - x[:-1] ** 2) ** 2 + (a - x[:-1]) ** 2)


def make_args(size, rng):
    return (rng.uniform(-1.5, 1.5, {"small": 4000, "large": 5_000_000, "huge": 50_000_000}[size]),)


# Peers


def _loss(x):
    head = x[:-1]
    return (100.0 * (x[1:] - head * head) ** 2 + (1.0 - head) ** 2).sum()


def _jax(args):
    jax, _ = import_jax()
    return jitted(jax.grad(_loss, WRT), args)


def _torch(args):
    return torch_grad(WRT, _loss)


def _autograd(args):
    from autograd import grad

    return grad(_loss, WRT)


PEERS = {"jax": _jax, "torch": _torch, "autograd": _autograd}
