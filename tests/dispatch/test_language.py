"""Each feature of Python, with active scalars and active arrays passing through it."""

import abc
import cmath
import collections
import colorsys
import contextlib
import copy
import enum
import fractions
import functools
import heapq
import itertools
import logging
import math
import numbers
import operator
import statistics
import types
import warnings
from dataclasses import InitVar, dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pytest
import scipy.special
import scipy.stats

import ast_xform as ax
from ast_xform.testing import check_grads

PROGRAMS = []
X = np.array([0.7, -1.3, 0.4, 2.1])


def program(fn):
    PROGRAMS.append(fn)
    return fn


# Functions


def doubled(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return 2 * fn(*args, **kwargs)

    return wrapper


@program
def decorators_and_variadics(x):
    @doubled
    def inner(first, /, *rest, scale=x[0] * x[1], **named):
        return scale * first * sum(rest) + named["extra"]

    return inner(*x, **{"extra": x * x})


@program
def generators(x):
    def running(values):
        total = 0.0
        for value in values:
            total += (yield total * value) or value
        yield from x * total

    stream = running(x)
    return next(stream) + stream.send(x[0]) + sum(item**2 for item in stream)


@program
def comprehensions(x):
    table = {k: v * v for k, v in enumerate(x)}
    pairs = [(a, x * b) for a, b in zip(x, table.values()) if (last := a) > 0]
    return sum([np.sum(row) * a for a, row in pairs]) * last


@program
def unpacking(x):
    (a, b), *rest = rows = x.reshape(2, 2)
    first, *middle, (c, d) = x[0], x[1], x[2:] ** 2
    e, f = both = x[:2] * 3
    for i, (g, h) in enumerate(rows):
        a = a * g + h * i
    return a * b * rest[0][1] + first * middle[0] + c * d + e * f * both[0]


@program
def functional_tools(x):
    squares = list(map(lambda v, w: v * w, x, reversed(x)))
    kept = list(filter(lambda v: v > 0, x))
    product = functools.reduce(operator.mul, [x, x + 1, np.sin(x)])
    scaled = functools.partial(np.multiply, x[0])(x)
    sums = list(itertools.accumulate([x, x * x]))[-1]
    pairs = sum(itertools.starmap(operator.mul, itertools.combinations(x, 2)))
    flat = sum(itertools.chain.from_iterable([x, x * x]))
    return sum(squares) * kept[1] + product + scaled + sums + pairs * flat


@program
def ordering(x):
    ranked = sorted(x, key=lambda v: -abs(v))
    values = list(x)
    values.sort()
    heap = []
    for value in x:
        heapq.heappush(heap, (value, value**2))
    return ranked[1] * max(x) + min(x[0], x[2]) ** 2 * values[0] + heapq.heappop(heap)[1]


@program
def accessors(x):
    point = types.SimpleNamespace(x=x * 2)
    total = operator.methodcaller("sum", axis=0)(operator.attrgetter("x")(point))
    return total * operator.itemgetter(1, 2)(x)[0]


@program
def imports_inside(x):
    from math import exp

    import numpy.linalg

    xp = x.__array_namespace__()
    return exp(x[0]) * xp.sum(numpy.cos(x))


@functools.singledispatch
def generic(value):
    return value * 3


@generic.register
def _(value: float):
    return value * value


@program
def single_dispatch(x):
    return generic(x) * generic(float(x[0]))


@functools.cache
def fibonacci(a, n):
    return a * a if n < 2 else fibonacci(a, n - 1) + 0.1 * fibonacci(a, n - 2)


@program
def memoised(x):
    return fibonacci(x[0], 40)


@program
def memo_table_with_its_own_key(x):
    memo = {}

    def cube(value):
        if value not in memo:
            memo[value] = value**3
        return memo[value]

    first = x[0]
    return cube(first) * cube(first)


# Statements

SCRATCH = None
BUFFER = np.zeros(4)


def read_scratch():
    return SCRATCH * np.sum(BUFFER**2)


@program
def globals_as_scratch(x):
    global SCRATCH
    SCRATCH = x[0] * x[1]
    BUFFER[:] = x
    return read_scratch()


class Carrier(Exception):
    pass


@program
def exceptions_carry_values(x):
    y = x * 1
    try:
        y[0] = x[1] * x[2]
        raise Carrier(y[0] ** 2, f"at {y[0]:.3f}")
    except Carrier as error:
        return error.args[0] * y
    finally:
        y[1] = 0


@contextlib.contextmanager
def scaled_by(array, factor):
    array *= factor
    yield array[:2]
    array += factor


@program
def context_managers(x):
    y = x * x
    with scaled_by(y, x[0]) as (a, b), np.errstate(all="ignore"), contextlib.suppress(KeyError):
        y[3] = a * b
        {}["missing"]
    return y


@program
def matching(x):
    match {"kind": "pair", "values": (float(x[0]), Pair(x[1], x * 2))}:
        case {"values": (int(), _)}:
            return x
        case {"kind": "pair", "values": (float(a), Pair(b, rest))} if a > 0:
            return a * b * rest


@program
def output_is_not_a_dependency(x):
    print(x[0], f"{x[1]:.2f} {x!r}", "%g" % x[2], str(x), sep="|")  # noqa: UP031
    logging.getLogger("test").debug("at %s", x[0])
    with warnings.catch_warnings(action="ignore"):
        warnings.warn(f"at {x[0]}", stacklevel=2)
    return x**2


@program
def containers(x):
    queue = collections.deque(x, maxlen=3)
    queue.appendleft(x[0] ** 2)
    totals = collections.defaultdict(lambda: x * 2)
    totals["a"] += x**2
    items = [x[0]] * 2 + [x[1]]
    items += (x[2],)
    items.extend(x * x)
    items[:2] = x[2:]
    del items[2]
    table = dict(zip("ab", x)) | {"c": x[3]}
    table.update(d=table.pop("a") * table.setdefault("e", x[2]))
    return totals["a"] * queue[0] * queue[-1] + np.sum(np.sin(items)) * table.get("d")


@program
def copies(x):
    original = {"array": x * 2, "number": x[0] * x[1], "pair": Pair(float(x[2]), x)}
    clone = copy.deepcopy(original)
    clone["array"] *= clone["number"] * copy.copy(clone["pair"]).first
    return original["array"] * clone["array"]


# Classes


class Pair(NamedTuple):
    first: float
    second: np.ndarray

    def product(self):
        return self.first * self.second


@dataclass(frozen=True, slots=True)
class Frozen:
    value: float
    log: list = field(default_factory=list)


@dataclass
class Derived:
    base: np.ndarray
    power: InitVar[int] = 2
    result: np.ndarray = field(init=False)

    def __post_init__(self, power):
        self.result = self.base**power


@program
def records(x):
    pair = Pair(x[0], x)._replace(second=x * x)
    frozen = replace(Frozen(x[1]), value=x[1] * x[2])
    return pair.product() * frozen.value + Derived(x, 3).result + Derived(x).result


class Vector:
    __slots__ = ("data",)

    def __init__(self, data):
        self.data = data

    def __add__(self, other):
        return Vector(self.data + other.data) if isinstance(other, Vector) else NotImplemented

    def __rmul__(self, scale):
        return Vector(scale * self.data)

    def __imul__(self, other):
        self.data *= other.data
        return self

    def __neg__(self):
        return Vector(-self.data)

    def __abs__(self):
        return np.sqrt(np.sum(self.data**2))

    def __float__(self):
        return float(self.data[0])

    def __call__(self, other):
        return self.data @ other


class Window:
    def __init__(self, data):
        self.data = data

    def __getitem__(self, index):
        return self.data[index] ** 2

    def __setitem__(self, index, value):
        self.data[index] = np.sin(value)

    def __array__(self, dtype=None, copy=None):
        return self.data * 3


@program
def special_methods(x):
    v = -(x[0] * Vector(x) + 2.0 * Vector(x * x))
    v *= Vector(x)
    window = Window(x * 1)
    window[1] += x[2]
    return abs(v) * float(v) + v(x) + math.sin(v) + sum(window) * np.asarray(window)


class Countdown:
    def __init__(self, values):
        self.values, self.left = values, len(values)

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        return self.values[self.left] ** 2


@program
def iterators(x):
    countdown = Countdown(x)
    return next(countdown) * sum(countdown) + next(countdown, x[0])


class Doubling:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner):
        return getattr(instance, self.name) ** 2

    def __set__(self, instance, value):
        setattr(instance, self.name, 2 * value)


