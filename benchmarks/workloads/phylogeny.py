"""The negative log-likelihood of a DNA alignment on a tree, by Felsenstein's pruning under the HKY
substitution model with four rate classes. Evolutionary biologists follow its gradient to fit or
sample branch lengths, the transition bias and the spread of rates among sites.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "array"
WRT = (0, 1, 2)
STRICT = False  # its dict holds arrays of two ranks
PURINE = np.array([True, False, True, False])  # A, C, G, T
SAME_KIND = np.equal.outer(PURINE, PURINE).astype(float)
QUANTILES = (np.arange(4) + 0.5) / 4


def site_rates(shape):
    """The medians of four equally likely classes of a Weibull distribution, with a mean of one."""
    rates = (-np.log1p(-QUANTILES)) ** (1 / shape)
    return rates / rates.mean()


def transition_matrix(t, kappa, freqs):
    kind = SAME_KIND @ freqs
    beta = 1 / (freqs @ (1 - kind + kappa * (kind - freqs)))
    within = SAME_KIND * freqs / kind
    slow = np.exp(-beta * t)[:, None, None]
    fast = np.exp(-beta * np.outer(t, 1 + kind * (kappa - 1)))[:, None, :]
    return freqs + (within - freqs) * slow + (np.eye(4) - within) * fast


def f(lengths, kappa, shape, freqs, children, alignment, weights):
    taxa, patterns = alignment.shape
    rates = site_rates(shape)
    partials = {tip: np.eye(4)[alignment[tip]] for tip in range(taxa)}
    log_scale = np.zeros(patterns)
    for node, pair in enumerate(children, start=taxa):
        partial = 1.0
        for child in pair:
            p = transition_matrix(rates * lengths[child], kappa, freqs)
            partial = partial * np.einsum("...ij,...sj->...si", p, partials.pop(child))
        largest = partial.max(axis=(0, 2))
        partials[node] = partial / largest[:, None]
        log_scale += np.log(largest)
    likelihood = np.mean(partials[2 * taxa - 2] @ freqs, axis=0)
    return -np.dot(weights, np.log(likelihood) + log_scale)


def make_args(size, rng):
    taxa, patterns = {"small": (6, 40), "large": (48, 1500)}[size]
    roots, children = list(range(taxa)), []
    for node in range(taxa, 2 * taxa - 1):
        children.append([roots.pop(rng.integers(len(roots))) for _ in range(2)])
        roots.append(node)
    bases = np.tile(rng.integers(4, size=patterns), (2 * taxa - 1, 1))
    for node in reversed(range(taxa, 2 * taxa - 1)):
        for child in children[node - taxa]:
            mutated = rng.random(patterns) < 0.12
            bases[child] = np.where(mutated, rng.integers(4, size=patterns), bases[node])
    lengths, freqs = rng.uniform(0.02, 0.2, 2 * taxa - 2), rng.dirichlet(np.full(4, 30.0))
    model = lengths, rng.uniform(2, 5), rng.uniform(0.6, 1.2), freqs
    return *model, np.array(children), bases[:taxa], 1.0 + rng.poisson(1.5, patterns)


# Peers (a tree of this size needs no rescaling in double precision)


def _objective(xp, const, times, args):
    """Every branch's matrices are made at once, and sites are the last axis of the partials."""
    tips = [const(np.eye(4)[:, row][None]) for row in args[5]]
    same, unit, base = const(SAME_KIND), const(np.eye(4)), const(-np.log1p(-QUANTILES))

    def loss(lengths, kappa, shape, freqs, _, __, weights):
        rates, kind = base ** (1 / shape), same @ freqs
        t = lengths[:, None, None, None] * (rates / rates.mean())[:, None, None]
        t, within = t / (freqs @ (1 - kind + kappa * (kind - freqs))), same * freqs / kind
        p = freqs + (within - freqs) * xp.exp(-t)
        p = list(p + (unit - within) * xp.exp(-t * (1 + kind * (kappa - 1))))
        partials = list(tips)
        for a, b in args[4].tolist():
            partials.append(times(p[a], partials[a]) * times(p[b], partials[b]))
        return -weights @ xp.log((freqs @ partials[-1]).mean(0))

    return loss


def _jax(args):
    jax, jnp = import_jax()

    def times(p, partial):
        """A sum of products fuses with its neighbours, which is faster for a short alignment."""
        if partial.shape[-1] < 100:
            return (p[..., None] * partial[:, None]).sum(2)
        return p @ (partial[0] if len(partial) == 1 else partial)

    return jitted(jax.grad(_objective(jnp, jnp.asarray, times, args), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch, torch.as_tensor, torch.matmul, args))


PEERS = {"jax": _jax, "torch": _torch}
