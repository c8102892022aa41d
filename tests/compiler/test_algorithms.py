"""Programs on integers and containers, which must compile whole."""

import bisect
import functools
import heapq
import math
from collections import deque, namedtuple

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ast_xform as ax
from tests.compiler.checks import check_native

rng = np.random.default_rng(0)
X = rng.normal(size=50)
A, B = rng.integers(0, 20, (2, 50))
WALLS = rng.random((20, 20)) < 0.2
Point = namedtuple("Point", "x y")
PROGRAMS = []


def program(*args):
    def register(f):
        PROGRAMS.append(pytest.param(f, args, id=f.__name__))
        return f

    return register


@program(X)
def quicksort(a):
    stack = [(0, len(a) - 1)]
    while stack:
        low, high = stack.pop()
        if low < high:
            i = low
            for j in range(low, high + 1):
                if a[j] <= a[high]:
                    a[i], a[j], i = a[j], a[i], i + 1
            stack += [(low, i - 2), (i, high)]


@program(X.tolist())
def insertion_sort(items):
    for i in range(1, len(items)):
        while i and items[i - 1] > items[i]:
            items[i - 1], items[i] = items[i], items[i - 1]
            i -= 1
    items.append(items.pop(3))


@program(WALLS)
def flood(walls):
    steps, queue = np.full(walls.shape, -1), deque([(9, 9, 0)])
    while queue:
        i, j, distance = queue.popleft()
        if i in range(20) and j in range(20) and not walls[i, j] and steps[i, j] < 0:
            steps[i, j] = distance
            for di, dj in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                queue.append((i + di, j + dj, distance + 1))
    return steps


@program(rng.random((20, 20)))
def shortest_paths(weights):
    best, heap = [0.0] + [math.inf] * (len(weights) - 1), [(0.0, 0)]
    while heap:
        cost, u = heapq.heappop(heap)
        for v in range(len(weights)):
            if cost + weights[u, v] < best[v]:
                best[v] = cost + weights[u, v]
                heapq.heappush(heap, (best[v], v))
    return best


@program(A.tolist())
def heap_layout(items):
    heapq.heapify(items)
    return heapq.heapreplace(items, 7), heapq.heappop(items)


@program(A, B)
def common_subsequence(a, b):
    table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i, j in np.ndindex(len(a), len(b)):
        longer = max(table[i][j + 1], table[i + 1][j])
        table[i + 1][j + 1] = table[i][j] + 1 if a[i] == b[j] else longer
    return table


@program(A + 1, abs(X), 60)
def knapsack(weights, values, room):
    best = [0] * (room + 1)
    for weight, value in zip(weights, values, strict=True):
        for k in range(room, weight - 1, -1):
            best[k] = max(best[k], best[k - weight] + value)
    return best


@program(X)
def rising_subsequence(x):
    tails = []
    for v in x:
        k = bisect.bisect_left(tails, v)
        if k == len(tails):
            tails.append(v)
        else:
            tails[k] = v
    del tails[1]
    tails.insert(2, x[0])
    return tails[::-1]


@program(A.tolist())
def searches(a):
    pairs = sorted([(v % 3, k) for k, v in enumerate(a)], key=lambda pair: pair[0], reverse=True)
    largest = max(range(len(a)), key=lambda k: a[k])
    return pairs, min(pairs), largest, a.index(a[9]), a.count(3), 7 in a


@program(A, X)
def interpreter(codes, x):
    p = Point(0.0, 1.0)
    for code, v in zip(codes.flat, x, strict=True):
        match code % 4, p:
            case 0, Point(left, _):
                p = p._replace(x=left + float(v))
            case ((1 | 2), _) if v > 0:
                if v > 2:
                    break
                p = Point(p.y, p.x)
            case _:
                p = p._replace(y=p.y / 2)
    return p


@program(A, B)
def tallies(a, b):
    counts, seen = {-1: 0}, set()
    for u, v in zip(a, b, strict=True):
        if (u, v % 3) not in seen:
            seen.add((u, v % 3))
            counts[u] = counts.get(u, 0) + 1
    return counts, len(seen), max(counts.values()), counts[a[0]]


@program(500)
def sieve(n):
    is_prime = np.arange(n) > 1
    for p in range(2, math.isqrt(n) + 1):
        is_prime[p * p :: p] = False
    return np.flatnonzero(is_prime), is_prime[n // 2 :: -(n // 100)].copy()


@program(A - 5)
def whole_numbers(a):
    found = []
    for v in a:
        n, k = int(v), abs(int(v))
        counts = math.comb(14, k), math.factorial(k), math.gcd(n, 12), math.lcm(n, 4)
        found.append((*counts, n.bit_length(), n.bit_count(), pow(n, k, 101), n // 4, n % 4))
    return found, np.gcd(a, 12), functools.reduce(lambda x, y: x ^ y, a)


@program(X, A)
def bins_and_windows(x, a):
    places = np.argwhere(x > 1), np.digitize(x, np.array([-1.0, 0, 1])), np.isin(a, a[:5])
    return places, np.lexsort((x, a)), sliding_window_view(x, 5).mean(axis=1)


@program(X[:3], 30)
def trajectory(y, steps):
    rows = [y]
    for _ in range(steps):
        rows.append(np.sin(rows[-1]))
    return np.vstack(rows), np.concatenate(rows)


@pytest.mark.parametrize(("f", "args"), PROGRAMS)
def test_programs(f, args):
    check_native(f, args)


def test_a_list_that_is_passed_twice_is_one_list():
    def f(a, b):
        for k in range(len(a)):
            a[k] += b[0]
        return a

    g, items = ax.jit(f), [1.0] * 20
    assert g(items, [1.0] * 20) is items
    assert g(items, items) == [4.0] + [6.0] * 19


def test_rows_that_are_one_list_stay_one():
    def f(n):
        row = [0] * n
        table = [row for _ in range(n)]
        table[1][2] = 5
        return table[0][2], row[2]

    assert ax.jit(f)(40) == (5, 5)


def test_an_empty_stack_raises():
    def f(n):
        stack = list(range(n))
        for _ in range(n + 1):
            stack.pop()

    with pytest.raises(IndexError, match="pop from empty list"):
        ax.jit(f, strict=True)(30)
