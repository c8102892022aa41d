"""Mismatch between a stretch of detector data and the frequency-domain chirp of two black holes
with aligned spins, to third post-Newtonian order and maximised over the orbital phase.
Gravitational-wave astronomers descend it to refine a search trigger and to find fitting factors.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "array"
WRT = (0,)

SOLAR_TIME = 4.925491e-6  # seconds


def phasing(m1, m2, chi1, chi2):
    """Coefficients of v**2 to v**6 in the phase, with the leading spin terms."""
    x1, x2 = m1 / (m1 + m2), m2 / (m1 + m2)
    eta = x1 * x2
    beta = ((113 * x1**2 + 75 * eta) * chi1 + (113 * x2**2 + 75 * eta) * chi2) / 12
    sigma = 79 / 8 * eta * chi1 * chi2
    p2 = 3715 / 756 + 55 / 9 * eta
    p3 = 4 * beta - 16 * np.pi
    p4 = 15293365 / 508032 + 27145 / 504 * eta + 3085 / 72 * eta**2 - 10 * sigma
    p5 = np.pi * (38645 / 756 - 65 / 9 * eta)
    p6 = 11583231236531 / 4694215680 - 640 / 3 * np.pi**2 - 6848 / 21 * np.euler_gamma
    p6 += (2255 / 12 * np.pi**2 - 15737765635 / 3048192) * eta
    p6 += 76055 / 1728 * eta**2 - 127825 / 1296 * eta**3
    return eta, p2, p3, p4, p5, p6


def waveform(params, freqs):
    m1, m2, chi1, chi2, arrival = params
    eta, p2, p3, p4, p5, p6 = phasing(m1, m2, chi1, chi2)
    v = (np.pi * (m1 + m2) * SOLAR_TIME * freqs) ** (1 / 3)
    series = 1 + p2 * v**2 + p3 * v**3 + p4 * v**4
    series += p5 * (1 + 3 * np.log(v * np.sqrt(6))) * v**5
    series += (p6 - 6848 / 21 * np.log(4 * v)) * v**6
    phase = 2 * np.pi * freqs * arrival - np.pi / 4 + 3 / (128 * eta * v**5) * series
    amplitude = np.sqrt(eta) * (m1 + m2) ** (5 / 6) * freqs ** (-7 / 6)
    return amplitude * np.exp(-1j * phase)


def inner(a, b, psd, df):
    return 4 * df * np.sum(a * np.conj(b) / psd)


def f(params, freqs, strain, psd):
    df = freqs[1] - freqs[0]
    template = waveform(params, freqs)
    norm = np.sqrt(inner(template, template, psd, df).real * inner(strain, strain, psd, df).real)
    return 1 - np.abs(inner(strain, template, psd, df)) / norm


def make_args(size, rng):
    bins = {"small": 1024, "large": 131072}[size]
    freqs = np.linspace(30.0, 230.0, bins)
    x = freqs / 150
    psd = 0.02 * x**-4 + 0.5 / x + 1 + 0.5 * x**2
    truth = np.array([11.0, 7.0, 0.3, -0.2, 0.01])
    signal = waveform(truth, freqs) * np.exp(2j * np.pi * rng.random())
    level = 0.3 * np.sqrt(np.mean(np.abs(signal) ** 2 / psd) * psd)
    strain = signal + level * (rng.normal(size=bins) + 1j * rng.normal(size=bins))
    offset = np.array([0.02, 0.015, -0.01, -0.01, 0.0005]) * rng.uniform(0.5, 1.0, 5)
    return truth + offset, freqs, strain, psd


# Peers


def _jax(args):
    jax, jnp = import_jax()

    def loss(params, freqs, strain, psd):
        """Real arithmetic. The amplitude's scale cancels, and the masses enter only through the
        scalar coefficients of a polynomial in the cube root of the frequency."""
        m1, m2, chi1, chi2, arrival = params
        eta, p2, p3, p4, p5, p6 = phasing(m1, m2, chi1, chi2)
        s = jnp.cbrt(np.pi * (m1 + m2) * SOLAR_TIME)
        lead = 3 / (128 * eta)
        c0, c2, c3, c4 = lead / s**5, lead * p2 / s**3, lead * p3 / s**2, lead * p4 / s
        c5, c6 = 3 * lead * p5, lead * s * (p6 - 6848 / 21 * jnp.log(4 * s))
        c6_log = -6848 / 21 * lead * s
        log_u = jnp.log(freqs) / 3
        w = jnp.exp(-log_u)
        u = freqs * w * w
        phase = w * (c4 + w * (c3 + w * (c2 + w * w * c0))) + c5 * log_u
        phase += (c6 + c6_log * log_u) * u + 2 * np.pi * arrival * freqs
        shape = jnp.sqrt(w) / freqs
        weight, cos, sin = shape / psd, jnp.cos(phase), jnp.sin(phase)
        re = weight @ (strain.real * cos - strain.imag * sin)
        im = weight @ (strain.real * sin + strain.imag * cos)
        power = jnp.sum((strain.real**2 + strain.imag**2) / psd)
        return 1 - jnp.sqrt((re * re + im * im) / (power * (weight @ shape)))

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
