"""The ensemble free energy of an RNA, from McCaskill's partition function over hairpins, stacks,
short internal loops and multiloops, with a pseudo-energy for each paired base from chemical
probing. Its gradient gives pairing probabilities, and RNA biologists train energy tables with it.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "in-place"
WRT = (0, 1, 2)
KT, MIN_HAIRPIN, MAX_LOOP = 0.616, 3, 4
# Rows and columns are A, C, G, U. The kinds of pair are AU, CG, GC, UA, GU and UG.
PAIR = np.array([[-1, -1, -1, 0], [-1, -1, 1, -1], [-1, 2, -1, 4], [3, -1, 5, -1]])


def boltzmann(energy):
    return math.exp(-energy / KT)


def f(stacking, loops, probing, sequence):
    hairpin, internal, per_base, closing, branch = loops
    n = len(sequence)
    # Spans from i to j that are closed by a pair, or hold one branch from i, or one or more.
    qb, qm1, qm = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    for span in range(MIN_HAIRPIN + 1, n):
        for i in range(n - span):
            j = i + span
            outer = PAIR[sequence[i], sequence[j]]
            if outer >= 0:
                total = boltzmann(hairpin + 1.75 * KT * math.log((span - 1) / 3))
                for left in range(MAX_LOOP + 1):
                    for right in range(MAX_LOOP + 1 - left):
                        p, q = i + 1 + left, j - 1 - right
                        if q - p <= MIN_HAIRPIN or PAIR[sequence[p], sequence[q]] < 0:
                            continue
                        if left == right == 0:
                            energy = stacking[outer, PAIR[sequence[p], sequence[q]]]
                        else:
                            energy = internal + per_base * (left + right)
                        total += qb[p, q] * boltzmann(energy)
                multi = np.dot(qm[i + 1, i + 1 : j - 1], qm1[i + 2 : j, j - 1])
                total += boltzmann(closing) * multi
                qb[i, j] = total * boltzmann(probing[i] + probing[j])
            qm1[i, j] = qm1[i, j - 1] + qb[i, j] * boltzmann(branch)
            qm[i, j] = qm1[i, j] + np.dot(1 + qm[i, i:j], qm1[i + 1 : j + 1, j])

    z = np.ones(n + 1)
    for j in range(n):
        z[j + 1] = z[j]
        for i in range(j - MIN_HAIRPIN):
            z[j + 1] += z[i] * qb[i, j]
    return -KT * math.log(z[n])


def make_args(size, rng):
    n = {"small": 22, "large": 220}[size]
    strength = np.array([0.55, 1.5, 1.5, 0.55, 0.3, 0.3])
    stacking = -np.add.outer(strength, strength) + 0.1 * rng.normal(size=(6, 6))
    loops = np.array([5.0, 2.0, 0.3, 3.8, 0.4]) * rng.uniform(0.9, 1.1, 5)
    return stacking, loops, 0.3 * rng.normal(size=n), rng.integers(4, size=n)


# Peers (torch and autograd left out: they cannot write the tables in place cheaply)


def _jax(args):
    jax, jnp = import_jax()
    n = len(args[3])
    span = np.arange(n) - np.arange(n)[:, None]
    gap = np.add.outer(np.arange(MAX_LOOP + 1), np.arange(MAX_LOOP + 1))

    def weights(stacking, loops, probing, sequence):
        hairpin, internal, per_base, closing, branch = jnp.exp(-loops / KT)
        kind, each = jnp.asarray(PAIR)[sequence[:, None], sequence], jnp.exp(-probing / KT)
        paired = jnp.where((kind >= 0) & (span > MIN_HAIRPIN), each[:, None] * each, 0.0)
        stacks = jnp.exp(-stacking / KT)[kind, jnp.roll(kind, (-1, 1), (0, 1))]
        ends = hairpin * (np.maximum(span - 1, 1) / 3) ** -1.75
        bulges = internal * per_base**gap * ((gap > 0) & (gap <= MAX_LOOP))
        return (bulges, closing, branch), (paired, stacks, ends)

    def row(shared, own, state, after):
        (bulges, closing, branch), (pair, stack, end), (recent, one, two) = shared, own, state
        inner = sum(jnp.pad(r[: n - k], (k, 0)) for k, r in enumerate(bulges @ recent))
        qb = pair * (end + stack * jnp.roll(recent[0], 1) + jnp.roll(inner + closing * two, 1))
        more = branch * (qb @ after)
        one += more + branch * (qb @ (1.0 * (span >= 0)))
        return jnp.concatenate([qb[None], recent[:-1]]), one, two + more

    def energy(qb):
        system = jnp.eye(n + 1) - jnp.pad(qb + jnp.eye(n), ((0, 1), (1, 0)))
        return -KT * jnp.log(jax.scipy.linalg.solve_triangular(system, jnp.eye(n + 1)[n])[0])

    def gradient(*given):
        """An inside and an outside pass by rows. Reverse mode would copy a table for each row."""
        (shared, own), back = jax.vjp(lambda *energies: weights(*energies, given[3]), *given[:3])

        def inside(carry, here):
            (state, after), (i, own) = carry, here
            after = after.at[i].set(state[1])
            new = row(shared, own, state, after)
            return (new, after), (state, new[0][0])

        def outside(carry, here):
            ((recent, one, two), seen), (i, own, state, direct, column) = carry, here
            seen = seen.at[i].set(one + two)
            _, pull = jax.vjp(lambda *a: row(*a, after), shared, own, state)
            *found, (recent, one, two) = pull((recent.at[0].add(direct), one, two))
            return ((recent, one + shared[2] * (column @ seen), two), seen), found

        start = (jnp.zeros((MAX_LOOP + 1, n)), jnp.zeros(n), jnp.zeros(n)), jnp.zeros((n, n))
        (_, after), (states, qb) = jax.lax.scan(inside, start, (jnp.arange(n), own), reverse=True)
        rows = jnp.arange(n), own, states, jax.grad(energy)(qb), qb.T
        _, (d_shared, d_own) = jax.lax.scan(outside, start, rows)
        return back((tuple(d.sum(0) for d in d_shared), d_own))

    return jitted(gradient, args)


PEERS = {"jax": _jax}
