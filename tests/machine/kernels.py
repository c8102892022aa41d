"""Build kernels from text, with argument types read off the arguments."""

import textwrap

import numpy as np

from ast_xform.native import machine


def describe(argument):
    if isinstance(argument, np.ndarray):
        flags = argument.flags
        return argument.dtype.type, argument.ndim, flags.c_contiguous, flags.writeable
    return np.asarray(argument).dtype.type, None, False, False


def compiled(function, *examples):
    return machine.compile_kernel(function, [describe(x) for x in examples])


def run(function, *arguments):
    return compiled(function, *arguments)(*arguments)


def from_source(source, **names):
    scope = {"np": np, **vars(machine), "__name__": __name__, **names}
    exec(textwrap.dedent(source), scope)
    return scope["kernel"]


def evaluate(expressions, x, y, dtype=None):
    """Each expression in `a` and `b` over the arrays: as scalars, then as vectors."""
    scalars = "; ".join(f"s[{i} * n + j] = {text}" for i, text in enumerate(expressions))
    vectors = "; ".join(f"store(v, {i} * n + j, {text}, m)" for i, text in enumerate(expressions))
    kernel = from_source(f"""
        def kernel(x, y, out):
            n = x.size
            p, q, s = address(x), address(y), address(out)
            v = advance(s, stride(out, 0))
            for j in range(n):
                a, b = p[j], q[j]
                {scalars}
            for j in range(0, n, LANES):
                m = lanes(n - j)
                a, b = load(p, j, m), load(q, j, m)
                {vectors}
        """)
    out = np.zeros((2, len(expressions), x.size), dtype or x.dtype)
    run(kernel, x, y, out)
    return out


def pairs(values, dtype):
    """Every pair of the values, as two flat arrays."""
    return [grid.ravel() for grid in np.meshgrid(*[np.array(values, dtype)] * 2)]
