"""Misfit after a fixed number of over-relaxed Gauss-Seidel sweeps on the 2-D Poisson equation
with zero edges. Each cell is overwritten in row order from neighbours that the same sweep has
already changed. This smoother sits inside pressure solvers and multigrid codes; the gradient
with respect to the source drives source identification.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "in-place"
WRT = (0,)


def sweep(u, source, h, omega):
    rows, cols = u.shape
    for i in range(1, rows - 1):
        for j in range(1, cols - 1):
            balanced = 0.25 * (
                u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + h * h * source[i, j]
            )
            u[i, j] += omega * (balanced - u[i, j])


def f(source, target, sweeps, omega=1.5):
    h = 1.0 / (source.shape[0] - 1)
    u = np.zeros_like(source)
    for _ in range(sweeps):
        sweep(u, source, h, omega)
    return np.sum((u - target) ** 2)


def make_args(size, rng):
    n, sweeps = {"small": (20, 8), "large": (128, 40), "huge": (228, 124)}[size]
    return n * (1.0 + rng.normal(size=(n, n))), 0.1 * rng.random((n, n)), sweeps


# Peers
# Along a row the update is a linear recurrence: a scalar scan in JAX, a triangular matrix product
# in the others.


def _row_solver(n, omega=1.5):
    lag = np.arange(n)[None, :] - np.arange(n)[:, None]
    return np.triu((omega / 4) ** (np.abs(lag) + 1.0))


def _known_terms(pad, u, source, omega=1.5):
    p = pad(u)
    return (
        p[2:, 1:-1]
        + p[1:-1, 2:]
        + (4 / omega - 4) * u
        + source[1:-1, 1:-1] / (len(source) - 1) ** 2
    )


def _jax(args):
    jax, jnp = import_jax()
    n = len(args[0]) - 2

    def loss(source, target, _):
        def row(above, known):
            _, new = jax.lax.scan(
                lambda left, b: (0.375 * (left + b),) * 2, 0.0, above + known, unroll=4
            )
            return new, new

        def one_sweep(u, _):
            return jax.lax.scan(
                row, jnp.zeros(n), _known_terms(lambda a: jnp.pad(a, 1), u, source)
            )[1], None

        u, _ = jax.lax.scan(one_sweep, jnp.zeros((n, n)), length=args[2])
        return jnp.sum((jnp.pad(u, 1) - target) ** 2)

    return jitted(jax.grad(loss, WRT), args)


def _eager(stack, pad, solver):
    def loss(source, target, sweeps):
        u = 0.0 * solver
        for _ in range(sweeps):
            rows = [0.0]
            for known in _known_terms(pad, u, source):
                rows.append((rows[-1] + known) @ solver)
            u = stack(rows[1:])
        return ((pad(u) - target) ** 2).sum()

    return loss


def _torch(args):
    import torch

    solver = torch.as_tensor(_row_solver(len(args[0]) - 2))
    return torch_grad(
        WRT, _eager(torch.stack, lambda a: torch.nn.functional.pad(a, (1, 1, 1, 1)), solver)
    )


def _autograd(args):
    import autograd.numpy as anp
    from autograd import grad

    return grad(
        _eager(anp.array, lambda a: anp.pad(a, 1, "constant"), _row_solver(len(args[0]) - 2)), WRT
    )


PEERS = {"jax": _jax, "torch": _torch, "autograd": _autograd}
