import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ast_xform.native import machine as mc
from tests.machine.kernels import compiled, evaluate, pairs

SHARED = [
    *(f"a {op} b" for op in "+ - * < <= > >= == != // %".split()),
    *"-a absolute(a) floor(a) ceil(a) trunc(a) isnan(a) isinf(a) isfinite(a)".split(),
    "floor_divide(a, b)",
    "remainder(a, b)",
    "a * 3 + 1",
    "7 - a",
    "select(a > b, a, 2)",
    "(a < b) & ~(a == 1) | (b > 5) ^ (a > 0)",
    "cast(a, np.bool_)",
]
NUMPY = vars(np) | {
    "np": np,
    "select": np.where,
    "cast": np.astype,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "chain": lambda g, p: np.where(g == 0, 0, g * p),
}


def check(expressions, a, b, signs=True):
    for results in evaluate(expressions, a, b):
        for text, result in zip(expressions, results):
            with np.errstate(all="ignore"):
                expected = eval(text, NUMPY | {"a": a, "b": b}).astype(a.dtype)
            assert_array_equal(result, expected, err_msg=text)
            if signs:
                numbers = expected == expected
                assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]), text)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_floats_match_numpy(dtype):
    limits = np.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2.5, 7, 1e10, limits.max, limits.smallest_subnormal, np.inf]
    a, b = pairs([*sizes, *np.negative(sizes), np.nan], dtype)
    extra = ["a / b", "a * 0.1 + b", "a == 0.1", "sqrt(a)", "rint(a)", "copysign(a, b)"]
    check([*SHARED, *extra, "cast(cast(a, np.float32), np.float64)"], a, b)
    check(["maximum(a, b)", "minimum(a, b)", "maximum(a, 0.0)", "chain(a, b)"], a, b, signs=False)


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.int8, np.uint8, np.uint64])
def test_integers_match_numpy(dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, -7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 32, 63, 64]
    a, b = pairs([x for x in values if x >= limits.min], dtype)
    bits = ["a & b", "a | b", "a ^ b", "~a", "shift_left(a, b)", "shift_right(a, b)"]
    extra = ["maximum(a, b)", "minimum(a, b)", "power(a, b & 127)", "a / b > 1.25", "a < 1000"]
    check([*SHARED, *bits, *extra, "cast(a, np.int16)", "cast(a, np.float32) > 6.5"], a, b)


def test_booleans_match_numpy():
    a, b = pairs([False, True], np.bool_)
    check(["a + b", "a * b", "a ^ b", "~a", "a < b", "maximum(a, b)", "a + 1 == 2"], a, b)


def test_fma_and_truncation():
    a, b = pairs([-2.75, 0.5, 3.0, 1e6], np.float64)
    for fused, whole in evaluate(["fma(a, b, 1)", "cast(a, np.int32)"], a, b):
        assert_array_equal(fused, a * b + 1)
        assert_array_equal(whole, np.trunc(a))


def test_products_and_sums_are_rounded_separately():
    a = np.array([1 + 2.0**-30])
    assert_array_equal(evaluate(["a * a - b"], a, a * a), 0)


def test_overflow_tests():
    def kernel(a, b):
        return mc.add_overflows(a, b), mc.subtract_overflows(a, b), mc.multiply_overflows(a, b)

    overflows = compiled(kernel, 0, 0)
    values = [0, 1, -1, 2**31, 2**32, 2**63 - 1, -(2**63)]
    for a in values:
        for b in values:
            assert overflows(a, b) == tuple(
                not -(2**63) <= x < 2**63 for x in (a + b, a - b, a * b)
            )
