import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from numpy.testing import assert_array_equal

from ast_xform.native import machine as mc
from tests.machine.kernels import compiled, from_source, run


def checked_copy(x):
    out = mc.new_array((x.shape[0],), np.float32)
    for i in range(len(x)):
        item = mc.address(x)[i * mc.stride(x, 0)]
        if item < 0:
            return None
        mc.address(out)[i] = item
    return out, x, x.size


def test_results_are_ordinary_arrays_and_no_reference_leaks():
    x = np.arange(9.0)[::-2]
    x.flags.writeable = False
    copy, references = compiled(checked_copy, x), sys.getrefcount(x)
    out, same, size = copy(x)
    assert_array_equal(out, x.astype(np.float32), strict=True)
    assert same is x and size == 5
    assert type(out) is np.ndarray and out.flags.owndata and out.flags.writeable
    alone = np.empty(1)
    assert sys.getrefcount(out) == sys.getrefcount(alone)
    assert sys.getrefcount(x) == references + 1
    assert copy(-x) is None


def test_calls_from_several_threads():
    inputs = [np.arange(n, dtype=float) for n in range(1000, 1200)]
    with ThreadPoolExecutor(4) as pool:
        for x, (out, _, _) in zip(inputs, pool.map(compiled(checked_copy, inputs[0]), inputs)):
            assert_array_equal(out, x)


def test_scalars_cross_the_boundary():
    def kernel(a, b, c, d, e):
        return a, b, not c, d, e, 3, True, mc.sqrt(4.0), mc.new_array((), np.bool_)

    arguments = 0.1, np.float32(0.1), np.True_, np.int32(-5), np.uint64(2**64 - 1)
    echo = compiled(kernel, *arguments)
    *scalars, array = echo(*arguments)
    assert scalars == [0.1, float(np.float32(0.1)), False, -5, 2**64 - 1, 3, True, 2.0]
    assert array.shape == () and array.dtype == bool
    with pytest.raises(OverflowError):
        echo(0.1, 0.1, True, 2**70, 0)
    with pytest.raises(TypeError):
        echo(0.1)


def test_control_flow_means_what_it_does_in_python():
    def kernel(start, stop, step):
        count, last = 0, -1
        for i in range(start, stop, step):
            if i % 7 == 3 and count > 0:
                continue
            count, last = count + 1, i
            if count > 20 or i == 13:
                break
        while count // 2 > 1:
            count -= 3
        return count, last, min(start, stop), max(start, stop, 2), abs(step), 1 if step > 0 else 2

    native = compiled(kernel, 0, 0, 0)
    for bounds in [(0, 50, 1), (40, -9, -3), (5, 5, 1), (9, 1, 2), (0, 2**63 - 1, 2**62)]:
        assert native(*bounds) == kernel(*bounds)
    assert native(0, 1, 0) is None  # it gives up, and Python raises


def test_a_name_may_change_type():
    def kernel(n):
        total = 0
        for i in range(n):
            t = i + 2**60
            last = t & 1
            t = 0.5
            total = total + mc.splat(t) * last
        return (mc.reduce_add(total),)

    assert run(kernel, 4) == (mc.LANES,)


@pytest.mark.parametrize(
    "result", ["x[1:]", "load(x, 0)", "1 if splat(1.0) else 0", "libm('no', 1)"]
)
def test_misuse_is_a_typing_error(result):
    with pytest.raises(TypingError):
        run(from_source(f"def kernel(x): return ({result},)"), np.ones(2))


def test_other_numba_code_keeps_its_meaning():
    def kernel(x):
        return (x * 0.1,)

    x = np.float32(3)
    assert run(kernel, x) == (float(x * np.float32(0.1)),)
    assert numba.njit(kernel)(x) == (3 * 0.1,)


def test_constants_tuples_and_elements():
    third = np.float32(1 / 3)

    def kernel(x, n):
        out = mc.new_array((2, 3), np.float64)
        rows, columns = x.shape
        step = 1
        while step < n:
            for i in range(0, rows, step):
                for j in range(columns):
                    out[i, j] = x[i, j] * third + step
            step *= 2
        if n > 100:
            return out, 0, -np.inf
        return out, 1, np.float32(n)

    x = np.arange(6.0, dtype=np.float32).reshape(3, 2).T
    out, *rest = run(kernel, x, 3)
    assert_array_equal(out, x * third + np.float32([[2], [1]]))
    assert rest == [1, 3.0]


def test_long_argument_lists_and_results():
    items = ", ".join(f"n + {i}" for i in range(40))
    words = ", ".join(f"peek(top, {i}, np.int64)" for i in range(40))
    kernel = from_source(f"""
        def kernel(state, n):
            work = begin(state)
            top = rewind(push(work, tape_start(work), {items}), 40)
            return {words}
        """)
    space = mc.Workspace(0)
    assert run(kernel, space.state, 5) == tuple(range(5, 45))
