"""The instruction set that lowered code calls, and the compiler for it.

A kernel is one flat Python function of scalar loops over raw pointers, with masked SIMD in its
innermost loops. Dtypes are NumPy scalar classes. Counts, offsets and strides are in elements.

compiling
    compile_kernel(function, [(dtype, ndim or None, contiguous, writable), ...])
    A kernel returns None or a tuple of scalars and arrays. It compiles fastest if each name keeps
    one type, so start a float32 sum with `cast(0.0, np.float32)` and a vector one with `splat`.
    Besides the instructions it may use `if`, `while`, `for` over a `range`, tuples, `abs`, `min`,
    `max`, `int`, `float`, `bool`, and an array's `shape`, `size`, `len` and single elements.
    Numba's own library (`math.*`, `np.*` functions, slices, jitted functions) is not available.
arrays and pointers
    address(array), stride(array, axis), new_array(shape, dtype), p[i], p[i] = v, advance(p, k),
    as_word(p), null(dtype), stack_buffer(count, dtype)
workspace
    Workspace(slots).state, work = begin(state), buffer(work, slot, count, dtype),
    buffer_apart(work, slot, count, dtype, *pointers), keep(work, count, dtype), mark(work),
    kept_bytes(work), release(work, position). An allocation that fails raises MemoryError.
tape
    top = tape_start(work), top = push(work, top, *items), top = rewind(top, n),
    peek(top, k, dtype), peek_pointer(top, k, dtype), peek_lanes(top, k, count)
vectors
    LANES, lanes(remaining), iota(start), splat(x), lane_of(v, k), load(p, offset, mask),
    store(p, offset, v, mask), load_strided(p, offset, stride, mask),
    store_strided(p, offset, stride, v, mask), gather(p, offsets, mask),
    scatter(p, offsets, v, mask), scatter_add(p, offsets, v, mask),
    load_short(p, offset, remaining, last), store_short(p, offset, v, remaining, last),
    load_rows(p, offset, width, mask), store_rows(p, offset, columns, mask),
    gather_rows(p, offsets, width, mask), scatter_add_rows(p, offsets, columns, mask),
    scatter_rows(p, offsets, columns, mask), prefetch(p, offset),
    reduce_add, reduce_mul, reduce_max, reduce_min, reduce_any, reduce_all
lanes that each run an iteration of their own
    load_lanes(p, offset, step, mask), store_lanes(p, offset, step, v, mask), count_lanes(mask),
    store_packed(p, offset, v, mask), depth = push_lanes(work, depth, mask, *items),
    top_of_lanes(work, depth, mask, dtype)
arithmetic, on scalars, vectors or a mix
    Python's operators, with NumPy's results: dtypes are kept, integers wrap and nothing traps.
    Integer literals adapt to the other operand, and so does a float64 scalar beside a float32.
    cast(x, dtype), select(c, a, b), fma, chain, chain_add, absolute, maximum, minimum, sqrt,
    floor, ceil, trunc, rint, copysign, isnan, isinf, isfinite, floor_divide, remainder, power,
    power_below,
    shift_left, shift_right, add_overflows, subtract_overflows, multiply_overflows
maths, within 3 ulp
    exp, expm1, log, log1p, tanh, sinh, cosh, sin, cos, and libm("atan2", a, b) for the rest
products
    matmul(work, m, n, k, a, a_row_stride, a_column_stride, b, b_row_stride, b_column_stride,
    c, c_row_stride, mode), and matmul_here(m, n, k, ...) within a part
transforms
    fourier(data, roots, scratch, outer, n, inner)
threads
    chunks = chunk_count(rows, cost, overhead), share(part, chunks, *operands),
    chunk_start(rows, chunks, chunk), work = begin_within(slots_from(work, slot), slot)
Python
    call_out(callee, *operands), held(position, ndim, dtype), copy_elements(target, source, count),
    clock = start_clock(), is_interrupted(clock)
"""

