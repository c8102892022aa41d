"""The kernel's own Fourier transforms, against NumPy's."""

import numpy as np
import pytest

import ast_xform as ax


def complex_transforms(x, n):
    z = x + 1j * x**2
    return np.fft.fft(z, n, 0), np.fft.ifft(z, n, norm="ortho")


def real_transforms(x, n):
    return np.fft.rfft(x, n, 1, "forward"), np.fft.irfft(x + 1j * x**2, n, 1)


@pytest.mark.parametrize("f", [complex_transforms, real_transforms])
def test_any_length(f):
    x, compiled = np.random.default_rng(0).normal(size=(18, 21, 20)), ax.jit(f, strict=True)
    for n in (1, 2, 3, 4, 6, 13, 17, 21, 32, 40, 41, 45, 64, 154):
        for got, want in zip(compiled(x, n), f(x, n), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-12, strict=True)
    assert "fourier(" in ax.source(compiled, x, 2)
    with pytest.raises(ValueError, match="Invalid number"):
        compiled(x, 0)
