"""A derivative that is lost is refused at the line that loses it, if it reaches the result."""

import array
import ctypes
import decimal
import fractions
import inspect
import io
import json
import math
import pathlib
import pickle
import struct
import tempfile
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.ndimage
import scipy.special

import ast_xform as ax

LOSERS = []
X = np.array([0.7, 1.3])
MEMO = {0.7: 0.49}
sourceless = eval("lambda v: v * v")
sourceless_store = eval("lambda holder, v: holder.found.update(square=v * v)")


def squares():
    value = 0.0
    while True:
        value = yield value * value


SQUARER = squares()
next(SQUARER)


class Wrapping(np.ndarray):
    def __array_wrap__(self, array, context=None, return_scalar=False):
        return array + 1


def loses(fn):
    LOSERS.append(fn)
    return fn


@loses
def text(x):
    digits = str(x[0])  # lost
    return float(digits.strip())


@loses
def f_string(x):
    return float(f"{x[0]:.17g}")  # lost


@loses
def percent_format(x):
    return np.array(("%r %r" % tuple(x.tolist())).split(), float)[0]  # lost # noqa: UP031


@loses
def serialised(x):
    return json.loads(json.dumps({"value": float(x[0])}))["value"]  # lost


@loses
def pickled(x):
    return pickle.loads(pickle.dumps(x))[0]  # lost


@loses
def packed(x):
    return struct.unpack("d", struct.pack("d", x[0]))[0]  # lost


@loses
def raw_bytes(x):
    return np.frombuffer(x.tobytes())[0]  # lost


@loses
def reinterpreted(x):
    return (x.view(np.int64) + 0).view(float)[0]  # lost


@loses
def stream(x):
    buffer = io.StringIO()
    print(x[0], file=buffer)  # lost
    return float(buffer.getvalue())


@loses
def text_file(x):
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "value.txt")
        path.write_text(str(x[0]))  # lost
        with open(path) as file:
            return float(file.readline())


@loses
def binary_file(x):
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/values", x)  # lost
        return np.load(f"{folder}/values.npy")[0]


@loses
def structured_array(x):
    table = np.zeros(2, [("a", float), ("n", int)])
    table["a"][:] = x  # lost
    return table["a"][0]


@loses
def running_generator(x):
    return SQUARER.send(x)[0]  # lost


@loses
def typed_array(x):
    values = array.array("d", [0.0])
    values[0] = x[0]  # lost
    return sum(values)


@loses
def through_memoryview(x):
    return memoryview(x)[0]  # lost


@loses
def foreign_number(x):
    return ctypes.c_double(x[0]).value  # lost


