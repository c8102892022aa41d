"""Programs whose objects have special methods, under traced conditions and in loops."""

import contextlib
import dataclasses
import functools
import math

import numpy as np

import ast_xform as ax
from tests.staging.programs import TABLE, VECTORS, tried_on


class Vector:
    def __init__(self, a, b):
        self.a, self.b = a, b

    def __add__(self, other):
        return Vector(self.a + other.a, self.b + other.b)

    def __radd__(self, other):
        return self if other == 0 else NotImplemented

    def __mul__(self, k):
        return Vector(self.a * k, self.b * k) if k > 0 else -self

    __rmul__ = __mul__

    def __neg__(self):
        return Vector(-self.a, -self.b)

    def __abs__(self):
        return math.sqrt(self.a**2 + self.b**2)

    def __lt__(self, other):
        return abs(self) < abs(other)

    def __eq__(self, other):
        return self.a == other.a and self.b == other.b

    def __iter__(self):
        yield self.a if self.a > 0 else -self.a
        yield self.b


@tried_on(VECTORS)
def operator_methods(x):
    v = start = Vector(x[0], x[1])
    for k in x:
        v += k * v
        if v > start * 9:
            v = sum([v, -start])
    first, second = v
    return first, second, abs(v), v != start


@tried_on(VECTORS)
def objects_made_in_a_loop_can_change(x):
    v = Vector(x[0], x[1])
    for k in x:
        v = v + Vector(k, k)
    v.a += 1
    if x[0] > 0:
        pair = [x[0], x[1]]
    else:
        pair = [x[1], 2 * x[0]]
    pair[0] += 1
    return v.a, pair


class Meter:
    def __init__(self):
        self.total, self.uses, self.__limit = 0.0, 0, 1.0

    def __iadd__(self, v):
        self.total += v
        return self

    def __getitem__(self, k):
        self.uses += 1
        return self.total

    def __setitem__(self, k, v):
        self.total = v * k

    def __bool__(self):
        self.uses += 1
        return bool(self.total > 1)

    def __getattr__(self, name):
        if name != "missing":
            raise AttributeError(name)
        self.uses += 1000
        return 1.0

    def __enter__(self):
        self.uses += 10

    def __exit__(self, *raised):
        self.uses += 100

    @property
    def limit(self):
        self.uses += 1
        return self.__limit

    @limit.setter
    def limit(self, v):
        self.__limit = v if v > 0 else 0.0

    @functools.cached_property
    def first(self):
        return self.total if self.total > 0 else 0.0


class Doubled(Meter):
    @property
    def twice(self):
        return 2 * super().limit


@contextlib.contextmanager
def counted(meter):
    meter.uses += 7
    yield meter
    meter.uses *= 2


@tried_on(VECTORS)
def special_methods_have_effects(x):
    meter, total = Doubled(), 0.0
    for v in x:
        meter += v
        total += meter.first
        if v > 0:
            with meter, counted(meter), np.errstate(all="ignore"):
                total += meter[:] + meter.twice
        elif meter:
            meter.limit += v * meter.missing
            meter[2] += 1
    return total, meter.total, meter.uses, meter.limit


@dataclasses.dataclass
class Clamped:
    value: float
    meter: dataclasses.InitVar[Meter]

    def __post_init__(self, meter):
        if self.value < 0:
            self.value = 0.0
            meter.uses += 1


@tried_on(VECTORS)
def dataclasses_finish_converted(x):
    meter, total = Meter(), 0.0
    for v in x:
        total += Clamped(v, meter).value
    return total, meter.uses


@dataclasses.dataclass
class Ball:
    height: float


@tried_on(VECTORS)
def dataclasses_are_replaced(x):
    ball = Ball(x[0])
    while ball.height < 5:
        ball = dataclasses.replace(ball, height=ball.height + 2)
    return ball.height


@ax.do_not_convert
def _pure(v, k=2):
    return np.sin(v) * TABLE[k] + math.pi + Vector(v, 1.0).b


@tried_on(VECTORS)
def pure_unconverted_code(x):
    total = x[0]
    while total < 20:
        total += abs(_pure(total))
    return total
