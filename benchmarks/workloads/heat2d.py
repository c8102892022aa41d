"""Misfit between a measured temperature field and an explicit finite-difference solution of the
2-D heat equation with a spatially varying diffusivity and fixed edges, updated in place through
slices. Its gradient with respect to the initial field and the diffusivity is the adjoint used
in thermal tomography and data assimilation.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "in-place"
WRT = (0, 1)


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]


def f(u0, kappa, measured, steps, dt=0.2, dx=1.0):
    u = u0.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] += dt / dx**2 * kappa[1:-1, 1:-1] * laplacian(u)
    return 0.5 * np.sum((u - measured) ** 2)


def make_args(size, rng):
    n, steps = {"small": (24, 20), "large": (192, 100), "huge": (340, 316)}[size]
    return rng.random((n, n)), rng.uniform(0.5, 1.0, (n, n)), rng.random((n, n)), steps


# Peers


def _jax(args):
    jax, jnp = import_jax()

    def loss(u0, kappa, measured, _):
        rate = 0.2 * kappa[1:-1, 1:-1]

        def step(u, _):
            return u + jnp.pad(rate, 1) * laplacian(jnp.pad(u, 1)), None

        return 0.5 * jnp.sum((jax.lax.scan(step, u0, length=args[3])[0] - measured) ** 2)

    return jitted(jax.grad(loss, WRT), args)


def _eager(pad):
    def loss(u, kappa, measured, steps):
        rate = 0.2 * kappa[1:-1, 1:-1]
        for _ in range(steps):
            u = u + pad(rate * laplacian(u))
        return 0.5 * ((u - measured) ** 2).sum()

    return loss


def _torch(args):
    import torch

    return torch_grad(WRT, _eager(lambda a: torch.nn.functional.pad(a, (1, 1, 1, 1))))


def _autograd(args):
    import autograd.numpy as anp
    from autograd import grad

    return grad(_eager(lambda a: anp.pad(a, 1, "constant")), WRT)


PEERS = {"jax": _jax, "torch": _torch, "autograd": _autograd}
