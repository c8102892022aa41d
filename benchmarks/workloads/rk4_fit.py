"""Least-squares misfit between a Lotka-Volterra predator-prey model, integrated by classical
fourth-order Runge-Kutta, and a series of population counts, as a function of the four rates and
the initial state. Ecologists, pharmacologists and chemical engineers calibrate ODE models this
way.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "scalar-loop"
WRT = (0, 1)


def lotka_volterra(y, rates):
    prey, predators = y
    birth, predation, conversion, death = rates
    return np.array(
        [prey * (birth - predation * predators), predators * (conversion * prey - death)]
    )


def rk4_step(rhs, y, h, rates):
    k1 = rhs(y, rates)
    k2 = rhs(y + 0.5 * h * k1, rates)
    k3 = rhs(y + 0.5 * h * k2, rates)
    k4 = rhs(y + h * k3, rates)
    return y + h / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4)


def f(rates, y0, counts, interval, substeps=4):
    y = y0
    misfit = 0.0
    for observed in counts:
        for _ in range(substeps):
            y = rk4_step(lotka_volterra, y, interval / substeps, rates)
        misfit += np.sum((y - observed) ** 2)
    return misfit / len(counts)


def make_args(size, rng):
    n = {"small": 100, "large": 30000, "huge": 300000}[size]
    t = np.linspace(0.0, 20.0, n + 1)[1:]
    counts = np.stack([3 + 2 * np.sin(2 * t), 1.5 - np.cos(2 * t)], axis=1) + 0.1 * rng.normal(
        size=(n, 2)
    )
    return (
        np.array([1.5, 1.0, 1.0, 3.0]) * rng.uniform(0.9, 1.1, 4),
        rng.uniform(1.0, 2.0, 2),
        counts,
        20.0 / n,
    )


# Peers (torch and autograd left out: one large call takes over 5 s)


def _stepper(rates, h):
    """One Runge-Kutta step on a pair of scalars."""
    birth, predation, conversion, death = rates

    def rhs(u, v):
        return u * (birth - predation * v), v * (conversion * u - death)

    def step(u, v):
        a = rhs(u, v)
        b = rhs(u + 0.5 * h * a[0], v + 0.5 * h * a[1])
        c = rhs(u + 0.5 * h * b[0], v + 0.5 * h * b[1])
        d = rhs(u + h * c[0], v + h * c[1])
        return u + h / 6 * (a[0] + 2 * (b[0] + c[0]) + d[0]), v + h / 6 * (
            a[1] + 2 * (b[1] + c[1]) + d[1]
        )

    return step


def _jax(args):
    jax, jnp = import_jax()

    def loss(rates, y0, counts, _):
        advance = _stepper(rates, args[3] / 4)

        def step(y, _):
            y = advance(*y)
            return y, y

        _, (u, v) = jax.lax.scan(
            jax.checkpoint(step, prevent_cse=False), (y0[0], y0[1]), length=4 * len(counts)
        )
        return jnp.mean((u[3::4] - counts[:, 0]) ** 2 + (v[3::4] - counts[:, 1]) ** 2)

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