@loses
def integer_ratio(x):
    n, d = float(x[0]).as_integer_ratio()  # lost
    return (n * 4 // 2) / (d << 1)


@loses
def fraction(x):
    exact = fractions.Fraction(x[0])  # lost
    return float(exact * exact)


@loses
def decimal_number(x):
    return float(decimal.Decimal(float(x[0])) * 2)  # lost


@loses
def memo_table(x):
    return MEMO[x[0]]  # lost


@loses
def memo_table_get(x):
    return MEMO.get(x[0], 0.0)  # lost


@loses
def compiled_routine(x):
    return scipy.special.itstruve0(x)[1]  # lost


@loses
def compiled_routine_writes(x):
    out = np.zeros(2)
    scipy.special.itstruve0(x, out=out)  # lost
    return out[0]


@loses
def callback(x):
    return scipy.ndimage.generic_filter(np.ones(2), lambda near: near[0] * x[0], 1)[0]  # lost


@loses
def generator_into_compiled_code(x):
    return array.array("d", (v * v for v in x))[0]  # lost


@loses
def no_source(x):
    return sourceless(x)[0]  # lost


@loses
def no_source_writes(x):
    holder = types.SimpleNamespace(found={})
    sourceless_store(holder, x)  # lost
    return holder.found["square"][0]


@loses
def write_through_memoryview(x):
    y = x * x
    memoryview(y)[0] = 2.0  # lost
    return y[0]


@loses
def shuffle_that_shows_no_change(x):
    y = x - ax.stop_gradient(x)
    np.random.default_rng(3).shuffle(y)  # lost
    return y[0]


@loses
def evaluated(x):
    return eval("x * 2")[0]  # lost


@loses
def subclass(x):
    return np.asarray(x.view(Wrapping) * 2)[0]  # lost


@loses
def bisection(x):
    low, high = 0.0, 2.0
    while high - low > 1e-9:
        middle = (low + high) / 2  # lost
        if middle * middle < x[0]:
            low = middle
        else:
            high = middle
    return low


@loses
def bisection_of_arrays(x):
    low, high = np.zeros(2), x + 1
    for _ in range(30):
        middle = low + 0.5 * (high - low)  # lost
        low, high = np.where(middle**2 < x, middle, low), np.where(middle**2 < x, high, middle)
    return high[0]


@loses
def halved_steps(x):
    root, step = 1.0, 0.5
    for _ in range(30):
        root += step * math.copysign(1.0, x[0] - root * root)
        step /= 2  # lost
    return root


@loses
def under_a_handler(x):
    try:
        return float(repr(float(x[0])))  # lost
    except Exception:
        return 0.0


@pytest.mark.parametrize("fn", LOSERS, ids=lambda fn: fn.__name__)
@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_refused_at_its_line(fn, mode):
    with pytest.raises(ax.NoDerivativeError, match="rule") as caught:
        ax.jacobian(fn, mode=mode).dispatched(X) if mode == "reverse" else ax.jvp(fn, [X], [X])
    lines, first = inspect.getsourcelines(fn)
    line = first + next(k for k, text in enumerate(lines) if "# lost" in text)
    assert (caught.value.origin.file, caught.value.origin.line) == (__file__, line)


@pytest.mark.parametrize("fn", LOSERS, ids=lambda fn: fn.__name__)
def test_harmless_if_it_does_not_reach_the_result(fn):
    def selected(x):
        return np.where([True, False], x**2, fn(x))[0] + ax.stop_gradient(fn(x)) + (fn(x) > 0)

    np.testing.assert_allclose(ax.grad(selected).dispatched(X), [1.4, 0])
    assert ax.jvp(selected, [X], [np.ones(2)]) == pytest.approx((selected(X), 1.4))


def test_a_second_derivative_is_not_lost_behind_a_zero_first():
    with pytest.raises(ax.NoDerivativeError):
        ax.grad(ax.grad(lambda v: (float(str(v)) - 1) ** 2)).dispatched(1.0)


def test_a_class_pattern_that_runs_code_is_refused():
    class Circle:
        def __init__(self, radii):
            self.radii = radii

        @property
        def areas(self):
            return np.pi * self.radii**2

    def fn(x):
        match Circle(x):
            case Circle(areas=areas):
                return areas[0]

    with pytest.raises(ax.NoDerivativeError, match="pattern"):
        ax.grad(fn).dispatched(X)


def test_threads_are_refused():
    def pooled(x):
        with ThreadPoolExecutor(1) as pool:
            return sum(pool.map(math.sin, x))

    def started(x):
        out = np.zeros(2)
        worker = threading.Thread(target=lambda: np.sin(x, out=out))
        worker.start()
        worker.join()
        return out[0]

    for fn in (pooled, started):
        with pytest.raises(ax.NoDerivativeError, match="thread"):
            ax.grad(fn).dispatched(X)


def test_each_thread_has_its_own_derivatives():
    def fn(v):
        return sum(math.sin(v * k) for k in range(2000))

    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(ax.grad(fn).dispatched, [0.1, 0.2, 0.3, 0.4]))
    k = np.arange(2000)
    np.testing.assert_allclose(got, [np.sum(k * np.cos(v * k)) for v in (0.1, 0.2, 0.3, 0.4)])


def test_a_bisection_of_constants_and_a_line_search_are_not_refused():
    def fn(v):
        low, high, step = 0.0, 2.0, 1.0
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if middle * middle < 2 else (low, middle)
        while (v - step * v) ** 2 < 0.5 * v * v:
            step /= 2
        return low * step * v

    assert ax.grad(fn)(1.0) == pytest.approx(math.sqrt(2) / 4)


def test_resizing_in_place_is_refused_even_under_a_handler():
    def fn(x):
        squares = x * x
        try:
            squares.resize(3, refcheck=False)
        except Exception:
            return x[0]
        return squares.sum()

    with pytest.raises(ax.NoDerivativeError, match="resized"):
        ax.grad(fn)(X)
