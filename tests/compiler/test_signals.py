"""A signal's handler runs during a long native loop."""

import math
import signal

import numpy as np
import pytest

import ast_xform as ax

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer")


def scalars(x, steps):
    total = x[0]
    while steps > 0:
        total, steps = math.sqrt(total + 1), steps - 1
    return total


def arrays(x, steps):
    for _ in range(steps):
        x = np.cos(x)
    return np.sum(x)


@pytest.mark.parametrize("f", [scalars, arrays])
def test_an_interruption_stops_the_loop(f):
    native, x = ax.jit(f, strict=True), np.ones(100_000)
    np.testing.assert_allclose(native(x, 5), f(x, 5))
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            native(x, 10**10 if f is scalars else 10**6)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    np.testing.assert_allclose(native(x, 5), f(x, 5))
