"""The log loss with which a memory model predicts recall over a learner's log of flashcard reviews.
Each card has a stability and a difficulty, which every review updates according to its grade.
Spaced-repetition schedulers fit the weights to each learner by gradient descent.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "scalar-loop"
WRT = (0,)
AGAIN, HARD, GOOD, EASY = 1, 2, 3, 4


def retrievability(days, stability):
    return (1 + 19 / 81 * days / stability) ** -0.5


def next_difficulty(w, difficulty, grade):
    moved = difficulty - w[6] * (grade - GOOD)
    return min(max(w[7] * w[4] + (1 - w[7]) * moved, 1.0), 10.0)


def next_stability(w, stability, difficulty, recall, grade):
    if grade == AGAIN:
        relearnt = w[11] * difficulty ** -w[12] * ((stability + 1) ** w[13] - 1)
        return max(min(relearnt * math.exp(w[14] * (1 - recall)), stability), 0.1)
    gain = math.exp(w[8]) * (11 - difficulty) * stability ** -w[9]
    gain *= math.expm1(w[10] * (1 - recall))
    if grade == HARD:
        gain *= w[15]
    elif grade == EASY:
        gain *= w[16]
    return stability * (1 + gain)


def f(w, cards, days, grades):
    memory, loss, scored = {}, 0.0, 0
    for card, day, grade in zip(cards, days, grades):
        if card not in memory:
            memory[card] = (w[grade - 1], w[4] - w[5] * (grade - GOOD), day)
            continue
        stability, difficulty, last_seen = memory[card]
        recall = retrievability(day - last_seen, stability)
        loss -= math.log(1 - recall if grade == AGAIN else recall)
        scored += 1
        stability = next_stability(w, stability, difficulty, recall, grade)
        memory[card] = (stability, next_difficulty(w, difficulty, grade), day)
    return loss / scored


def make_args(size, rng):
    deck = {"small": 30, "large": 8000}[size]
    reviews = rng.integers(3, 14, deck)
    gaps = [np.ceil(1.5 ** np.arange(n) * rng.uniform(0.5, 2.0, n)) for n in reviews]
    days = np.concatenate([rng.integers(365) + np.cumsum(gap) for gap in gaps])
    order = np.argsort(days, kind="stable")
    grades = rng.choice([AGAIN, HARD, GOOD, EASY], len(days), p=[0.13, 0.12, 0.63, 0.12])
    w = [0.5, 1.3, 3.5, 12.0, 5.2, 1.2, 0.9, 0.04, 1.6, 0.14, 1.0, 2.1, 0.08, 0.3, 1.5, 0.25, 2.8]
    cards = np.repeat(np.arange(deck), reviews)[order]
    return np.array(w) * rng.uniform(0.9, 1.1, 17), cards, days[order], grades


# Peers (torch and autograd left out, as for the other scalar loops)


def _by_card(cards, days, grades):
    """The log as tables with a column for each card, padded with a grade of zero."""
    order, counts = np.argsort(cards, kind="stable"), np.bincount(cards)
    turn = np.arange(len(cards)) - np.repeat(np.cumsum(counts) - counts, counts)
    when, marks = np.zeros((2, counts.max(), len(counts)))
    when[turn, cards[order]], marks[turn, cards[order]] = days[order], grades[order]
    return marks[0].astype(int), np.maximum(np.diff(when, axis=0), 1.0), marks[1:]


def _jax(args):
    jax, jnp = import_jax()
    first, gaps, marks = _by_card(*args[1:])

    def loss(w, *_):
        """All cards advance together, and one exponential serves for a lapse or a success."""

        def review(state, seen):
            (s, d), (gap, grade) = state, seen
            recall, lapse = jax.lax.rsqrt(1 + 19 / 81 * gap / s), grade == AGAIN
            power = jnp.exp(jnp.where(lapse, w[13], -w[9]) * jnp.log(s + lapse))
            spacing = jnp.exp(jnp.where(lapse, w[14], w[10]) * (1 - recall))
            relearnt = w[11] * jnp.exp(-w[12] * jnp.log(d)) * (power - 1) * spacing
            bonus = jnp.where(grade == HARD, w[15], jnp.where(grade == EASY, w[16], 1.0))
            grown = s * (1 + jnp.exp(w[8]) * (11 - d) * power * (spacing - 1) * bonus)
            s = jnp.where(lapse, jnp.maximum(jnp.minimum(relearnt, s), 0.1), grown)
            d = jnp.clip(w[7] * w[4] + (1 - w[7]) * (d - w[6] * (grade - GOOD)), 1.0, 10.0)
            return (s, d), jnp.where(grade > 0, jnp.where(lapse, 1 - recall, recall), 1.0)

        start = w[first - 1], w[4] - w[5] * (first - GOOD)
        _, chance = jax.lax.scan(jax.checkpoint(review, prevent_cse=False), start, (gaps, marks))
        return -jnp.log(chance).sum() / np.count_nonzero(marks)

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
