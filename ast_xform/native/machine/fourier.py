"""The discrete Fourier transform, by Stockham's algorithm on separate real and imaginary parts.

A stage splits each transform into `radix` shorter ones, whose elements end up side by side. So the
vectors run across the transforms, and there is no reordering at the end.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from numba.core import types

from .arithmetic import floor_divide, fma, minimum
from .control import Variable, loop, subroutine, when
from .host import LANES
from .memory import stack_buffer
from .values import Operand, Value, advance, cast, select, splat, value
from .vectors import lanes, load_strided, store_strided

LINES_AT_ONCE = 2 * LANES
_MOST_STAGES = 40
Complex = tuple[Value, Value]


class _Parts(NamedTuple):
    """Complex numbers whose imaginary parts lie `gap` after the real ones."""

    start: Value
    gap: Value

    def item(self, k: Operand) -> Complex:
        return self.start[k], self.start[self.gap + k]

    def load(self, k: Value, mask: Value, step: Operand = 1) -> Complex:
        real, imag = (load_strided(self.start, at, value(step), mask) for at in (k, self.gap + k))
        return real, imag

    def store(self, k: Value, z: Complex, mask: Value, step: Operand = 1) -> None:
        store_strided(self.start, k, value(step), z[0], mask)
        store_strided(self.start, self.gap + k, value(step), z[1], mask)


def _times(a: Complex, b: Complex) -> Complex:
    return fma(a[0], b[0], -(a[1] * b[1])), fma(a[0], b[1], a[1] * b[0])


def _butterfly(z: list[Complex]) -> list[Complex]:
    """The transform of two or four numbers."""
    if len(z) == 2:
        (a, b), (c, d) = z
        return [(a + c, b + d), (a - c, b - d)]
    (even_sum, even_gap), (odd_sum, odd_gap) = _butterfly(z[::2]), _butterfly(z[1::2])
    first, third = _butterfly([even_sum, odd_sum])
    second, fourth = _butterfly([even_gap, (odd_gap[1], -odd_gap[0])])
    return [first, second, third, fourth]


@contextmanager
def _vectors(count: Value) -> Iterator[tuple[Value, Value]]:
    with loop(0, count, LANES) as k:
        yield k, lanes(count - k)


def _stage(
    old: _Parts, new: _Parts, roots: _Parts, radix: Value, done: Value, width: Value
) -> None:
    """`done` is the product of the earlier radices, and `width` the number of lines."""
    length, run = floor_divide(roots.gap, done * radix), done * width
    for size in (2, 4):
        with when(radix == size), loop(0, length) as p:
            twiddles = [roots.item(p * done * j) for j in range(1, size)]
            with _vectors(run) as (q, mask):
                given = [old.load(q + run * (p + length * k), mask) for k in range(size)]
                first, *rest = _butterfly(given)
                for j, z in enumerate([first, *map(_times, rest, twiddles)]):
                    new.store(q + run * (p * size + j), z, mask)
    is_odd = (radix & 1) != 0
    with when(is_odd), loop(0, length) as p, loop(0, radix) as out, _vectors(run) as (q, mask):
        sums, turn = [Variable(splat(value(0.0))) for _ in range(2)], Variable(0)
        with loop(0, radix) as k:
            z = old.load(q + run * (p + length * k), mask)
            for total, term in zip(sums, _times(z, roots.item(turn.get() * done * length))):
                total.set(total.get() + term)
            turn.set(turn.get() + out - select(turn.get() + out < radix, 0, radix))
        z = _times((sums[0].get(), sums[1].get()), roots.item(p * done * out))
        new.store(q + run * (p * radix + out), z, mask)


def _radices(n: Value, radices: Value) -> Value:
    """Store the factors of `n`, fours first, and give their number."""
    rest, count, factor = Variable(n), Variable(0), Variable(4)
    with loop(0, minimum(n + 8, _MOST_STAGES + 8)), when(rest.get() > 1):
        quotient, tried = floor_divide(rest.get(), factor.get()), factor.get()
        divides = quotient * tried == rest.get()
        radices[count.get()] = tried
        count.set(count.get() + cast(divides, types.int64))
        rest.set(select(divides, quotient, rest.get()))
        following = select(tried == 4, 2, (tried + 1) | 1)
        factor.set(select(divides, tried, following))
    return count.get()


@subroutine
def _fourier(
    data: Value, roots: Value, scratch: Value, outer: Value, n: Value, inner: Value
) -> Operand:
    radices = stack_buffer(value(_MOST_STAGES), types.int64)
    stages, whole = _radices(n, radices), _Parts(data, outer * n * inner)
    are_rows = inner == 1  # then the lines that go together are whole rows, which are turned
    count, step = select(are_rows, outer, inner), select(are_rows & (outer > 1), n, 1)
    with loop(0, select(are_rows, 1, outer)) as i, loop(0, count, LINES_AT_ONCE) as first:
        width, start = minimum(count - first, LINES_AT_ONCE), i * n * inner + first * step
        is_whole = (width == inner) & (step == 1)
        rows, length = select(is_whole, 1, n), select(is_whole, n * inner, width)

        def side(stage: Value, gap: Value = n * width + LANES) -> _Parts:
            return _Parts(advance(scratch, (stage & 1) * 2 * gap), gap)

        with loop(0, rows) as row, _vectors(length) as (k, mask):
            given = whole.load(start + row * inner + k * step, mask, step)
            side(value(0)).store(row * width + k, given, mask)
        done = Variable(1)
        with loop(0, stages) as stage:
            _stage(
                side(stage), side(stage + 1), _Parts(roots, n), radices[stage], done.get(), width
            )
            done.set(done.get() * radices[stage])
        with loop(0, rows) as row, _vectors(length) as (k, mask):
            found = side(stages).load(row * width + k, mask)
            whole.store(start + row * inner + k * step, found, mask, step)
    return 1


def fourier(data: Value, roots: Value, scratch: Value, *extents: Operand) -> None:
    """Transform in place the axis `n` of an array of shape `(2, outer, n, inner)`.

    `roots` has the two parts of `exp(-2j * pi * arange(n) / n)`, and no prime factor of `n` is
    above 13. `scratch` has room for `4 * (n * min(outer * inner, LINES_AT_ONCE) + LANES)` numbers.
    """
    _fourier(data, roots, scratch, *(cast(n, types.int64) for n in extents))
