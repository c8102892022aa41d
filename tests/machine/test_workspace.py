import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ast_xform.native import machine as mc
from tests.machine.kernels import compiled, from_source

STATE = mc.Workspace(0).state


def test_buffers_keep_apart_and_grow():
    def kernel(state, n):
        work = mc.begin(state)
        a = mc.buffer_apart(work, 0, n, np.float64, mc.null(np.float64), mc.null(np.int32))
        b = mc.buffer_apart(work, 0, n, np.float64, mc.advance(a, n), a)
        c = mc.buffer_apart(work, 0, n, np.float64, b, mc.advance(a, n))
        d, e = mc.buffer(work, 3, n, np.bool_), mc.stack_buffer(3, np.int32)
        for i in range(n):
            a[i], b[i], c[i], d[i], e[i % 3] = 1, 10, 100, 7, 1000
        total = 0.0
        for i in range(n):
            total += a[i] + b[i] + c[i] + d[i] + e[i % 3]
        top = mc.rewind(mc.push(work, mc.tape_start(work), a, b, d, e), 4)
        return total, (top[0] | top[1] | top[2] | top[3]) % 64

    space, fill = mc.Workspace(4), compiled(kernel, STATE, 0)
    for n in (0, 1, 8, 16, 5000, 3, 100_000):
        assert fill(space.state, n) == (1112 * n, 0)


def test_tape_and_kept_storage_survive_growth():
    def kernel(state, n):
        work = mc.begin(state)
        top = mc.tape_start(work)
        for i in range(n):
            kept = mc.keep(work, i + 1, np.int32)
            kept[0] = kept[i] = i
            position = mc.mark(work)
            scratch = mc.keep(work, 50 * i + 1, np.float64)
            scratch[0] = scratch[50 * i] = -1.0
            mc.release(work, position)
            top = mc.push(work, top, kept, i / 4, mc.cast(i, np.float32), i % 2 == 0, -i, 5)
        out = mc.new_array((n, 7), np.float64)
        for i in range(n - 1, -1, -1):
            top, row = mc.rewind(top, 6), mc.advance(mc.address(out), 7 * i)
            kept = mc.peek_pointer(top, 0, np.int32)
            row[0], row[1], row[2] = kept[0], kept[i], mc.peek(top, 1, np.float64)
            row[3], row[4] = mc.peek(top, 2, np.float32), mc.peek(top, 3, np.bool_)
            row[5], row[6] = mc.peek(top, 4, np.int64), mc.peek(top, 5, np.int64)
        return (out,)

    record = compiled(kernel, STATE, 0)
    tracemalloc.start()
    try:
        space = mc.Workspace(0)
        for n in (0, 5, 4000, 70, 4000):
            i = np.arange(n)
            expected = np.column_stack([i, i, i / 4, i, i % 2 == 0, -i, np.full(n, 5)])
            assert_array_equal(record(space.state, n)[0], expected)
        held = tracemalloc.get_traced_memory()[0]
        for _ in range(5):
            record(space.state, 4000)
        assert tracemalloc.get_traced_memory()[0] < held + 100_000
        del space
        assert tracemalloc.get_traced_memory()[0] < held / 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "allocation",
    ["buffer(work, 0, n, T)", "keep(work, n, T)", "address(new_array((n, 1), T))"],
)
def test_absurd_allocations_raise_memory_error(allocation):
    source = f"""
        def kernel(state, n):
            work = begin(state)
            p = {allocation}
            p[n - 1] = 3.0
            return (p[n - 1],)
        """
    space, allocate = mc.Workspace(1), compiled(from_source(source, T=np.float64), STATE, 0)
    for n in (-1, 2**55, 2**61, 2**63 - 1):
        with pytest.raises(MemoryError):
            allocate(space.state, n)
        assert allocate(space.state, 10) == (3.0,)
