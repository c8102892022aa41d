"""SciPy's Fourier transforms have the same rules as NumPy's."""

from scipy import fft

from .fourier import register

register(fft)
