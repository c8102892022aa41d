"""The distance between the wealth by age of a model's households and a survey's. Saving rules under
income risk and a borrowing limit come from backward induction on an endogenous grid, and a cohort
is then pushed forward through them. Economists estimate patience and risk aversion from it.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "in-place"
WRT = (0, 1)


def solve_household(params, income, transition, grid):
    beta, gamma, bequest, r = params
    ages, states = income.shape
    savings = np.zeros((ages, states, len(grid)))
    marginal_value = np.tile(bequest * (1 + grid) ** -gamma, (states, 1))
    for age in range(ages - 1, -1, -1):
        consumption = (beta * transition @ marginal_value) ** (-1 / gamma)
        for s in range(states):
            cash = (1 + r) * grid + income[age, s]
            savings[age, s] = np.interp(cash, consumption[s] + grid, grid)
            marginal_value[s] = (1 + r) * (cash - savings[age, s]) ** -gamma
    return savings


def push_forward(mass, savings, transition, grid):
    """Each household's choice is split between the two grid points around it."""
    moved = np.zeros_like(mass)
    for s in range(len(mass)):
        below = np.clip(np.searchsorted(grid, savings[s]) - 1, 0, len(grid) - 2)
        share = (savings[s] - grid[below]) / (grid[below + 1] - grid[below])
        np.add.at(moved[s], below, (1 - share) * mass[s])
        np.add.at(moved[s], below + 1, share * mass[s])
    return transition.T @ moved


def f(params, earnings, shocks, transition, grid, surveyed):
    savings = solve_household(params, np.outer(earnings, shocks), transition, grid)
    mass = np.zeros(savings.shape[1:])
    mass[:, 0] = 1 / len(shocks)
    wealth = np.empty(len(earnings))
    for age in range(len(earnings)):
        mass = push_forward(mass, savings[age], transition, grid)
        wealth[age] = np.sum(mass * grid)
    return np.mean((wealth - surveyed) ** 2)


def make_args(size, rng):
    ages, states, points = {"small": (10, 3, 20), "large": (60, 7, 250)}[size]
    life, levels = np.linspace(0, 1, ages), np.linspace(-0.8, 0.8, states)
    earnings = np.where(life < 0.7, 1 + 2 * life * (1 - life), 0.6) * rng.uniform(0.97, 1.03, ages)
    transition = np.exp(-0.5 * ((levels - 0.9 * levels[:, None]) * states / 1.2) ** 2)
    transition /= transition.sum(axis=1, keepdims=True)
    params = np.array([0.96, 2.0, 3.0, 0.03]) * rng.uniform(0.98, 1.02, 4)
    grid = ages * np.linspace(0, 1, points) ** 2
    surveyed = 0.1 * ages * np.sin(2.7 * life**1.5) * rng.uniform(0.9, 1.1, ages)
    return params, earnings, np.exp(levels), transition, grid, surveyed


# Peers (torch and autograd left out: neither has an interpolation)


def _jax(args):
    jax, jnp = import_jax()
    states, points = len(args[2]), len(args[4])
    rows = points * np.arange(states)[:, None]

    def search(knots, cash):
        return jnp.searchsorted(knots, cash, method="compare_all" if points < 50 else "scan")

    def loss(params, earnings, shocks, transition, grid, surveyed):
        """The interpolation's brackets and weights are also those of the cohort's split."""
        beta, gamma, bequest, r = params

        def earlier(marginal, wage):
            knots = jnp.exp(-jnp.log(beta * transition @ marginal) / gamma) + grid
            cash = (1 + r) * grid + wage * shocks[:, None]
            below = jnp.clip(jax.vmap(search)(knots, cash) - 1, 0, points - 2)
            low, high = knots.ravel()[rows + below], knots.ravel()[rows + below + 1]
            share = jnp.clip((cash - low) / (high - low), 0.0, 1.0)
            saved = grid[below] + share * jnp.diff(grid)[below]
            return (1 + r) * jnp.exp(-gamma * jnp.log(cash - saved)), (rows + below, share)

        def later(mass, rule):
            at, share = rule
            up = share * mass
            moved = jnp.zeros(mass.size).at[at].add(mass - up).at[at + 1].add(up)
            mass = transition.T @ moved.reshape(mass.shape)
            return mass, mass.sum(0) @ grid

        last = jnp.tile(bequest * (1 + grid) ** -gamma, (states, 1))
        _, rules = jax.lax.scan(earlier, last, earnings, reverse=True)
        _, wealth = jax.lax.scan(later, jnp.zeros_like(last).at[:, 0].set(1 / states), rules)
        return jnp.mean((wealth - surveyed) ** 2)

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
