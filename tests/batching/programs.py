"""Functions of one example, each with the arguments of a batch and its `in_axes`."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

rng = np.random.default_rng(0)
N = 37
X, Y = rng.uniform(-2, 2, (2, N))
P = rng.uniform(0.1, 3, N)
K = rng.integers(0, 9, N)
V3, W3 = rng.normal(size=(2, N, 3))
V, W = rng.normal(size=(2, N, 20))
M = rng.normal(size=(N, 3, 3)) + 3 * np.eye(3)
A = rng.normal(size=(20, 20))
TABLE = np.sort(rng.uniform(-2, 2, 30))
CASES = {}


def case(*args, axes=0, smooth=True, together=True):
    """`together` says that NumPy runs the members at once; `smooth`, that there is a gradient."""

    def register(fn):
        CASES[fn.__name__] = fn, args, axes, smooth, together
        return fn

    return register


@case(X, P)
def branches(x, p):
    if x > 1:
        return math.log(x - 1) * p
    elif x > 0 and p < 2:
        y = math.sqrt(x)
    else:
        y = p if x < -1 else -x
    return y * y + p


@case(P, 1e-13, axes=(0, None))
def newton(a, tol):
    x = a
    while abs(x * x - a) > tol:
        x = 0.5 * (x + a / x)
    return x


@case(X, K)
def uneven_counts(x, k):
    total = 0.0
    for i in range(k):
        for j in range(k, i, -2):
            if (i + j) % 3 == 0:
                continue
            total += math.sin(x * j) / (i + 1)
    return total


@case(X, Y)
def early_return(x, y):
    for n in range(40):
        x, y = math.sin(1.2 * x) + 0.3 * y, 0.7 * y + x * x / 4
        if x * y > 1.1:
            return n * x
    return y


@case(X, P)
def two_loops(x, p):
    fuel = 12
    while fuel > 0 and x < 3:
        x, fuel = x + p / 2, fuel - 1
    y = p
    while y < 20:
        y = y * 1.7 + x * x
    return x * y


@case(K + 1, smooth=False)
def collatz(n):
    n, steps = int(n), 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@case(X, smooth=False)
def roundings(x):
    return math.floor(x) + round(x) * math.ceil(x), x > 0 and not x > 1, max(x, 0.5), math.erf(x)


@case(X.astype(np.float32), smooth=False)
def single_precision(x):
    return math.sin(x) * x, math.cos(x)


@case(X, TABLE, axes=(0, None))
def search(x, table):
    i = 0
    while i < len(table) - 1 and table[i] < x:
        i += 1
    return table[i] * x + table[-i]


@case(X, TABLE, axes=(0, None))
def library_search(x, table):
    return np.interp(x, table, np.sin(table)) + np.searchsorted(table, x)


@case(V3, W3)
def vectors(v, w):
    u = np.cross(v, w)
    while np.linalg.norm(u) > 0.5:
        u = u * 0.7 + 0.01 * v
    return u if v[0] > 0 else -u


@case(X, K)
def local_array(x, k):
    counts = np.zeros(9)
    for i in range(k):
        counts[i * i % 9] += x * i
    if k > 3:
        counts[k] = counts[k - 1] * x
    return counts


@case(V, X)
def views_and_masks(v, x):
    work = v * x
    head = work[:5]
    if x > 0:
        head *= 2
        work[work < 0] = 0.25
    work[10:] += work[:10]
    return work[::-2] + head.sum()


@case(V, K)
def own_row(v, k):
    total = 0.0
    for i in range(len(v)):
        if v[i] > 1.2:
            break
        total += v[i] * v[k]
    return total


@case(V, K)
def gathers(v, k):
    grid = v.reshape(4, 5)
    return (
        grid[k % 4] + grid[:, k % 5].sum() + v[np.array([k, 2 * k])].sum() + grid[[0, 2], k % 5][1]
    )


@case(V, A, axes=(0, None))
def network(v, a):
    hidden = np.tanh(a @ v)
    return np.concatenate([hidden @ a, [v @ hidden]]) - np.max(hidden)


@case(M, V3)
def matrices(m, v):
    return np.linalg.solve(m, v) @ m.T + np.linalg.det(m) * (np.linalg.inv(m) @ v) + np.trace(m)


@case(V, W)
def sequences(v, w):
    return np.cumsum(np.sort(v)) + np.roll(w, 3) + np.convolve(v, w[:3])[1:-1] * np.argmax(w)


@case(V.T, W, axes=(1, 0))
def other_axis(v, w):
    return np.outer(v[:2], w[:3]).mean(axis=0)


@case(V, K)
def uneven_slices(v, k):
    return np.sum(v[: k + 1] ** 2) + v[v > 0].sum()


@case(V, together=False)
def either_array(v):
    a, b = np.zeros(20), np.ones(20)
    chosen = a if v[0] > 0 else b
    chosen += v
    return a - 2 * b


@case(V, 5, axes=(0, None))
def computed_shape(v, n):
    out = np.zeros(2 * n)
    out[::2] = v[:n]
    return out


class Point(NamedTuple):
    x: float
    y: float


@dataclass
class Body:
    mass: float
    position: np.ndarray


@case(Body(P, V3), {"g": 9.8, "drag": X}, axes=(0, {"g": None, "drag": 0}), smooth=False)
def structures(body, options):
    force = body.mass * options["g"] - options["drag"]
    return {"at": Point(force, body.position[1]), "body": Body(1.0, body.position), "none": None}


def adaptive(a, b, scale, tol):
    mid = (a + b) / 2
    coarse = (b - a) * math.exp(-scale * mid**2)
    fine = (b - a) / 2 * sum(math.exp(-scale * t**2) for t in ((a + mid) / 2, (mid + b) / 2))
    if abs(fine - coarse) < tol:
        return fine
    return adaptive(a, mid, scale, tol / 2) + adaptive(mid, b, scale, tol / 2)


@case(P, P[::-1].copy())
def recursion(p, scale):
    return adaptive(0.0, p, scale, 1e-4)


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def fibonacci(n):
    if n < 2:
        return n, 1
    (a, calls), (b, more) = fibonacci(n - 1), fibonacci(n - 2)
    return a + b, calls + more + 1


@case(K, smooth=False)
def mutual_recursion(k):
    return is_even(3 * int(k)), fibonacci(int(k))
