"""Net cost of a fed-batch fermentation with substrate inhibition, integrated by Heun's method.
Process engineers differentiate it with respect to the feed rate in every interval and to the
kinetic constants.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "scalar-loop"
WRT = (0, 1)
FEED_STRENGTH, SUBSTEPS = 100.0, 5


def rates(cells, sugar, product, volume, feed, kinetics):
    fastest, saturation, inhibition, cell_yield, productivity, decay = kinetics
    growth = fastest * sugar / (saturation + sugar + sugar**2 / inhibition)
    making = productivity * sugar / (0.1 + sugar)
    dilution = feed / volume
    return (
        (growth - dilution) * cells,
        dilution * (FEED_STRENGTH - sugar) - (growth / cell_yield + making / 1.2) * cells,
        making * cells - (decay + dilution) * product,
        feed,
    )


def f(feeds, kinetics, hours=40.0):
    state = np.array([1.5, 5.0, 0.0, 7.0])
    h = hours / (len(feeds) * SUBSTEPS)
    cost = 0.0
    for feed in feeds:
        for _ in range(SUBSTEPS):
            first = np.array(rates(*state, feed, kinetics))
            second = np.array(rates(*(state + h * first), feed, kinetics))
            state = state + 0.5 * h * (first + second)
        cost += h * SUBSTEPS * (0.5 * feed + 0.01 * max(state[1] - 8.0, 0.0) ** 2)
    return cost - state[2] * state[3]


def make_args(size, rng):
    n = {"small": 80, "large": 20000}[size]
    kinetics = np.array([0.11, 0.6, 40.0, 0.47, 0.006, 0.01]) * rng.uniform(0.9, 1.1, 6)
    return np.linspace(0.04, 0.3, n) * rng.uniform(0.9, 1.1, n), kinetics


# Peers (torch and autograd left out: one large call takes over 5 s)


def _jax(args):
    jax, jnp = import_jax()
    h = 40.0 / (len(args[0]) * SUBSTEPS)

    def loss(feeds, kinetics):
        constants = tuple(kinetics)

        def step(state, feed):
            first = rates(*state, feed, constants)
            second = rates(*(y + h * k for y, k in zip(state, first)), feed, constants)
            state = tuple(y + 0.5 * h * (a + b) for y, a, b in zip(state, first, second))
            return state, state[1]

        step = jax.checkpoint(step, prevent_cse=False)
        state, sugar = jax.lax.scan(step, (1.5, 5.0, 0.0, 7.0), jnp.repeat(feeds, SUBSTEPS))
        excess = jnp.maximum(sugar[SUBSTEPS - 1 :: SUBSTEPS] - 8.0, 0.0)
        return h * SUBSTEPS * jnp.sum(0.5 * feeds + 0.01 * excess**2) - state[2] * state[3]

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
