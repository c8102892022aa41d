"""`vmap` equals a Python loop over the members, with and without `jit`."""

import copy
import dataclasses
import functools
import math
import random

import numpy as np
import pytest

import ast_xform as ax
from ast_xform.dispatch.tape.trees import leaves
from ast_xform.testing.programs import program
from tests.batching.programs import CASES, N, P, V, X, Y, branches, early_return, newton, two_loops

SMOOTH = [name for name, case in CASES.items() if case[3]]
both_ways = pytest.mark.parametrize("compiled", [False, True], ids=["numpy", "jit"])


def member(value, axis, k):
    if isinstance(axis, dict):
        return {key: member(value[key], axis[key], k) for key in value}
    if dataclasses.is_dataclass(value):
        return type(value)(*(member(part, axis, k) for part in dataclasses.astuple(value)))
    return value if axis is None else np.moveaxis(value, axis, 0)[k]


def looped(fn, args, axes=0, count=N):
    axes = axes if isinstance(axes, tuple) else (axes,) * len(args)
    results = [leaves(fn(*map(member, args, axes, [k] * len(args)))) for k in range(count)]
    return [None if column[0] is None else np.array(column) for column in zip(*results)]


def assert_same(found, expected, tolerance=1e-10):
    for got, want in zip(leaves(found), expected, strict=True):
        if want is None:
            assert got is None
            continue
        assert (np.shape(got), np.asarray(got).dtype) == (want.shape, want.dtype)
        tolerance = 1e-6 if want.dtype == np.float32 else tolerance
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def generated(g, compiled, *args):
    """The call's result from the generated code itself, which has no loop to fall back on."""
    g = ax.jit(g, strict=True) if compiled else g
    assert not ax.source(g, *args).startswith("# Not specialised"), ax.source(g, *args)[:400]
    return g(*args) if compiled else g.specialize(*args)(*args)


@pytest.fixture
def no_loop(monkeypatch):
    monkeypatch.delattr("ast_xform.api.members.in_turn")


@both_ways
@pytest.mark.parametrize("name", CASES)
def test_programs(name, compiled, no_loop):
    fn, args, axes, _, together = CASES[name]
    g = ax.vmap(fn, axes)
    assert_same(generated(g, compiled, *args), looped(fn, args, axes))
    if not compiled:
        assert ("for member in" not in ax.source(g, *args)) == together


@pytest.mark.parametrize("name", CASES)
def test_the_general_loop(name):
    fn, args, axes, *_ = CASES[name]
    assert_same(ax.vmap(fn, axes).dispatched(*args), looped(fn, args, axes))


def differences(total, args, axis):
    """The slope for each member of the first argument, along a fixed direction."""
    step = np.random.default_rng(1).normal(size=args[0].shape) * 1e-7
    sides = [total(args[0] + sign * step, *args[1:]) for sign in (1, -1)]
    return step, (sides[0] - sides[1]) / 2


@both_ways
@pytest.mark.parametrize("name", SMOOTH)
def test_gradients_in_both_orders(name, compiled):
    fn, args, axes, *_ = CASES[name]
    axis = axes[0] if isinstance(axes, tuple) else axes

    def scalar(*args):
        y = fn(*args)
        return np.sum(y) if np.ndim(y) else y

    def total(*args):
        return np.sum(ax.vmap(fn, axes)(*args))

    step, slopes = differences(lambda *args: looped(scalar, args, axes)[0], args, axis)
    ways = [ax.vmap(ax.grad(scalar), axes, axis), ax.grad(total)]
    for g in ways if not compiled or name in SMOOTH[::3] else ways[:1]:
        gradient = (ax.jit(g, strict=True) if compiled else g)(*args)
        found = np.moveaxis(gradient * step, axis, 0).reshape(N, -1).sum(1)
        np.testing.assert_allclose(found, slopes, rtol=1e-4, atol=1e-12)


