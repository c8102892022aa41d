"""Next-character loss of the stacked LSTM with diagonal weights that ADBench and GradBench use:
a loop over time and layers of short element-wise vector operations, with a log-softmax whose
denominator carries an extra 2. It stands for the small recurrent models that sequence modellers
write by hand.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "array"
WRT = (0, 1)


def sigmoid(x):
    return 1.0 / (1.0 + np.exp(-x))


def lstm_cell(weight, bias, hidden, cell, x):
    keep = sigmoid(weight[0] * x + bias[0])
    write = sigmoid(weight[1] * hidden + bias[1])
    show = sigmoid(weight[2] * x + bias[2])
    candidate = np.tanh(weight[3] * hidden + bias[3])
    cell = keep * cell + write * candidate
    return show * np.tanh(cell), cell


def f(main, extra, state, sequence):
    """main is (layers, 2, 4, bits), extra (3, bits), state (layers, 2, bits) and sequence
    (length, bits).
    """
    scale_in, scale_out, bias_out = extra
    hidden, cell = state[:, 0].copy(), state[:, 1].copy()
    total = 0.0
    for t in range(len(sequence) - 1):
        x = scale_in * sequence[t]
        for layer in range(len(main)):
            hidden[layer], cell[layer] = lstm_cell(
                main[layer, 0], main[layer, 1], hidden[layer], cell[layer], x
            )
            x = hidden[layer]
        logits = scale_out * x + bias_out
        total += np.sum(sequence[t + 1] * (logits - np.log(2.0 + np.sum(np.exp(logits)))))
    return -total / sequence[1:].size


def make_args(size, rng):
    layers, length, bits = {"small": (2, 64, 14), "large": (4, 4096, 14), "huge": (4, 40960, 14)}[
        size
    ]
    sequence = rng.integers(2, size=(length, bits)).astype(float)
    return (
        rng.random((layers, 2, 4, bits)),
        rng.random((3, bits)),
        rng.random((layers, 2, bits)),
        sequence,
    )


def load(path):
    """Arguments of f from an ADBench LSTM input file."""
    with open(path) as file:
        v = np.array(file.read().split(), dtype=float)
    layers, length, bits = (int(t) for t in v[:3])
    main, extra, state, sequence = np.split(
        v[3:], np.cumsum([8 * layers * bits, 3 * bits, 2 * layers * bits])
    )
    return (
        main.reshape(layers, 2, 4, bits),
        extra.reshape(3, bits),
        state.reshape(layers, 2, bits),
        sequence.reshape(length, bits),
    )


# Peers (autograd left out: one large call takes over 5 s)


def _objective(xp, sig, scan):
    """Layer by layer, with the gates that do not depend on the recurrence computed for all
    times at once.
    """

    def loss(main, extra, state, sequence):
        x = extra[0] * sequence[:-1]
        for layer in range(len(main)):
            (w0, w1, w2, w3), (b0, b1, b2, b3) = main[layer]

            def step(carry, gates):
                hidden, cell = carry
                cell = gates[0] * cell + sig(w1 * hidden + b1) * xp.tanh(w3 * hidden + b3)
                hidden = gates[1] * xp.tanh(cell)
                return (hidden, cell), hidden

            x = scan(step, tuple(state[layer]), (sig(w0 * x + b0), sig(w2 * x + b2)))
        logits = extra[1] * x + extra[2]
        return -xp.mean(
            sequence[1:] * (logits - xp.log(2 + xp.sum(xp.exp(logits), axis=1, keepdims=True)))
        )

    return loss


def _eager_scan(stack):
    def scan(step, carry, xs):
        out = []
        for x in zip(*xs):
            carry, y = step(carry, x)
            out.append(y)
        return stack(out)

    return scan


def _jax(args):
    jax, jnp = import_jax()
    loss = _objective(jnp, jax.nn.sigmoid, lambda step, carry, xs: jax.lax.scan(step, carry, xs)[1])
    return jitted(jax.grad(loss, WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch, torch.sigmoid, _eager_scan(torch.stack)))


PEERS = {"jax": _jax, "torch": _torch}
