import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from tests.machine.kernels import evaluate, pairs

INLINE = "exp expm1 log log1p tanh sinh cosh sin cos".split()
# Where long double is only a double, the reference has an error of its own.
ALLOWED_ULPS = 3 if np.finfo(np.longdouble).nmant > 52 else 4
EDGES = [
    0,
    5e-324,
    1e-310,
    1e-20,
    0.5,
    1,
    2,
    3,
    709.78,
    709.79,
    710.47,
    710.48,
    745.1,
    745.2,
    1e308,
]
EDGES = [*EDGES, *np.negative(EDGES), np.inf, -np.inf, np.nan]


def samples(count):
    rng = np.random.default_rng(0)
    spreads = [rng.uniform(-limit, limit, count) for limit in (0.5, 1.2, 4, 40, 750, 2e9)]
    every_size = rng.choice([-1, 1], count) * 2.0 ** rng.uniform(-1074, 1023, count)
    near_one = 1 + rng.normal(size=count) * 2.0 ** rng.uniform(-50, -1, count)
    quarter_turns = rng.integers(1, 2**29, count) * (np.pi / 2)
    return np.concatenate([*spreads, every_size, near_one, quarter_turns, EDGES])


def worst_ulps(result, exact):
    """The largest error, having checked that NaNs, infinities and signs agree."""
    rounded = exact.astype(result.dtype)
    finite, numbers = np.isfinite(rounded), ~np.isnan(rounded)
    assert_array_equal(result[~finite], rounded[~finite])
    assert_array_equal(np.signbit(result[numbers]), np.signbit(rounded[numbers]))
    return (abs(result - exact)[finite] / np.spacing(abs(rounded[finite]))).max()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@np.errstate(all="ignore")
def test_inline_functions_are_within_three_ulps(dtype):
    x = samples(20_000).astype(dtype)
    results = evaluate([f"{name}(a)" for name in INLINE], x, x)
    for name, forms in zip(INLINE, results.swapaxes(0, 1)):
        exact = getattr(np, name)(x.astype(np.longdouble))
        for result in forms:
            assert worst_ulps(result, exact) <= ALLOWED_ULPS, name


@np.errstate(all="ignore")
def test_vector_forms_of_libm_are_within_three_ulps():
    x = samples(10_000)
    y = np.random.default_rng(1).permutation(x)
    y[:30_000] = x[:30_000][::-1]
    x, y = (np.concatenate(both) for both in zip((x, y), pairs(EDGES, np.float64)))
    wide = x.astype(np.longdouble)
    names = "tan asin acos atan asinh atanh exp2 log2 log10".split()
    exact = {f"libm('{name}', a)": getattr(np, name)(wide) for name in names}
    exact |= {f"libm('{name}', a, b)": getattr(np, name)(wide, y) for name in ("atan2", "hypot")}
    for forms in evaluate(list(exact), x, y):
        for (text, expected), result in zip(exact.items(), forms):
            assert worst_ulps(result, expected) <= ALLOWED_ULPS, text
    for remainders, erfs, erfcs in evaluate(
        ["remainder(a, b)", "libm('erf', a)", "libm('erfc', a)"], x, y
    ):
        assert_array_equal(remainders, x % y)
        assert worst_ulps(erfs, np.vectorize(math.erf)(x)) <= 3
        assert worst_ulps(erfcs, np.vectorize(math.erfc)(x)) <= 7  # the reference has its own


@np.errstate(all="ignore")
def test_vector_cube_roots():
    whole = np.arange(-5000.0, 5000)
    x = np.concatenate([whole**3, samples(10_000), EDGES])
    _, (roots,) = evaluate(["libm('cbrt', a)"], x, x)
    assert_array_equal(roots[: len(whole)], whole)
    assert worst_ulps(roots, np.cbrt(x.astype(np.longdouble))) <= 1


def test_logarithms_of_powers_are_whole():
    powers = np.arange(-22.0, 23)
    for tens, twos in evaluate(["libm('log10', a)", "libm('log2', b)"], 10**powers, 2**powers):
        assert_array_equal([tens[22:], twos[22:]], [powers[22:]] * 2)


@np.errstate(all="ignore")
def test_power_is_within_three_ulps():
    rng, x = np.random.default_rng(1), samples(5_000)
    extreme = rng.uniform(-750, 715, x.size) / np.log(abs(x))
    ordinary = rng.uniform(-5, 5, x.size)
    edge_bases, edge_exponents = pairs(EDGES, np.float64)
    bases = np.concatenate([abs(x), x, x, edge_bases])
    exponents = np.concatenate([extreme, ordinary, ordinary.round(), edge_exponents])
    exact = np.power(bases.astype(np.longdouble), exponents)
    for (result,) in evaluate(["power(a, b)"], bases, exponents):
        assert worst_ulps(result, exact) <= ALLOWED_ULPS


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@np.errstate(all="ignore")
def test_libm(dtype):
    a, b = pairs([-2.5, -0.75, 0.3, 0.9, 4.5], dtype)
    names = "tan asin acos atan asinh acosh atanh cbrt exp2 log2 log10".split()
    expected = {f"libm('{name}', a)": getattr(np, name)(a) for name in names}
    expected |= {f"libm('{f}', a, b)": getattr(np, f)(a, b) for f in ("atan2", "hypot", "fmod")}
    expected |= {"libm('erf', a)": special.erf(a), "libm('erfc', a)": special.erfc(a)}
    expected |= {"libm('lgamma', a)": special.gammaln(a)}
    expected |= {"libm('tgamma', a)": special.gamma(a)}
    for results in evaluate(list(expected), a, b):
        assert_allclose(results, list(expected.values()), rtol=32 * np.finfo(dtype).eps)
