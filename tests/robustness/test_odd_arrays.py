"""Arrays of unusual layouts and classes give the plain result, or are refused."""

import numpy as np
import pytest

import ast_xform as ax

BASE = np.array([[0.3, -0.5, 0.8], [0.42, 0.67, -0.2], [1.1, 0.2, 0.9]])


def unaligned():
    array = np.zeros(73, np.uint8)[1:].view(float).reshape(3, 3)
    array[:] = BASE
    return array


PLAIN = {
    "empty": lambda: np.zeros((0, 3)),
    "no axes": lambda: np.array(0.7),
    "read-only": lambda: np.frombuffer(BASE.tobytes()).reshape(3, 3),
    "unaligned": unaligned,
    "swapped": lambda: BASE.astype(">f8"),
    "backwards": lambda: BASE.copy()[::-1, ::-1],
    "broadcast": lambda: np.broadcast_to(BASE[0], (3, 3)),
}
SUBCLASSES = {
    "masked": lambda: np.ma.array(BASE, mask=BASE > 0.85),
    "matrix": lambda: BASE.view(np.matrix),
}


def energy(x, s):
    return np.sum(x * x * s + np.sin(x * 1.0) * s * s)


TRANSFORMS = ax.jit(energy), ax.grad(energy, 1), ax.jit(ax.grad(energy, 1))


@pytest.mark.parametrize("kind", [*PLAIN, *SUBCLASSES])
def test_an_odd_array_as_data(kind):
    x = (PLAIN | SUBCLASSES)[kind]()
    slope = energy(x, 2.0) - energy(x, 1.0)  # of a quadratic, halfway between
    got = [g(x, 1.5) for g in TRANSFORMS]
    np.testing.assert_allclose(got, [energy(x, 1.5), slope, slope])


@pytest.mark.parametrize("kind", PLAIN)
def test_an_odd_array_as_the_variable(kind):
    x = PLAIN[kind]()
    want = 3 * x + 2.25 * np.cos(x)
    np.testing.assert_allclose(ax.grad(energy)(x, 1.5), want)
    assert ax.jvp(energy, (x, 1.5), (np.ones(x.shape), 0.0))[1] == pytest.approx(np.sum(want))


@pytest.mark.parametrize("kind", SUBCLASSES)
def test_a_subclass_as_the_variable_is_refused(kind):
    with pytest.raises(ax.UnsupportedError, match="cannot differentiate"):
        ax.grad(energy)(SUBCLASSES[kind](), 1.5)


def test_an_unaligned_array_is_native_while_it_is_only_read():
    def doubled(x):
        x[0] *= 2

    x = unaligned()
    assert ax.jit(energy, strict=True)(x, 1.5) == pytest.approx(energy(BASE, 1.5))
    assert ax.jit(lambda x: x)(x) is x and np.shares_memory(ax.jit(lambda x: x[1:])(x), x)
    ax.jit(doubled)(x)
    np.testing.assert_array_equal(x[0], 2 * BASE[0])


def test_writes_to_an_array_that_overlaps_itself():
    def window():
        return np.lib.stride_tricks.sliding_window_view(np.arange(5.0), 3, writeable=True)

    def scaled(x, s):
        x[1:] += x[:-1] * s
        return np.sum(x * x)

    gradient, compiled = ax.grad(scaled, 1), ax.jit(scaled)
    for g in (gradient, compiled):
        g(np.ones((3, 6))[:, ::2], 1.5)  # which has the same type
    assert compiled(window(), 1.5) == scaled(window(), 1.5)
    with pytest.raises(ax.NoDerivativeError, match="share memory"):
        gradient(window(), 1.5)
