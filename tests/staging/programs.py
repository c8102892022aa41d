"""Programs that must give their own results once staged, each with the arguments to try."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.special

PROGRAMS = {}
V = np.array([0.5, -1.5, 2.0, 3.5, -0.25, 1.0])
M = np.arange(12.0).reshape(3, 4) / 3 - 1
TABLE = np.array([2.0, 3.0, 5.0, 7.0, 11.0, 13.0])
SIGNS = [(2.5,), (-2.5,), (0.0,)]
VECTORS = [(V,), (-V,), (np.abs(V),)]


def tried_on(calls):
    def register(fn):
        PROGRAMS[fn.__name__] = fn, calls
        return fn

    return register


@tried_on(VECTORS)
def the_last_of_repeated_indices_is_kept(x):
    y = x.copy()
    y[[0, 2, 0]] = x[3:]
    y[(x > 0) * 1 + 3] = x * x
    return y


# Conditions


@tried_on([*SIGNS, (20.0,)])
def ladder(x):
    if x > 10:
        return 1.0
    elif x > 0:
        y = x * x
    elif x == 0:
        return -7.0
    else:
        y = -x
    return y + 1


@tried_on([(1.0, 2.0), (0.0, 2.0), (1.0, 0.0), (math.nan, 3.0)])
def logic(a, b):
    return a and b, a or b, not a, 0 < a < b <= 2, a if a > b else b, 1 < a + b < 2 * b


@tried_on([(V, 2), (V, 6), (V, 1), (V, -9)])
def short_circuit_guards_an_index(x, i):
    if -len(x) <= i < len(x) and x[i] > 0:
        return x[i]
    return 0.0


@tried_on(SIGNS)
def domain_is_guarded(x):
    return math.log(x) if x > 0 else math.sqrt(-x)


class Pair(NamedTuple):
    low: float
    high: float


@dataclasses.dataclass
class Tally:
    total: float = 0.0
    count: int = 0


@tried_on(SIGNS)
def structures_are_joined(x):
    if x > 0:
        out = {"pair": Pair(0.0, x), "name": "a", "tally": Tally(x, 1)}
    else:
        out = {"pair": Pair(x, 0.0), "name": "a", "tally": Tally()}
    return out["pair"].low, out["pair"].high, out["tally"].count, len(out["name"])


@tried_on(SIGNS)
def identity_of_a_traced_bool(x):
    positive = bool(x > 0)
    return 1.0 if positive is True else 2.0


@tried_on(SIGNS)
def jumps_inside_try_with_and_match(x):
    with np.errstate(all="ignore"):
        try:
            if x > 0:
                return x
        except KeyError:
            return -1.0
        else:
            x = x - 1
        finally:
            y = 3.0
    match "square":
        case "square":
            if x < -2:
                return x * x
    return x + y


# Loops


@tried_on([(27,), (1,), (6,)])
def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@tried_on(VECTORS)
def break_continue_else(x):
    total = 0.0
    for i, v in enumerate(x):
        if v < -1:
            continue
        if v < 0:
            break
        total += v * i
    else:
        total = -total
    return total, i


@tried_on([(M, 0.5), (M, 99.0), (M, -9.0)])
def return_from_nested_loops(m, level):
    for i in range(m.shape[0]):
        for j in range(m.shape[1]):
            if m[i, j] > level:
                return i, j
    return -1, -1


@tried_on([(V, 0), (V, 4), (V, -2)])
def traced_range(x, n):
    total = 0.0
    for i in range(n):
        total += x[i]
    for i in range(n, 0, -2):
        total *= i
    for i in reversed(range(1, n)):
        total = total / 2 + i
    return total


@tried_on([(4321,), (3,)])
def walrus_in_a_test(n):
    digits = 0
    while (rest := n // 10) > 0:
        digits += n % 10
        n = rest
    return digits, rest


@tried_on([(2.0,), (50.0,)])
def endless_until_break(a):
    x = a
    while True:
        better = 0.5 * (x + a / x)
        if abs(better - x) < 1e-12:
            break
        x = better
    return better


@tried_on(VECTORS)
def appended_lists_are_stacked(x):
    sums, pairs, total = [0.0], [], 0
    for a, b in zip(x, reversed(x)):
        total = total + a * b
        sums.append(total)
        pairs.append(np.array([a, b]))
    return np.array(sums), np.stack(pairs, axis=1), len(sums), sums[2]


@tried_on(VECTORS)
def list_is_read_while_it_grows(x):
    out = [1.0]
    same = out
    for v in x:
        out.append(v + len(same))
    for v in x:
        out.append(out[-1] * v)
    return np.array(out)


@tried_on(VECTORS)
def appended_array_is_written_later(x):
    u, history = x.copy(), []
    for i in range(4):
        u[i] += 1.0
        history.append(u)
    return np.array(history)


@tried_on([(0.7,)])
def python_integers_do_not_wrap(x):
    total, factorial = x, 1
    for k in range(1, 30):
        factorial *= k
        total += x**k / factorial * 10.0**k
    return total


@tried_on(VECTORS)
def accumulator_changes_shape(x):
    total = 0.0
    for k in range(5):
        total = total + x * k
    return total


@tried_on(VECTORS)
def slices_that_move_and_grow(x):
    total = x[0]
    for i in range(4):
        total += x[i : i + 3].prod()
    for i in range(6):
        total += x[i : i + 3].sum() + x[:i].sum()
    return total


@tried_on(VECTORS)
def random_draws_differ_by_pass(x):
    rng, total = np.random.default_rng(0), x[0]
    for v in x:
        total += v * rng.normal()
    return total


@tried_on(VECTORS)
def tables_at_a_traced_index(x):
    weights, total = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0], x[0]
    for i in range(6):
        total += weights[i] * TABLE[i] * x[i]
    return total, TABLE[np.argmax(x)]


@tried_on(VECTORS)
def state_in_objects_and_closures(x):
    tally, seen, calls = Tally(), {"best": -math.inf}, 0

    def note(v):
        nonlocal calls
        calls += 1
        tally.total += v

    for v in x:
        if v > 0:
            note(v)
            seen["best"] = max(seen["best"], v)
    return tally.total, seen["best"], calls


# Memory


@tried_on([(M,)])
def views_see_writes(m):
    a = m.copy()
    row, flat, turned = a[1], a.ravel(), a.T
    row[1:3] = 9.0
    flat[::5] *= 2
    turned[0] += turned[3]
    a[:, 1:] += a[:, :-1]
    return a, row, flat


def _scale_tail(u, by):
    u[1:] *= by


@tried_on(VECTORS)
def callee_writes_to_its_callers_array(x):
    u = np.ones(6)
    box = {"u": u}
    for v in x:
        if v > 0:
            _scale_tail(box["u"][2:], v)
    return u


@tried_on(VECTORS)
def double_buffering(x):
    u, v = x.copy(), np.zeros(6)
    n = 0
    while n < 3 + x[0]:
        v[1:-1] = u[:-2] + u[2:]
        u, v = v, u
        n += 1
    return u, v


@tried_on(VECTORS)
def in_place_or_rebinding(x):
    a = x * 2
    b, s = a, x[0]
    t = s
    a += 1
    s += 1
    c = TABLE * 2
    c[0] = s
    return b, t, c


@tried_on(VECTORS)
def writing_functions(x):
    a, m = x.copy(), np.zeros((3, 3))
    a[a < 0] = 0.0
    np.add.at(a, np.array([0, 0, 2]), x[:3])
    np.multiply(a, 2.0, out=a, where=x > 1)
    np.fill_diagonal(m, x[:3])
    a[:4].sort()
    np.copyto(m[0], x[3:])
    a[[5, 4]] = x[:2]
    counts = np.zeros(3, int)
    counts[0] = x[3]
    return a, m, counts


@tried_on(VECTORS)
def python_values_written_under_a_condition(x):
    a = np.arange(4.0)
    if x[0] > 0:
        a[1] = 7.0
        a *= 2
    return a


@tried_on([(np.zeros(3), 1), (np.zeros(3), 0)])
def chosen_array_is_written(x, which):
    y = x + 1 if which else x + 2
    y[0] = 5.0
    return y


# Numbers and libraries


@tried_on([(np.array([1, 2, 7], np.int32), np.array([0.5, 1.5, 2.5], np.float32))])
def numpy_promotion(i, f):
    flags = f > 1
    return i * f, f * 0.1, i / 2, np.mean(i), flags.mean(), np.sqrt(i), i // (i - 1), flags.sum()


@tried_on([(2.5, -7), (-3.5, 4)])
def builtins_on_numbers(x, n):
    x, n = float(x), int(n)
    signs = (x > 0) + (n > 0)
    return abs(x), round(x), int(x), divmod(n, 3), max(x, n, 1), min([x, 0.0]), signs, n**-2


@tried_on([*VECTORS, (np.array([1.0, math.nan, 3.0, 0.0, 1.0, 1.0]),)])
def builtins_on_arrays(x):
    found = any(v > 3 for v in x), all(v > -1 for v in x), any(x > 3), isinstance(x, np.ndarray)
    return max(x), min(x, key=abs), sum(x), sum(v * v for v in x), found, list(map(math.exp, x))


@tried_on([(0.3,), (0.9,)])
def math_module(x):
    special = math.erf(x), math.lgamma(x), math.hypot(x, 2, 3), math.log(x, 2), math.atan2(x, -1)
    return special, math.floor(-x), math.ceil(x), math.isnan(x), math.fsum([x, x])


@tried_on(VECTORS)
def libraries(x):
    m = np.outer(x, x) + np.eye(6) + np.triu(np.ones((6, 6)), 1)
    special = scipy.special.expit(x), scipy.special.logsumexp(x), scipy.special.gammaln(x * x)
    linear = np.linalg.solve(m, x), np.linalg.cholesky(m), np.linalg.norm(x), TABLE.dot(x)
    joined = np.concatenate([x, TABLE, [x[0]]]), np.add.reduce(x), np.polyval([1, 2], x)
    return special, linear, joined, functools.reduce(lambda a, b: a if a > b else b, x)


def _power(x, n):
    return 1.0 if n == 0 else x * _power(x, n - 1)


@tried_on(SIGNS)
def recursion_on_python_values(x):
    return _power(x, 4) if x > 0 else functools.partial(_power, n=3)(x)


class Spring:
    def __init__(self, k):
        self.__k = k

    def force(self, x):
        return -self.__k * x if x > 0 else 0.0


class Damped(Spring):
    def __call__(self, x):
        if x != 0:
            return super().force(x) - 1
        return 5.0


@tried_on(SIGNS)
def objects(x):
    return Damped(2 * x)(x)


@tried_on(VECTORS)
def rows_and_columns_joined(x):
    return np.r_[0.0, x.astype(np.float32)], np.r_[x[0], [1, 2], x], np.c_[x, TABLE]


@tried_on(VECTORS)
def solved_by_a_factor(x):
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(np.outer(x, x) + np.eye(6)), x)
