"""Reduced chi-squared of a Rietveld fit to the X-ray powder pattern of an orthorhombic crystal:
structure factors from the atoms, a pseudo-Voigt peak for each reflection and a Chebyshev
background. Crystallographers refine the cell, the atoms and the peak shape along its gradient.
"""

import numpy as np
from numpy.polynomial import chebyshev

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "array"
WRT = (0, 1, 2, 3, 4)
WAVELENGTH = 1.5406


def pseudo_voigt(x, fwhm, eta):
    gauss = 2 / fwhm * np.sqrt(np.log(2) / np.pi) * np.exp(-4 * np.log(2) * (x / fwhm) ** 2)
    lorentz = 2 / (np.pi * fwhm) / (1 + 4 * (x / fwhm) ** 2)
    return eta * lorentz + (1 - eta) * gauss


def structure_factors(hkl, s, xyz, b_iso, electrons):
    form = electrons * np.exp(-np.outer(s**2, 3.0 + b_iso))
    return np.sum(form * np.exp(2j * np.pi * hkl @ xyz.T), axis=1)


def pattern(cell, xyz, b_iso, profile, background, electrons, hkl, two_theta):
    scale, zero, u, v, w, eta = profile
    d = 1 / np.linalg.norm(hkl / cell, axis=1)
    theta = np.arcsin(WAVELENGTH / (2 * d))
    multiplicity = 2 ** np.count_nonzero(hkl, axis=1)
    lp = (1 + np.cos(2 * theta) ** 2) / (np.sin(theta) ** 2 * np.cos(theta))
    area = multiplicity * lp * np.abs(structure_factors(hkl, 0.5 / d, xyz, b_iso, electrons)) ** 2
    fwhm = np.sqrt(u * np.tan(theta) ** 2 + v * np.tan(theta) + w)
    peaks = pseudo_voigt(two_theta[:, None] - np.degrees(2 * theta) - zero, fwhm, eta)
    x = 2 * (two_theta - two_theta.min()) / np.ptp(two_theta) - 1
    return 1e-4 * scale * (area * peaks).sum(axis=1) + chebyshev.chebval(x, background)


def f(cell, xyz, b_iso, profile, background, electrons, hkl, two_theta, counts):
    model = pattern(cell, xyz, b_iso, profile, background, electrons, hkl, two_theta)
    return np.mean((counts - model) ** 2 / np.maximum(counts, 1))


def make_args(size, rng):
    atoms, peaks, points = {"small": (5, 20, 250), "large": (40, 300, 3000)}[size]
    cell = np.array([8.48, 5.40, 6.96]) * rng.uniform(0.98, 1.02, 3)
    hkl = np.indices((12, 12, 12)).reshape(3, -1).T[1:]
    hkl = hkl[np.argsort(np.linalg.norm(hkl / cell, axis=1))[:peaks]]
    last = 2 * np.degrees(np.arcsin(WAVELENGTH / 2 * np.linalg.norm(hkl[-1] / cell)))
    profile = np.array([1.0, 0.02, 0.06, -0.03, 0.08, 0.4])
    true = cell, rng.random((atoms, 3)), rng.uniform(0.4, 1.5, atoms), profile
    true += (np.array([120.0, -30.0, 12.0, -5.0, 3.0, 1.0]),)
    fixed = rng.choice([8.0, 16.0, 26.0], atoms), hkl, np.linspace(8.0, last + 2.0, points)
    start = [p * (1 + 0.003 * rng.normal(size=p.shape)) for p in true]
    return *start, *fixed, rng.poisson(pattern(*true, *fixed)).astype(float)


# Peers


def _objective(xp, const, spread, args):
    """Real arithmetic throughout, with what depends on the angles alone worked out once."""
    basis = const(chebyshev.chebvander(np.linspace(-1, 1, len(args[7])), len(args[4]) - 1))
    multiplicity, hkl = const(2.0 ** np.count_nonzero(args[6], axis=1)), const(1.0 * args[6])

    def shapes(x, centre, sharpness, gauss, lorentz):
        z = ((x - centre) * sharpness) ** 2
        return gauss * xp.exp(-np.log(2) * z) + lorentz / (1 + z)

    def loss(cell, xyz, b_iso, profile, background, electrons, _, two_theta, counts):
        scale, zero, u, v, w, eta = profile
        s2 = 0.25 * (hkl * hkl) @ cell**-2
        sin = WAVELENGTH * xp.sqrt(s2)
        cos = xp.sqrt(1 - sin * sin)
        form, phase = electrons * xp.exp(-s2[:, None] * (3 + b_iso)), 2 * np.pi * hkl @ xyz.T
        power = (form * xp.cos(phase)).sum(1) ** 2 + (form * xp.sin(phase)).sum(1) ** 2
        lp, tan = (1 + (1 - 2 * sin * sin) ** 2) / (sin * sin * cos), sin / cos
        sharpness = 2 / xp.sqrt((u * tan + v) * tan + w)
        top = 1e-4 * scale * multiplicity * lp * power * sharpness
        gauss, lorentz = (1 - eta) * (np.log(2) / np.pi) ** 0.5 * top, eta / np.pi * top
        peaks = 360 / np.pi * xp.arcsin(sin) + zero, sharpness, gauss, lorentz
        model = spread(shapes, two_theta, peaks) + basis @ background
        return ((counts - model) ** 2 / xp.clip(counts, 1, None)).mean()

    return loss


def _all_at_once(shapes, x, peaks):
    return shapes(x, *[p[:, None] for p in peaks]).sum(0)


def _jax(args):
    jax, jnp = import_jax()

    def peak_by_peak(shapes, x, peaks):
        add = jax.checkpoint(lambda y, peak: (y + shapes(x, *peak), None), prevent_cse=False)
        return jax.lax.scan(add, jnp.zeros_like(x), peaks)[0]

    spread = _all_at_once if len(args[6]) < 50 else peak_by_peak
    return jitted(jax.grad(_objective(jnp, jnp.asarray, spread, args), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch, torch.as_tensor, _all_at_once, args))


PEERS = {"jax": _jax, "torch": _torch}