@both_ways
@pytest.mark.parametrize("seed", range(8))
def test_random_programs(seed, compiled):
    made, rng = program(random.Random(seed).choice, 8), np.random.default_rng(seed)
    args = (*rng.uniform(-1, 1, (2, 11)), rng.integers(4, size=11), *rng.uniform(-1, 1, (2, 11, 4)))
    ours, g = copy.deepcopy(args), ax.vmap(made.fn)
    found = (ax.jit(g) if compiled else g)(*ours)
    assert_same((found, *ours), [*looped(made.fn, args, count=11), *args])


@both_ways
def test_large_batches_and_strided_ones(compiled):
    x, y = np.random.default_rng(2).uniform(-2, 2, (5003, 2)).T
    g = ax.vmap(early_return)
    found = (ax.jit(g, strict=True) if compiled else g)(x, y)
    assert_same(found, looped(early_return, (x, y), count=len(x)), 1e-7)


@both_ways
def test_nested(compiled, no_loop):
    table = ax.vmap(ax.vmap(branches, (None, 0)), (0, None), out_axes=1)
    expected = np.array([[branches(x, p) for x in X] for p in P[:20]])
    assert_same(generated(table, compiled, X, P[:20]), [expected])


def test_idle_members_do_not_warn_or_loop(no_loop):
    def guarded(x):
        if x > 0:
            while x < 5:
                x *= 2
            return np.log(x)
        return 0.0

    with np.errstate(all="raise"):
        assert_same(ax.vmap(guarded)(X), looped(guarded, (X,)))


class OutOfRangeError(Exception):
    pass


def picky(x, k, table):
    if x > 1e6:
        raise OutOfRangeError(f"{x} is too large")
    return math.sqrt(x) + table[k] + 1 / (float(x) - 7)


@both_ways
@pytest.mark.parametrize(
    ("x", "k", "kind"),
    [
        (2e6, 0, OutOfRangeError),
        (-1, 0, ValueError),
        (1, 99, IndexError),
        (7, 0, ZeroDivisionError),
    ],
)
def test_an_exception_names_its_member(x, k, kind, compiled):
    xs, ks, g = np.ones(N), np.zeros(N, int), ax.vmap(picky, (0, 0, None))
    xs[[21, 30]], ks[[21, 30]] = x, k
    with pytest.raises(kind, match="in member 21 of the batch"):
        (ax.jit(g) if compiled else g)(xs, ks, Y)


@both_ways
def test_integers_do_not_wrap(compiled):
    def remainder(n):
        return int(n) ** 3 * 1000 % 7

    n, g = np.arange(N) * 10**6, ax.vmap(remainder)
    assert_same((ax.jit(g) if compiled else g)(n), looped(remainder, (n,)))


@both_ways
def test_shared_memory_is_written_in_order(compiled):
    def tally(x, total):
        total[0] += x
        return total[0]

    g, total = ax.vmap(tally, (0, None)), np.zeros(1)
    assert_same((ax.jit(g) if compiled else g)(X, total), [np.cumsum(X)])


@both_ways
@pytest.mark.parametrize("step", [1, -1])
def test_a_batched_number_that_lies_in_a_written_row(step, compiled):
    def clear(first, row):
        row[0] = 0.0
        return first + row[1]

    def total(v, batch):
        work = 2 * v
        return np.sum(batch(work[::step, 0], work))

    def loop(firsts, rows):
        return np.array([clear(firsts[k], rows[k]) for k in range(len(rows))])

    g = ax.value_and_grad(lambda v: total(v, ax.vmap(clear)))
    assert (ax.jit(g) if compiled else g)(V)[0] == pytest.approx(total(V, loop))


@both_ways
def test_an_empty_batch(compiled):
    for g, args, shape in [
        (ax.vmap(newton, (0, None)), (P[:0], 1e-9), (0,)),
        (ax.vmap(lambda v: v.reshape(4, -1) * 2), (V[:0],), (0, 4, 5)),
        (ax.vmap(lambda x: len(str(x))), (P[:0],), (0,)),
    ]:
        assert (ax.jit(g) if compiled else g)(*args).shape == shape


