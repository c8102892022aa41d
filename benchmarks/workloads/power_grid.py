"""Overload index of a transmission grid under DC power flow, over a day's injections and, at the
peak hour, after the loss of each line in turn, through transfer and outage distribution factors.
Grid planners use its gradient to place series compensation and to redispatch generators.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "blas"
WRT = (0, 1)

PEAK_HOUR, EMERGENCY_RATING = 18, 1.2


def transfer_factors(reactance, from_bus, to_bus, buses):
    """Flow on each line per unit injected at each bus and withdrawn at the slack, bus 0."""
    lines = np.arange(len(reactance))
    incidence = np.zeros((len(lines), buses))
    incidence[lines, from_bus] = 1.0
    incidence[lines, to_bus] = -1.0
    b_branch = incidence / reactance[:, None]
    b_bus = incidence.T @ b_branch
    ptdf = np.zeros((len(lines), buses))
    ptdf[:, 1:] = np.linalg.solve(b_bus[1:, 1:], b_branch[:, 1:].T).T
    return ptdf, incidence


def f(reactance, injections, from_bus, to_bus, rating):
    ptdf, incidence = transfer_factors(reactance, from_bus, to_bus, len(injections))
    flows = ptdf @ injections
    transfer = ptdf @ incidence.T
    lodf = transfer / (1 - np.diag(transfer))
    np.fill_diagonal(lodf, -1.0)
    peak = flows[:, PEAK_HOUR]
    after_outage = peak[:, None] + lodf * peak
    intact = np.sum((flows / rating[:, None]) ** 4, axis=0)
    outage = np.sum((after_outage / (EMERGENCY_RATING * rating[:, None])) ** 4, axis=0)
    return intact.mean() + outage.mean()


def make_args(size, rng):
    """A ring with chords, so that no single outage makes an island."""
    buses, chords = {"small": (24, 14), "large": (300, 150)}[size]
    ring, starts = np.arange(buses), rng.choice(buses, chords, replace=False)
    from_bus = np.r_[ring, starts]
    to_bus = np.r_[ring + 1, starts + rng.integers(2, buses // 4, chords)] % buses
    reactance = rng.uniform(0.04, 0.2, len(from_bus))
    profile = 0.8 + 0.2 * np.cos(2 * np.pi * (np.arange(24) - PEAK_HOUR) / 24)
    demand = rng.uniform(0.2, 1.0, (buses, 1)) * profile * rng.uniform(0.9, 1.1, (buses, 24))
    share = (ring % 4 == 0)[:, None] * rng.uniform(0.5, 1.5, (buses, 24))
    injections = share / share.sum(axis=0) * demand.sum(axis=0) - demand
    flows = transfer_factors(reactance, from_bus, to_bus, buses)[0] @ injections
    return reactance, injections, from_bus, to_bus, 1.0 + 1.3 * np.abs(flows).max(axis=1)


# Peers


def _index(xp, impedance, reactance, injections, from_bus, to_bus, rating, eye):
    """Products with the incidence matrix are differences of gathered rows."""
    spread = impedance[from_bus] - impedance[to_bus]
    flows = spread @ injections / reactance[:, None]
    coupling = spread.T[from_bus] - spread.T[to_bus]
    peak = flows[:, PEAK_HOUR]
    rerouted = peak / (1 - xp.diag(coupling) / reactance)
    after = (peak / rating)[:, None] + coupling * xp.outer(1 / (reactance * rating), rerouted)
    outage = xp.sum(xp.square(xp.square(xp.where(eye, 0.0, after))))
    intact = xp.sum(xp.square(xp.square(flows / rating[:, None])))
    return intact / injections.shape[1] + outage / (len(rating) * EMERGENCY_RATING**4)


def _jax(args):
    jax, jnp = import_jax()

    def gradient(reactance, injections, from_bus, to_bus, rating):
        """One Cholesky inverse, and its derivative by hand at only the entries that lines fill."""
        n, b = len(injections), 1 / reactance
        half = jnp.zeros((n, n)).at[from_bus, to_bus].add(-b)
        b_bus = half + half.T - jnp.diag(half.sum(0) + half.sum(1))
        lower = jnp.linalg.cholesky(b_bus[1:, 1:])
        root = jax.scipy.linalg.solve_triangular(lower, jnp.eye(n - 1), lower=True)
        z = jnp.pad(root.T @ root, ((1, 0), (1, 0)))
        eye = jnp.eye(len(b), dtype=bool)
        dz, dx, dp = jax.grad(_index, (1, 2, 3))(
            jnp, z, reactance, injections, from_bus, to_bus, rating, eye
        )
        left = z @ dz
        through = jnp.sum((left[from_bus] - left[to_bus]) * (z[from_bus] - z[to_bus]), axis=1)
        return dx + b * b * through, dp

    return jitted(gradient, args)


def _torch(args):
    import torch

    def gradient(*given):
        reactance, injections, from_bus, to_bus, rating = map(torch.from_numpy, given)
        n, b = len(injections), 1 / reactance
        half = b.new_zeros(n, n).index_put_((from_bus, to_bus), -b, accumulate=True)
        b_bus = half + half.T - torch.diag(half.sum(0) + half.sum(1))
        z = b.new_zeros(n, n)
        z[1:, 1:] = torch.cholesky_inverse(torch.linalg.cholesky(b_bus[1:, 1:]))
        eye = torch.eye(len(b), dtype=torch.bool)
        inputs = [part.detach().requires_grad_() for part in (z, reactance, injections)]
        dz, dx, dp = torch.autograd.grad(
            _index(torch, *inputs, from_bus, to_bus, rating, eye), inputs
        )
        left = z @ dz
        through = ((left[from_bus] - left[to_bus]) * (z[from_bus] - z[to_bus])).sum(1)
        return dx + b * b * through, dp

    return gradient


PEERS = {"jax": _jax, "torch": _torch}
