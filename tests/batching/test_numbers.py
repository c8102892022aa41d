"""Python's numbers and the libraries' functions keep their meaning on a batch."""

import cmath
import math
import re

import numpy as np
import pytest
from scipy import special

import ast_xform as ax
from tests.batching.programs import K, P, V, X, Y
from tests.batching.test_vmap import assert_same, generated, looped


def shifts(k):
    return (1000 >> int(k)) + (int(k) << 3) + (1 << int(k)) + (int(k) >> 1)


def short_integers(k, small):
    return small + int(k), small < 100 * int(k)


def gammas(x):
    return math.gamma(x) + math.lgamma(x) + np.sinc(x) + special.polygamma(1, x)


def angles(x, y):
    return cmath.phase(cmath.sqrt(complex(x, y)))


def fixed_points(v):
    x, y = v, v[0]
    while not np.allclose(x, np.cos(x)):
        x = np.cos(x)
    while not math.isclose(y, math.cos(y), rel_tol=1e-5):
        y = math.cos(y)
    return x, y, math.isclose(np.inf * v[1], np.inf)


def along_an_axis(v):
    return np.fft.irfft(np.fft.rfft(v) ** 2), np.repeat(v, 2), np.digitize(v, [0.0, 1.0])


def root_or_zero(x):
    root = math.sqrt(x) if x > 0 else None
    return 0.0 if root is None else root


@pytest.mark.parametrize(
    ("fn", "args"),
    [
        (shifts, (K,)),
        (short_integers, (K, K.astype(np.uint8))),
        (gammas, (P,)),
        (angles, (X, Y)),
        (fixed_points, (V,)),
        (along_an_axis, (V,)),
        (root_or_zero, (X,)),
    ],
)
def test_all_members_at_once(fn, args):
    g = ax.vmap(fn)
    assert_same(generated(g, False, *args), looped(fn, args))
    assert not re.search(r"for \w+ in range", ax.source(g, *args))


@pytest.mark.parametrize(
    ("fn", "args", "kind"),
    [
        (shifts, ([2, -1],), ValueError),
        (lambda k: 5 >> int(k), ([2, -1],), ValueError),
        (short_integers, ([2, 300], np.uint8([1, 1])), OverflowError),
        (lambda x, y: float(x) / float(y), ([1.0, np.inf], [1.0, 0.0]), ZeroDivisionError),
        (gammas, ([2.0, -1.0],), ValueError),
        (gammas, ([2.0, 200.0],), OverflowError),
    ],
)
def test_where_python_raises(fn, args, kind):
    with pytest.raises(kind, match="in member 1"):
        ax.vmap(fn)(*map(np.array, args))


def test_where_python_does_not_raise():
    assert ax.vmap(shifts)(np.array([1, 70])).tolist() == [shifts(1), shifts(70)]
    assert ax.vmap(angles)(np.array([np.inf]), np.ones(1)) == angles(np.inf, 1.0)


def test_python_floats_take_the_precision_of_the_other_results():
    g, x = ax.vmap(lambda x: x * x if x > 0 else 0.0), X.astype(np.float32)
    for found in g(x), g.dispatched(x):
        assert_same(found, [np.where(x > 0, x * x, 0)])


def test_a_kernel_calls_scipy_once_for_each_branch():
    def wave(x):
        return special.j0(x) if x < 1 else special.k0(x) + math.log(x - 1)

    g = ax.vmap(wave)
    assert_same(generated(g, True, P), looped(wave, (P,)))


def test_a_batch_with_tapes_leaves_scipy_to_numpy():
    def descent(x):
        while special.j0(x) > 0.5:
            x += special.j0(x)
        return x

    g = ax.jit(ax.vmap(ax.grad(descent)))
    assert_same(g(P), looped(ax.grad(descent), (P,)))
    assert "j0 has no native form" in ax.source(g, P)