@both_ways
def test_an_empty_batch_that_runs_in_turn_keeps_its_structure(compiled):
    g = ax.vmap(lambda x: (x, {"digits": len(str(x))}))
    first, second = (ax.jit(g) if compiled else g)(P[:0])
    assert first.shape == second["digits"].shape == (0,)


@both_ways
def test_a_result_is_complex_only_if_a_member_gives_a_complex_one(compiled):
    g = ax.vmap(lambda x: x**0.5 if x > 0 else 1j * (-x) ** 0.5)
    g = ax.jit(g) if compiled else g
    assert g(np.array([4.0, 9.0])).dtype == float
    assert g(np.array([4.0, -9.0])).tolist() == [2, 3j]


def test_results_are_new_arrays():
    a, b, c = ax.vmap(lambda v, w: (v, v, w), (0, None))(V, X)
    assert not any(np.shares_memory(*pair) for pair in [(a, b), (a, V), (c, X)])
    assert c.flags.writeable


def test_keywords_and_methods():
    class Model:
        scale = 2.0

        @ax.vmap
        def predict(self, x, shift, power=1):
            return (self.scale * x + shift) ** power

    np.testing.assert_allclose(Model().predict(X, shift=Y, power=2), (2 * X + Y) ** 2)
    shared = ax.vmap(lambda x, s: (x, s * 2), (0, None), (0, None))(X, 1.5)
    assert shared[1] == 3.0


@both_ways
@pytest.mark.parametrize(
    ("g", "args", "message"),
    [
        (ax.vmap(branches), (X, P[:30]), "differ in length: 37, 30"),
        (ax.vmap(branches), (X, P[:1]), "differ in length: 37, 1"),
        (ax.vmap(branches, 1), (X, P), "has no axis 1"),
        (ax.vmap(branches, 0, 2), (X, P), "has no axis 2"),
        (ax.vmap(branches), (X, 1.0), "a float, which has no axis 0"),
        (ax.vmap(branches, (0, 0, 0)), (X, P), "3 entries for 2 positional arguments"),
        (ax.vmap(branches), (list(X), P), "a list of 37 items, with no array"),
        (ax.vmap(lambda name, x: len(name) * x), (["a", "bc"], X[:2]), "with no array"),
        (ax.vmap(lambda p: p["a"], ({"b": 0},)), ({"a": X},), r"keys \['b'\] where"),
        (ax.vmap(branches, None), (1.0, 1.0), "no argument is batched"),
        (ax.vmap(lambda v: v[v > 0]), (V,), "the results differ in shape"),
        (ax.vmap(lambda k: np.ones(k)), (np.array([3, 1, 3]),), "member 1 gives"),
        (ax.vmap(branches, 0, None), (X, P), "its out_axes is None"),
    ],
)
def test_bad_input(g, args, message, compiled):
    with pytest.raises(ax.Error, match=message) as caught:
        (ax.jit(g) if compiled else g)(*args)
    assert caught.value.origin.file == __file__


def test_bad_axes():
    with pytest.raises(ax.Error, match="in_axes holds 'rows'"):
        ax.vmap(branches, ("rows", 0))


def misfit(shift, scale, xs):
    return np.sum(
        ax.vmap(early_return)(xs, np.sin(xs)) * ax.vmap(two_loops, (0, None))(xs + shift, scale[1])
    )


@pytest.mark.parametrize(
    "transform", [ax.grad, ax.hessian, functools.partial(ax.jacobian, mode="forward")]
)
def test_derivatives_by_what_the_members_share(transform):
    g, args = transform(misfit, (0, 1)), (0.1, np.array([0.3, 1.1]), X[:19])
    assert_same(
        ax.jit(g, strict=True)(*args), list(map(np.asarray, leaves(g.dispatched(*args)))), 1e-8
    )