from .arithmetic import (
    absolute,
    add_overflows,
    ceil,
    chain,
    chain_add,
    copysign,
    floor,
    floor_divide,
    fma,
    from_front,
    is_outside,
    isfinite,
    isinf,
    isnan,
    maximum,
    minimum,
    multiply_overflows,
    rint,
    shift_left,
    shift_right,
    sqrt,
    subtract_overflows,
    trunc,
)
from .arrays import address, new_array, stride
from .compiler import compile_kernel
from .fourier import LINES_AT_ONCE, fourier
from .host import HAS_CHEAP_MASKS, LANES
from .lockstep import count_lanes, load_lanes, push_lanes, store_lanes, store_packed, top_of_lanes
from .maths import cos, cosh, exp, expm1, log, log1p, power, power_below, sin, sinh, tanh
from .memory import as_word, null, stack_buffer
from .parts import LEAST_SHARED_COST, Part, chunk_count, chunk_start, share
from .products import matmul, matmul_here
from .python import Callee, call_out, copy_elements, held
from .rows import gather_rows, load_rows, scatter_add_rows, scatter_rows, store_rows
from .signals import STEPS_TO_POLL, is_interrupted, start_clock
from .values import advance, cast, select, splat
from .vector_maths import libm, remainder
from .vectors import (
    gather,
    iota,
    lane_of,
    lanes,
    load,
    load_short,
    load_strided,
    prefetch,
    reduce_add,
    reduce_all,
    reduce_any,
    reduce_max,
    reduce_min,
    reduce_mul,
    scatter,
    scatter_add,
    store,
    store_short,
    store_strided,
)
from .workspace import (
    Workspace,
    begin,
    begin_within,
    buffer,
    buffer_apart,
    keep,
    kept_bytes,
    mark,
    peek,
    peek_lanes,
    peek_pointer,
    push,
    release,
    rewind,
    slots_from,
    tape_start,
)

__all__ = [
    "HAS_CHEAP_MASKS",
    "LANES",
    "LEAST_SHARED_COST",
    "LINES_AT_ONCE",
    "STEPS_TO_POLL",
    "Callee",
    "Part",
    "Workspace",
    "absolute",
    "add_overflows",
    "address",
    "advance",
    "as_word",
    "begin",
    "begin_within",
    "buffer",
    "buffer_apart",
    "call_out",
    "cast",
    "ceil",
    "chain",
    "chain_add",
    "chunk_count",
    "chunk_start",
    "compile_kernel",
    "copy_elements",
    "copysign",
    "cos",
    "cosh",
    "count_lanes",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "fma",
    "fourier",
    "from_front",
    "gather",
    "gather_rows",
    "held",
    "iota",
    "is_interrupted",
    "is_outside",
    "isfinite",
    "isinf",
    "isnan",
    "keep",
    "kept_bytes",
    "lane_of",
    "lanes",
    "libm",
    "load",
    "load_lanes",
    "load_rows",
    "load_short",
    "load_strided",
    "log",
    "log1p",
    "mark",
    "matmul",
    "matmul_here",
    "maximum",
    "minimum",
    "multiply_overflows",
    "new_array",
    "null",
    "peek",
    "peek_lanes",
    "peek_pointer",
    "power",
    "power_below",
    "prefetch",
    "push",
    "push_lanes",
    "reduce_add",
    "reduce_all",
    "reduce_any",
    "reduce_max",
    "reduce_min",
    "reduce_mul",
    "release",
    "remainder",
    "rewind",
    "rint",
    "scatter",
    "scatter_add",
    "scatter_add_rows",
    "scatter_rows",
    "select",
    "share",
    "shift_left",
    "shift_right",
    "sin",
    "sinh",
    "slots_from",
    "splat",
    "sqrt",
    "stack_buffer",
    "start_clock",
    "store",
    "store_lanes",
    "store_packed",
    "store_rows",
    "store_short",
    "store_strided",
    "stride",
    "subtract_overflows",
    "tanh",
    "tape_start",
    "top_of_lanes",
    "trunc",
]
