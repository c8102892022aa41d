"""Long-run cost of a continuous-time Markov chain, whose stationary distribution comes from the
state reduction of Grassmann, Taksar and Heyman: an elimination in place that never subtracts.
Reliability and queueing analysts want its sensitivity to every transition rate.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "in-place"
WRT = (0,)


def stationary(rates):
    a = rates.copy()
    n = len(a)
    for k in range(n - 1, 0, -1):
        a[:k, k] /= np.sum(a[k, :k])
        a[:k, :k] += np.outer(a[:k, k], a[k, :k])
    weights = np.zeros(n)
    weights[0] = 1.0
    for k in range(1, n):
        weights[k] = np.dot(weights[:k], a[:k, k])
    return weights / weights.sum()


def f(rates, costs):
    return np.dot(stationary(rates), costs)


def make_args(size, rng):
    n = {"small": 24, "large": 300}[size]
    return rng.exponential(size=(n, n)), rng.random(n)


# Peers
# Every peer replaces the loops by one LAPACK solve, whose factors its derivative uses again.


def _objective(xp):
    def loss(rates, costs):
        generator = rates - xp.diag(rates.sum(1))
        return xp.linalg.solve(generator.T + 1.0, xp.ones_like(costs)) @ costs

    return loss


def _jax(args):
    jax, jnp = import_jax()
    return jitted(jax.grad(_objective(jnp), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch))


PEERS = {"jax": _jax, "torch": _torch}
