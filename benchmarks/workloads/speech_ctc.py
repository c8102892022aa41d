"""Connectionist temporal classification loss of a padded batch of utterances: the forward
recursion, in logs, over every alignment of a transcript to the audio frames. Speech recognition
engineers train acoustic models on its gradient with respect to the logits.
"""

import numpy as np
from scipy.special import log_softmax

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "in-place"
WRT = (0,)

BLANK, LOG_ZERO = 0, -1e30


def log_likelihood(log_probs, transcript):
    states = np.full(2 * len(transcript) + 1, BLANK)
    states[1::2] = transcript
    can_skip = states[2:] != states[:-2]  # a blank may be skipped between different letters
    alpha = np.full((len(log_probs), len(states)), LOG_ZERO)
    alpha[0, :2] = log_probs[0, states[:2]]
    for t in range(1, len(log_probs)):
        previous = alpha[t - 1]
        alpha[t, 0] = previous[0]
        alpha[t, 1:] = np.logaddexp(previous[1:], previous[:-1])
        alpha[t, 2:] = np.logaddexp(alpha[t, 2:], np.where(can_skip, previous[:-2], LOG_ZERO))
        alpha[t] += log_probs[t, states]
    return np.logaddexp(alpha[-1, -1], alpha[-1, -2])


def f(logits, transcripts, frame_counts, letter_counts):
    log_probs = log_softmax(logits, axis=-1)
    loss = 0.0
    for b in range(len(logits)):
        frames, letters = frame_counts[b], letter_counts[b]
        loss -= log_likelihood(log_probs[b, :frames], transcripts[b, :letters]) / letters
    return loss / len(logits)


def make_args(size, rng):
    batch, frames, letters, alphabet = {"small": (2, 36, 8, 29), "large": (8, 300, 60, 29)}[size]
    transcripts = rng.integers(1, alphabet, (batch, letters))
    frame_counts = rng.integers(3 * frames // 4, frames + 1, batch)
    letter_counts = rng.integers(3 * letters // 4, letters + 1, batch)
    frame_counts[0], letter_counts[0] = frames, letters
    logits = rng.normal(size=(batch, frames, alphabet))
    logits[..., BLANK] += 2.0
    for b in range(batch):
        spikes = np.linspace(1, frame_counts[b] - 2, letter_counts[b]).astype(int)
        logits[b, spikes, transcripts[b, : letter_counts[b]]] += 3.0
    return logits, transcripts, frame_counts, letter_counts


# Peers


def _jax(args):
    jax, jnp = import_jax()

    def gradient(logits, transcripts, frame_counts, letter_counts):
        """Forward-backward on rescaled probabilities, the whole batch at once. The gradient is
        the softmax less the posterior of each letter."""
        batch, frames, alphabet = logits.shape
        states = jnp.zeros((batch, 2 * transcripts.shape[1] + 1), int).at[:, 1::2].set(transcripts)
        skip = (states[:, 2:] != states[:, :-2]).astype(float)
        index, last = jnp.arange(states.shape[1]), 2 * letter_counts[:, None]
        hot = jax.nn.one_hot(states, alphabet) * (index <= last)[..., None]
        probs = jax.nn.softmax(logits)
        emit = jnp.einsum("btv,bsv->tbs", probs, hot)
        final = ((index == last) | (index == last - 1)).astype(float)
        left = frame_counts - 1 - jnp.arange(frames)[:, None]

        def shift(x, before, after):
            return jnp.pad(x, ((0, 0), (before, after)))

        def forward(reach, e):
            a = reach * e
            a *= 1 / a.sum(1, keepdims=True)
            return a + shift(a[:, :-1], 1, 0) + shift(a[:, :-2] * skip, 2, 0), a

        def backward(beta, row):
            beta = jnp.where(row[1][:, None] <= 0, final, beta)
            b = beta * row[0]
            b *= 1 / b.sum(1, keepdims=True)
            return b + shift(b[:, 1:], 0, 1) + shift(b[:, 2:] * skip, 0, 2), beta

        _, alpha = jax.lax.scan(forward, jnp.zeros_like(final).at[:, :2].set(1.0), emit)
        _, beta = jax.lax.scan(backward, final, (emit, left), reverse=True)
        posterior = jnp.einsum("tbs,bsv->btv", alpha * beta, hot)
        slope = probs - posterior / posterior.sum(2, keepdims=True)
        slope /= batch * letter_counts[:, None, None]
        return (jnp.where(left.T[..., None] >= 0, slope, 0.0),)

    return jitted(gradient, args)


def _torch(args):
    import torch

    def loss(logits, transcripts, frame_counts, letter_counts):
        log_probs = logits.log_softmax(-1).transpose(0, 1)
        return torch.nn.functional.ctc_loss(log_probs, transcripts, frame_counts, letter_counts)

    return torch_grad(WRT, loss)


PEERS = {"jax": _jax, "torch": _torch}
