"""Comoving distance to a redshift in a flat universe, in Hubble units, by recursive adaptive
Simpson quadrature; how deep the recursion goes depends on the example. Cosmologists evaluate it for
every object of a survey and every trial matter density.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "batched"
IN_AXES = (0, 0)


def inverse_hubble(z, omega_m):
    return 1.0 / math.sqrt(omega_m * (1.0 + z) ** 3 + 1.0 - omega_m)


def refine(a, b, fa, fm, fb, omega_m, tol):
    mid = 0.5 * (a + b)
    fl = inverse_hubble(0.5 * (a + mid), omega_m)
    fr = inverse_hubble(0.5 * (mid + b), omega_m)
    coarse = (b - a) / 6.0 * (fa + 4.0 * fm + fb)
    fine = (b - a) / 12.0 * (fa + 4.0 * fl + 2.0 * fm + 4.0 * fr + fb)
    if abs(fine - coarse) <= 15.0 * tol:
        return fine + (fine - coarse) / 15.0
    return refine(a, mid, fa, fl, fm, omega_m, tol / 2) + refine(
        mid, b, fm, fr, fb, omega_m, tol / 2
    )


def f(z, omega_m, tol=1e-7):
    fa, fm, fb = (
        inverse_hubble(0.0, omega_m),
        inverse_hubble(0.5 * z, omega_m),
        inverse_hubble(z, omega_m),
    )
    return refine(0.0, z, fa, fm, fb, omega_m, tol)


def make_args(size, rng):
    n = {"small": 32, "large": 20000}[size]
    return 10.0 ** rng.uniform(-1.0, 1.0, n), rng.uniform(0.2, 0.4, n)


# Peers


def _panel(xp, a, width, omega_m):
    """The extrapolated integral over one panel, and the difference between its two estimates."""
    nodes = [1 + a + k / 4 * width for k in range(5)]
    fa, fl, fm, fr, fb = (1 / xp.sqrt(omega_m * s * s * s + 1 - omega_m) for s in nodes)
    fine = width / 12 * (fa + 4 * fl + 2 * fm + 4 * fr + fb)
    gap = fine - width / 6 * (fa + 4 * fm + fb)
    return fine + gap / 15, xp.abs(gap)


def _jax(args):
    """JAX cannot trace recursion, so this walks the same tree by a panel's index and width."""
    jax, jnp = import_jax()

    def one(z, omega_m):
        def visit(s):
            index, share, total = s
            value, gap = _panel(jnp, index * share * z, share * z, omega_m)
            ok, climb = gap <= 15e-7 * share, (index + 1) & -(index + 1)
            return (
                jnp.where(ok, (index + 1) >> jax.lax.population_count(climb - 1), 2 * index),
                jnp.where(ok, share * climb, share / 2),
                total + jnp.where(ok, value, 0.0),
            )

        return jax.lax.while_loop(lambda s: s[0] * s[1] < 1, visit, (0, 1.0, 0.0))[2]

    # vmap over chunks of 128 beats one big vmap, where every example waits for the slowest.
    return jitted(lambda *a: jax.lax.map(lambda row: one(*row), a, batch_size=128), args)


def _numpy(args):
    """Breadth first: all open panels of all examples at one depth together."""

    def run(z, omega_m):
        total, owner, a, width, tol = (
            np.zeros(len(z)),
            np.arange(len(z)),
            np.zeros(len(z)),
            z,
            15e-7,
        )
        while owner.size:
            value, gap = _panel(np, a, width, omega_m[owner])
            split = gap > tol
            total += np.bincount(owner, np.where(split, 0.0, value), len(z))
            owner, a, width, tol = owner[split], a[split], width[split] / 2, tol / 2
            owner, a, width = (
                np.concatenate(p) for p in ((owner, owner), (a, a + width), (width, width))
            )
        return total

    return run


PEERS = {"jax": _jax, "numpy": _numpy}
