"""Colour difference between a fan deck of target shades and their tinting recipes, by two-constant
Kubelka-Munk mixing, the Saunderson surface correction and CIE94 under three lights, plus the cost
of the colourants. Paint makers' colour labs minimise it to formulate matches without metamerism.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "array"
WRT = (0,)

EXTERNAL, INTERNAL = 0.04, 0.6
LIGHT_WEIGHTS = np.array([1.0, 0.4, 0.2])  # daylight, tungsten, fluorescent


def reflectance(recipes, absorption, scattering):
    """Row 0 of the optical constants is the white base, which makes up the rest of the can."""
    mix = np.column_stack([1 - recipes.sum(axis=1), recipes])
    ratio = (mix @ absorption) / (mix @ scattering)
    body = 1 + ratio - np.sqrt(ratio**2 + 2 * ratio)
    return EXTERNAL + (1 - EXTERNAL) * (1 - INTERNAL) * body / (1 - INTERNAL * body)


def to_lab(spectra, illuminant, observer):
    weights = illuminant[:, None] * observer
    t = spectra @ weights / weights.sum(axis=0)
    g = np.where(t > (6 / 29) ** 3, np.cbrt(t), t * 841 / 108 + 4 / 29)
    gx, gy, gz = g.T
    return np.stack([116 * gy - 16, 500 * (gx - gy), 200 * (gy - gz)], axis=-1)


def delta_e94(standard, sample):
    chroma = np.hypot(standard[:, 1], standard[:, 2])
    d_chroma = chroma - np.hypot(sample[:, 1], sample[:, 2])
    d_light, da, db = (standard - sample).T
    d_hue2 = da**2 + db**2 - d_chroma**2
    return np.sqrt(
        d_light**2 + (d_chroma / (1 + 0.045 * chroma)) ** 2 + d_hue2 / (1 + 0.015 * chroma) ** 2
    )


def f(recipes, absorption, scattering, targets, illuminants, observer, prices):
    spectra = reflectance(recipes, absorption, scattering)
    total = np.mean(recipes @ prices)
    for weight, illuminant, standard in zip(LIGHT_WEIGHTS, illuminants, targets):
        total += weight * np.mean(delta_e94(standard, to_lab(spectra, illuminant, observer)))
    return total


def make_args(size, rng):
    shades, colourants = {"small": (24, 6), "large": (5000, 12)}[size]
    nm = np.linspace(400, 700, 31)

    def band(centre, width):
        return np.exp(-0.5 * ((nm - centre) / width) ** 2)

    x_bar = 1.06 * band(598, 35) + 0.36 * band(444, 20)
    observer = np.column_stack([x_bar, band(557, 43), 1.8 * band(450, 23)])
    tungsten = (560 / nm) ** 5 * np.exp(5038 * (1 / 560 - 1 / nm))
    tube = 0.2 + band(436, 8) + 2 * band(545, 8) + 1.8 * band(611, 8)
    illuminants = np.array([0.7 + 0.5 * band(470, 110), tungsten, tube])
    peaks = np.linspace(410, 690, colourants)[:, None]
    tints = 0.05 + rng.uniform(8, 25, peaks.shape) * band(peaks, rng.uniform(25, 45, peaks.shape))
    absorption = np.vstack([0.004 + 0.05 * band(390, 15), tints])
    scattering = np.r_[1.0, rng.uniform(0.05, 0.4, colourants)][:, None] * (550 / nm) ** 0.8
    recipes = 0.0005 + 0.1 * rng.dirichlet(np.full(colourants, 0.3), shades)
    wanted = reflectance(recipes * rng.uniform(1.1, 1.8, recipes.shape), absorption, scattering)
    targets = np.array([to_lab(wanted, light, observer) for light in illuminants])
    prices = rng.uniform(2, 20, colourants)
    return recipes, absorption, scattering, targets, illuminants, observer, prices


# Peers


def _objective(xp):
    """Shades along the last axis, and all three lights in one product. The surface reflection
    keeps every colour above the linear toe of CIELAB."""

    def loss(recipes, absorption, scattering, targets, illuminants, observer, prices):
        k = absorption[0][:, None] + (absorption[1:] - absorption[0]).T @ recipes.T
        s = scattering[0][:, None] + (scattering[1:] - scattering[0]).T @ recipes.T
        body = s / ((1 - INTERNAL) * s + k + xp.sqrt(k * (k + 2 * s)))
        weights = (observer.T[:, None, :] * illuminants).reshape(9, -1)
        weights = (1 - EXTERNAL) * (1 - INTERNAL) * weights / weights.sum(1)[:, None]
        gx, gy, gz = xp.exp(xp.log(EXTERNAL + weights @ body) / 3).reshape(3, 3, -1)
        a, b = 500 * (gx - gy), 200 * (gy - gz)
        l0, a0, b0 = targets[..., 0], targets[..., 1], targets[..., 2]
        chroma = xp.sqrt(a0 * a0 + b0 * b0)
        dc2 = (chroma - xp.sqrt(a * a + b * b)) ** 2
        dh2 = (a0 - a) ** 2 + (b0 - b) ** 2 - dc2
        e2 = (l0 + 16 - 116 * gy) ** 2 + dc2 / (1 + 0.045 * chroma) ** 2
        errors = xp.sqrt(e2 + dh2 / (1 + 0.015 * chroma) ** 2).mean(1)
        return xp.asarray(LIGHT_WEIGHTS) @ errors + recipes.mean(0) @ prices

    return loss


def _jax(args):
    jax, jnp = import_jax()
    return jitted(jax.grad(_objective(jnp), WRT), args)


def _torch(args):
    import torch

    return torch_grad(WRT, _objective(torch))


PEERS = {"jax": _jax, "torch": _torch}
