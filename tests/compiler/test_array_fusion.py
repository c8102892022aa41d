"""Array code that native lowering rearranges: pairs, masks, lazy stores, layouts and products."""

import math

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

import ast_xform as ax
from tests.compiler.checks import assert_same, check_gradient, check_native


def points(n, width=3, seed=0):
    return np.random.default_rng(seed).normal(size=(n, width))


def upper_pairs(x):
    squares = np.sum((x[:, None] - x[None]) ** 2, axis=-1)
    return np.sum(1 / squares[np.triu_indices(len(x), 1)])


def indexed_pairs(x):
    i, j = np.tril_indices(len(x), -2)
    d = x[i] - x[j]
    r = np.linalg.norm(d, axis=1)
    return np.mean(x[i, 0] * np.exp(-r) / r) + np.sum(d / r[:, None], axis=0)[1] + r @ r


def rectangle(x):
    i, j = np.triu_indices(len(x), -3, 3)
    return np.sum(np.sin(x[i, j]) * (i + 2 * j)) + np.sum(x.T[j, i] ** 2)


def stress(x):
    wanted = np.cos(np.arange(len(x) * (len(x) - 1) // 2) * x[0, 0] / 100)
    return np.sum((pdist(x) - wanted) ** 2)


def pairs_of_a_part(x):
    i, j = np.triu_indices(len(x) - 2, 1)
    return np.sum(np.cos(x[i] - x[j]))


def pairs_that_escape(x):
    i, j = np.triu_indices(len(x), 1)
    r = np.sum((x[i] - x[j]) ** 2, axis=1)
    return np.sum(r) + np.max(r)


def masked(x):
    logs = np.log(np.where(x > -0.5, x + 0.5, 1.0))
    chosen = x[x > 0]
    rows = x[x[:, 0] < 0.3]
    logs[0] = 0.0
    return np.mean(np.sqrt(chosen) * np.log(chosen)) + np.sum(np.max(rows, axis=1)) + logs.sum()


def written_after_masking(x):
    y = np.exp(x)
    chosen = y[x > 0]
    y *= 3.0
    return np.sum(chosen**2) + y[1, 1]


def triangles(x):
    gram = np.tanh(x[:, None, 0] * x[None, :, 1])
    rows = np.arange(len(x))
    above = np.where(rows[:, None] < rows - 1, gram, 0.0).sum(axis=0)
    return np.sum(np.tril(gram**2, 2)) + np.sum(np.triu(gram, -1)[1:, ::-1]) + above @ above


def without_diagonal(x):
    r = np.sqrt(np.sum((x[:, None] - x) ** 2, axis=-1) + 1)
    before = r * 2
    np.fill_diagonal(r, np.inf)
    wide = np.sin(x)
    np.fill_diagonal(wide, 2.0)
    return np.sum(before / r) + np.sum(wide**2) + np.trace(before)


def columns(x):
    out = np.empty((len(x), 4))
    last = out[:, 3]
    out[:, :2] = np.sin(x[:, 1:])
    out[:, 2] = out[:, 0] * x[:, 0]
    out[:, 3] = 1.0
    doubled = out * 2
    out[:, 1] += last
    picked = out[np.arange(len(x)), np.arange(len(x)) % 4]
    return np.sum(np.stack([out, doubled]) ** 2) + np.sum(picked * last) + np.sum(out[:5].ravel())


def few_labels(x):
    count = len(x) - 3
    return np.sum(np.exp(x)[np.arange(count), np.arange(count) % 3] ** 2)


def kernel_mean(x):
    wide = np.concatenate([x, np.sin(x), x[:, :1] ** 2], axis=1)
    return np.exp(-np.sum((wide[:, None] - wide[None, 2:]) ** 2, axis=-1) / 9).mean()


def looked_up_rows(x):
    table, ids = np.tanh(x @ x.T), np.arange(3 * len(x)) ** 2 % len(x)
    return np.sum(table[ids] * table[ids[::-1]]) + np.sum(np.sin(x[ids] - x[ids // 2]))


def shifted_rows(x):
    w = np.exp(np.sin(x @ x.T))
    return np.sum(w[:-1] * w[1:]) + np.sum(np.diff(w, axis=1)[:-1] ** 2)


def centred_products(x):
    a = np.tanh(x @ x.T)
    return np.sum(((np.cos(np.outer(np.arange(40.0), a[0])) - a[1]) @ a.T) ** 2) + np.sum(
        ((np.eye(len(x)) - a[2]) @ a) ** 3
    )


def small_products(x):
    stack = np.sin(x[:, :1, None] * np.arange(35.0).reshape(5, 7))
    square = np.swapaxes(stack, 1, 2) @ stack
    wide = np.cos(np.outer(stack[0, 0], np.arange(11.0)))
    return np.sum(np.tanh(stack @ square / 9)) + np.sum((stack[:, 1] @ wide) ** 2)


def small_blocks(x):
    blocks = np.tanh(x[:, :, None] * x[::-1, None, :] + np.eye(3))
    corners = blocks[np.arange(2 * len(x)).reshape(-1, 2) // 3]
    return np.sum(np.linalg.det(corners[:, 0] @ corners[:, 1] + 0.1))


def polynomial(x):
    return np.sum(np.polyval(x[:6, 0], x[:, 1] / 2)) + np.sum(
        np.interp(x, np.arange(5.0), x[:5, 2])
    )


PROGRAMS = [
    *(upper_pairs, indexed_pairs, rectangle, stress, pairs_of_a_part, pairs_that_escape, masked),
    *(written_after_masking, triangles, without_diagonal, columns, few_labels, kernel_mean),
    *(looked_up_rows, shifted_rows, centred_products, small_products, small_blocks, polynomial),
]


@pytest.mark.parametrize("f", PROGRAMS)
def test_value_and_gradient(f):
    native, plain = ax.jit(ax.value_and_grad(f), strict=True), ax.grad(f)
    for x in (points(21), points(203)):
        assert_same(native(x), (f(x), plain(x)))


@pytest.mark.parametrize("f", [upper_pairs, indexed_pairs, masked])
def test_what_is_left_out_spoils_no_curvature(f):
    x, v = points(19), points(19, seed=1)
    assert_same(ax.jit(ax.hvp(f), strict=True)(x, v), ax.hvp(f)(x, v))


@pytest.mark.parametrize("f", [upper_pairs, indexed_pairs, without_diagonal])
def test_pairs_need_no_square_temporaries(f):
    assert "float(n) * float(n)" not in ax.source(ax.jit(ax.grad(f)), points(30))


def test_missing_rows_stay_out_of_the_gradient():
    def f(scale, x):
        return np.sum(np.linalg.norm(scale * x[np.isfinite(x[:, 0])], axis=1))

    x = points(30)
    x[::4] = np.nan
    assert_same(ax.jit(ax.grad(f), strict=True)(2.0, x), ax.grad(f)(2.0, x))


def test_float32_beside_python_floats_under_a_branch():
    def f(x):
        size = math.sqrt(x @ x)
        return np.sum(x / size) if size > 1 else np.sum(x)

    x = points(2, 7)[0]
    got = ax.jit(ax.grad(f), strict=True)(x.astype(np.float32))
    assert_same(got, ax.grad(f)(x).astype(np.float32))


def test_sums_into_neighbouring_rows_that_are_shorter_than_a_vector():
    def f(m):
        return np.mean(np.diff(m, axis=0)[1:, :-1] ** 2) + np.sum(np.sin(m))

    assert_same(ax.jit(ax.grad(f), strict=True)(points(7, 7)), ax.grad(f)(points(7, 7)))


def test_rows_one_longer_than_a_vector():
    def f(x, y):
        mixed = np.einsum("nij,nj->ni", x[:, :, None] * y[::-1][:, None], x) / 9
        pulls = np.sin(y @ x.T)[:, :, None] * np.tanh(y[None] - mixed[:, None])
        return np.sum(np.sin(pulls.mean(0)))

    x, y = points(333, 9), points(333, 9, seed=1)
    assert_same(ax.jit(ax.grad(f), strict=True)(x, y), ax.grad(f)(x, y))


def test_a_mask_of_another_length_raises():
    with pytest.raises(IndexError):
        ax.jit(lambda x, y: np.sum(x[y > 0]))(np.ones(20), np.ones(21))


@pytest.mark.parametrize("n", [1, 2, 5, 23])
def test_a_square_of_distances(n):
    def f(x):
        return np.sum(np.exp(-squareform(pdist(x))) @ np.arange(len(x)))

    x = np.random.default_rng(n).normal(size=(n, 3))
    check_native(f, (x,))
    check_gradient(f, x)
    check_native(lambda v: squareform(v), (np.arange(n * (n - 1) // 2),))


def test_distances_that_fill_no_square():
    with pytest.raises(ValueError, match="binomial"):
        ax.jit(lambda v: squareform(v))(np.ones(4))


@pytest.mark.parametrize("shape", [(17, 5, 6), (3, 18, 1, 6), (0, 5, 6), (2, 3, 17, 6)])
def test_a_stack_times_a_shared_matrix(shape):
    def f(w, x):
        return np.sum(np.sin(x @ w)) + np.sum(np.cos(w.T @ np.swapaxes(x[::2], -1, -2)))

    rng = np.random.default_rng(0)
    w, x = rng.normal(size=(6, 7)), rng.normal(size=shape)
    check_native(lambda w, x: (x @ w, x[..., 1:, :] @ w, x[1:] @ w[:, 0]), (w, x))
    check_gradient(f, w, x)


@pytest.mark.parametrize("seed", range(12))
def test_random_einstein_sums(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abcde", (2, 3, 5, 6, 7), strict=True))
    terms = ["".join(rng.choice([*sizes], rng.integers(1, 5))) for _ in range(rng.integers(2, 5))]
    used = rng.permutation(sorted(set("".join(terms))))
    subscripts = f"{','.join(terms)}->{''.join(used[: rng.integers(len(used) + 1)])}"
    arrays = [rng.normal(size=[sizes[label] for label in term]) for term in terms]

    def f(*arrays):
        return np.einsum(subscripts, *arrays)

    np.testing.assert_allclose(ax.jit(f, strict=True)(*arrays), f(*arrays), atol=1e-9)
