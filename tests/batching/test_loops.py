"""Loops of the user's own whose iterations are independent run as batches do, and no others."""

import os
import signal
import threading

import numpy as np
import pytest

import ast_xform as ax


def escape_times(xs, ys):
    image = np.zeros((len(xs), len(ys)), np.int64)
    for i in range(len(xs)):
        for j in range(len(ys)):
            z, c, n = 0j, complex(xs[i], ys[j]), 0
            while n < 30 and z.real**2 + z.imag**2 < 4:
                z, n = z * z + c, n + 1
            image[i, j] = n
    return image


def halved(x):
    while abs(x) > 0.01:
        x = x / 2
    return x


def in_place(xs, ys):
    for i in range(len(xs)):
        xs[i] = halved(xs[i]) + ys[i // 2]
    return xs + 0


def chained(xs, ys):
    for i in range(1, len(xs)):
        xs[i] = halved(xs[i - 1] + ys[i // 2])
    return xs + 0


def through_a_view(xs, ys):
    backward = xs[::-1]
    for i in range(len(xs)):
        xs[i] = halved(backward[i] + 1)
    return xs + 0


def crossing(xs, ys):
    table = np.outer(xs, xs)
    for i in range(len(xs)):
        table[i, 3] = halved(table[5, i] + 1)
    return table


@pytest.mark.parametrize(
    ("fn", "is_a_batch"),
    [
        (escape_times, True),
        (in_place, True),
        (chained, False),
        (through_a_view, False),
        (crossing, False),
    ],
)
def test_only_independent_loops_are_batches(fn, is_a_batch):
    xs, ys, jitted = np.linspace(-2, 1, 301), np.linspace(-1, 1, 200), ax.jit(fn, strict=True)
    np.testing.assert_array_equal(jitted(xs.copy(), ys), fn(xs.copy(), ys))
    assert ("store_packed" in ax.source(jitted, xs, ys)) == is_a_batch


def countdown(n):
    while n != 0:
        n = n - 1 if n > 0 else n
    return n


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
@pytest.mark.parametrize("stuck", [0, -1])
def test_a_signal_stops_a_member_on_any_thread(stuck):
    batch, jitted = np.full(200_000, 50), ax.jit(ax.vmap(countdown), strict=True)
    jitted(batch)
    batch[stuck] = -1
    threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        jitted(batch)
    assert not jitted(abs(batch)).any()