class Shape(abc.ABC):
    weight = Doubling()

    def __init__(self, sides):
        self.__sides = sides

    @property
    def sides(self):
        return self.__sides * 1.5

    @sides.setter
    def sides(self, value):
        self.__sides = np.cos(value)

    @abc.abstractmethod
    def area(self):
        return np.sum(self.sides**2)


class Square(Shape):
    def __init__(self, sides):
        super().__init__(sides + 1)
        self.weight = sides

    @functools.cached_property
    def corner(self):
        return super().sides[0] * self.sides

    def area(self):
        return super().area() * self.corner

    @classmethod
    def unit(cls, sides):
        return cls(cls.halved(sides))

    @staticmethod
    def halved(sides):
        return sides / 2

    def __getattr__(self, name):
        return self.sides[int(name[1:])]


@program
def inheritance_and_descriptors(x):
    square = Square.unit(x)
    square.sides += x
    return square.area() * square.weight * square.s2


class Namespace(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


@program
def attributes_kept_as_items(x):
    space = Namespace(a=x * 2)
    space.b = x[0]
    return space.a * space.values().__iter__().__next__() * space.b


@program
def coroutine(x):
    async def square():
        return x * x

    try:
        square().send(None)
    except StopIteration as stop:
        return stop.value


class Kind(enum.Enum):
    SQUARE = 2


@program
def local_class(x):
    class Scaled:
        factor = x[0] * x

        def __repr__(self):
            return f"Scaled({self.factor[0]})"

        def __matmul__(self, other):
            return self.factor * other ** Kind(2).value

    print([Scaled()], f"{x[0]}" in "0.7")
    return Scaled() @ x


class Settings(collections.abc.Mapping):
    def __init__(self, base):
        self.base = base

    def __getitem__(self, key):
        return self.base ** {"a": 2, "b": 3}[key]

    def __iter__(self):
        return iter("ab")

    def __len__(self):
        return 2


@program
def mappings(x):
    settings = Settings(x)
    return (lambda a, b: a * b)(**settings) + {**settings}["a"] * sum(settings.values())


# Numbers and arrays


@program
def numpys_iterators(x):
    out = np.zeros(4)
    for source, target in np.nditer([x, out], op_flags=[["readonly"], ["writeonly"]]):
        target[...] = source**2
    ramp = np.vectorize(lambda v, scale: v * v * scale if v > 0.5 else v)
    return out * ramp(x, x[0]) * np.broadcast(x, x[0]).size * sum(v for _, v in np.ndenumerate(x))


@program
def masked_arrays(x):
    return np.mean(np.ma.masked_less(x, 0.0)) ** 2


@program
def distributions(x):
    slope = scipy.stats.linregress(x, x**3).slope
    return slope * scipy.stats.norm(x[0], x[3]).logpdf(x) + scipy.special.softmax(x)


@program
def standard_library(x):
    spread = statistics.NormalDist(x[0], x[3]).cdf(x[2]) * statistics.median(x)
    return spread * colorsys.rgb_to_hls(x[0], x[2], x[3] / 4)[0] + fractions.Fraction(1, 3) * x[1]


@program
def arguments_that_repeat_defaults(x):
    return np.sum(np.reshape(x**3, (2, 2), order="C"), 0, None, None)


@program
def coercions(x):
    a = float(x[0]) * np.float64(x[1]) + np.asarray(x[2]) * x[3].item()
    return np.array([a, *x.tolist(), 1]) * np.array([[x[0]], [2.0]]) * x[1].sum() * x[2].real


@program
def lists_as_arrays(x):
    a, b = x[0], x[1]
    return np.sum([a, b * b]) * np.exp([a, b]) + [a, 1.0] * x[2:] + np.dot([a, b], (b, 3.0))


@program
def complex_intermediates(x):
    z = np.exp(1j * x) * (x + 2j)
    z.imag *= x
    w = complex(x[0], x[1]) ** 2
    return np.abs(z) * z.real + (z * z.conj()).imag + w.imag * abs(w) + w.conjugate().real


@program
def ufunc_options(x):
    out = x * x
    np.divide(1.0, x, out=out, where=x > 0)
    np.add(out[:2], x[2:], out[2:])
    np.sqrt(4.0, out=out[:1])
    total = np.empty(())
    np.sum(out, out=total)
    return out * total * np.multiply(x, 2, dtype=np.longdouble).astype(float)


@program
def views_of_every_kind(x):
    m = np.outer(x, x)
    m.T[1] *= x
    m.flat[::5] = x[:2]
    m.shape = (2, 8)
    windows = np.lib.stride_tricks.sliding_window_view(x, 2)
    return np.sum(windows**3) * m[1, ::-2] * m.flat[5] * np.broadcast_to(x[0], (4,))


@program
def constants_overwritten_later(x):
    weights, index = np.ones((600, 4)), np.array([0, 0, 1])
    y = np.sum((weights * x) ** 2) + np.sum((weights @ x) ** 2) + x[index] ** 2
    weights.fill(2.0)
    index[:] = 3
    y = y + np.sum(weights * x)
    np.random.default_rng(0).random(out=weights)
    return y / 600


@pytest.mark.parametrize("fn", PROGRAMS, ids=lambda fn: fn.__name__)
def test_derivatives(fn):
    check_grads(fn, (X,))


def test_an_active_value_passes_for_its_type():
    def observe(v):
        return (
            *(type(v), v.__class__, isinstance(v, float), isinstance(v, numbers.Real)),
            *(hasattr(v, "shape"), hasattr(v, "value"), hasattr(v, "__len__"), callable(v)),
            *(np.isscalar(v), np.iterable(v), np.ndim([v, v]), np.result_type(v), float(v) is v),
            *(str(v), repr([v]), f"{v:5.1f}", hash(v), round(v), int(v), bool(v), v in [1.5]),
            *(isinstance(v, collections.abc.Iterable), type(v * 2), type(np.sin(v)), 1 < v < 2),
        )

    for value in (1.5, np.float32(1.5), np.float64(1.5)):
        assert ax.vjp(lambda v: (v, observe(v)), value, has_aux=True)[2] == observe(value)


def test_functions_keep_their_identity_in_compiled_code():
    def observe(v):
        vector = Vector(v)
        return v, (hash(observe), repr(observe), f"{vector}" == object.__repr__(vector))

    assert ax.vjp(observe, 1.0, has_aux=True)[2] == observe(1.0)[1]


def test_errors_keep_their_type_and_their_line():
    def fn(x):
        y = x * 2
        return y[7]

    with pytest.raises(IndexError) as caught:
        ax.grad(fn).dispatched(X)
    assert "return y[7]" in [str(entry.statement).strip() for entry in caught.traceback]


@pytest.mark.parametrize(
    ("fn", "error"),
    [
        (lambda v: v / 0, ZeroDivisionError),
        (lambda v: math.sqrt(-v), ValueError),
        (lambda v: v[0], TypeError),
        (lambda v: operator.setitem(v, 0, 1), TypeError),
        (lambda v: len(v), TypeError),
        (lambda v: [*v], TypeError),
        (lambda v: v(), TypeError),
        (lambda v: v.shape, AttributeError),
        (lambda v: v + "text", TypeError),
        (lambda v: v * [1.0], TypeError),
        (lambda v: operator.iadd(np.arange(3), v), TypeError),
        (lambda v: operator.iadd(np.ones(3), v * np.ones((2, 3))), ValueError),
        (lambda v: cmath.sqrt(v, v), TypeError),
    ],
)
def test_an_active_float_raises_as_a_float_does(fn, error):
    with pytest.raises(error):
        fn(1.5)
    with pytest.raises(error):
        ax.grad(fn).dispatched(1.5)


def test_no_box_outlives_the_call():
    holder, log, memo, last = types.SimpleNamespace(), [], {}, None
    vector = Vector(None)

    def fn(v):
        global SCRATCH
        nonlocal last
        holder.pair = Pair(v * 2, [v * 3])
        log.append({"value": v * 4})
        memo[v] = last = SCRATCH = vector.data = Carrier.latest = v * 5
        return v * v

    assert ax.grad(ax.grad(fn)).dispatched(1.0) == 2
    kept = [holder.pair.first, *holder.pair.second, log[0]["value"], *memo, *memo.values()]
    kept += [last, SCRATCH, vector.data, Carrier.latest]
    assert [(type(v), v) for v in kept] == [(float, v) for v in (2, 3, 4, 1, 5, 5, 5, 5, 5)]


def test_code_that_is_never_reached_is_never_refused():
    def fn(v):
        if v > 10:
            import a_package_that_is_absent

            return a_package_that_is_absent.solve(float(str(v)))
        return v * v

    assert ax.grad(fn).dispatched(3.0) == 6


def test_a_formula_with_hundreds_of_terms(tmp_path):
    path = tmp_path / "formula.py"
    path.write_text("def formula(v):\n    return " + " + ".join(["v * v"] * 600))
    namespace = {}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    assert ax.grad(namespace["formula"]).dispatched(0.5) == 600
