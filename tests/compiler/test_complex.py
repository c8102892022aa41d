"""Complex numbers in native code, against Python and NumPy."""

import cmath
import math

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import assert_identical, check_native, differences

rng = np.random.default_rng(0)
X = rng.normal(size=32)
Z, W = rng.normal(size=(2, 32, 2)) @ [1, 1j]
M = rng.normal(size=(18, 18, 2)) @ [1, 1j]


def escape(c, limit):
    z = 0j
    for step in range(limit):
        z = z * z + c
        if abs(z) > 2:
            return step, z
    return limit, z


def scalars(a, b, x, n):
    mixed = a * b, a / x, a + n, b / a, a * np.float64(x), a**n, b**2, a**a
    return mixed, abs(a), abs(b), a.real, b.imag, a.conjugate(), complex(x, n), a != b, bool(a)


def through_cmath(z):
    return cmath.exp(z), cmath.sqrt(-z.imag), cmath.log(z, 2), cmath.polar(z), cmath.rect(2, z.real)


def arithmetic(z, w, x):
    return z * w + x - z / w, z.conj(), abs(z), z**-3, z**0.5, z**w, z == w, 1j * x, np.angle(z)


def products(z, m):
    v = z[: len(m)]
    return m @ v, m.real @ v, np.vdot(v, v), m.sum(0), np.prod(v), np.cumsum(z), np.linalg.norm(z)


def library_calls(z, m, x):
    filtered = np.fft.irfft(np.fft.rfft(x) * 2)
    return np.fft.ifft(np.fft.fft(z) * z), filtered, np.linalg.det(m), np.sort(z), np.arcsin(z)


def writes(z, m):
    z[1:] = z[:-1] * 2
    z.real[3] = 5
    m[m.real > 1] = 1j
    return z[np.array([1, 2])], np.where(z.imag > 0, z, 0), np.array([z[0], 1]), z.imag


def butterflies(a):
    size = 2
    while size <= len(a):
        turn = cmath.exp(-2j * math.pi / size)
        for start in range(0, len(a), size):
            w = 1
            for k in range(start, start + size // 2):
                u, v = a[k], a[k + size // 2] * w
                a[k], a[k + size // 2] = u + v, u - v
                w *= turn
        size *= 2


def single(z, x):
    return z * x + 1j, np.exp(z), abs(z), z[0] * 2j, z.sum()


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (escape, (0.4 + 0.6j, 50)),
        (escape, (np.complex128(0.1j), 50)),
        (scalars, (1 + 2j, np.complex128(3 - 1j), 2.0, 3)),
        (through_cmath, (-1 + 2j,)),
        (arithmetic, (Z, W, X)),
        (products, (Z, M)),
        (library_calls, (Z, M, X)),
        (writes, (Z, M.T)),
        (butterflies, (Z,)),
        (single, (Z.astype(np.complex64), X.astype(np.float32))),
    ],
)
def test_programs(f, args):
    check_native(f, args)


def test_functions_on_the_axes_and_at_extreme_sizes():
    def functions(z):
        return np.sqrt(z), np.log(z), abs(z), 1 / z, np.tanh(z.real + 0.5j)

    parts = [0.0, -0.0, 1.0, -1.0, 0.3, 1e-200, -1e200]
    z = np.array([complex(a, b) for a in parts for b in parts])
    with np.errstate(all="ignore"):
        want = functions(z)
    for got, right in zip(ax.jit(functions, strict=True)(z), want, strict=True):
        np.testing.assert_allclose(got.real, right.real, rtol=1e-14, atol=1e-300)
        np.testing.assert_allclose(got.imag, right.imag, rtol=1e-14, atol=1e-300)


@pytest.mark.parametrize(
    ("f", "z", "error"),
    [
        (lambda z: 1 / z, 0j, ZeroDivisionError),
        (lambda z: z**-1, 0j, ZeroDivisionError),
        (lambda z: cmath.log(z), 0j, ValueError),
        (lambda z: cmath.exp(z), 1e3 + 0j, OverflowError),
    ],
)
def test_python_numbers_raise(f, z, error):
    with pytest.raises(error):
        ax.jit(f, strict=True)(z)


def test_a_gradient_through_complex_values():
    def loss(x, w):
        spectrum = np.fft.fft(x * np.exp(1j * x)) * w
        total = 0j
        for value in spectrum:
            total = 0.5 * total + cmath.sqrt(value)
        return np.sum(abs(spectrum)) + total.imag

    got = ax.jit(ax.grad(loss), strict=True)(X, W)
    np.testing.assert_allclose(got, differences(loss, X, W), rtol=1e-5, atol=1e-6)


def test_a_root_has_its_slope_on_the_axes():
    def f(x):
        return cmath.sqrt(complex(x, 2)).real + cmath.sqrt(complex(3, x)).imag

    assert ax.jit(ax.grad(f), strict=True)(0.0) == pytest.approx(differences(f, 0.0))


@pytest.mark.parametrize("z", [Z, 1 + 2j])
def test_the_gradient_of_a_complex_argument_is_the_same_without_jit(z):
    def f(z):
        return np.sum(abs(z * z * z / (1 + z)) + z.imag)

    assert_identical(ax.jit(ax.grad(f), strict=True)(z), ax.grad(f)(z))
