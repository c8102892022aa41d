"""Negative log-likelihood of a statistical catch-at-age model: cohorts decay under fishing by
several fleets, the spawners set next year's recruits by Beverton-Holt, and the Baranov catches are
compared with landings, age samples and a survey. Stock assessors fit it to advise on quotas.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "in-place"
WRT = (0, 1, 2, 3)

STEEPNESS, SIGMA_R, CATCH_CV, SURVEY_CV = 0.75, 0.6, 0.1, 0.2


def project(biology, deviations, log_effort, selection, weight, maturity):
    r0, natural = np.exp(biology)
    years, fleets = log_effort.shape
    ages = np.arange(len(weight))
    selectivity = 1 / (1 + np.exp(-np.log(19) * (ages - selection[:, :1]) / selection[:, 1:]))
    numbers = np.zeros((years + 1, len(ages)))
    catch = np.zeros((years, fleets, len(ages)))
    numbers[0] = r0 * np.exp(-natural * ages)
    numbers[0, -1] /= 1 - np.exp(-natural)
    unfished = np.sum(numbers[0] * weight * maturity)
    for y in range(years):
        fishing = np.exp(log_effort[y])[:, None] * selectivity
        total = natural + fishing.sum(axis=0)
        survivors = numbers[y] * np.exp(-total)
        catch[y] = fishing / total * (numbers[y] - survivors)
        numbers[y + 1, 1:] = survivors[:-1]
        numbers[y + 1, -1] += survivors[-1]  # the plus group
        depletion = np.sum(numbers[y] * weight * maturity) / unfished
        recruits = 4 * STEEPNESS * r0 * depletion
        recruits /= 1 - STEEPNESS + (5 * STEEPNESS - 1) * depletion
        numbers[y + 1, 0] = recruits * np.exp(deviations[y] - SIGMA_R**2 / 2)
    return numbers[:-1], catch


def f(biology, deviations, log_effort, selection, weight, maturity, landings, samples, survey):
    numbers, catch = project(biology, deviations, log_effort, selection, weight, maturity)
    nll = 0.5 * np.sum((np.log(catch @ weight / landings) / CATCH_CV) ** 2)
    nll -= np.sum(samples * np.log(catch / catch.sum(axis=2, keepdims=True) + 1e-6))
    residual = np.log(survey / (numbers @ weight))
    nll += 0.5 * np.sum(((residual - residual.mean()) / SURVEY_CV) ** 2)
    return nll + 0.5 * np.sum((deviations / SIGMA_R) ** 2)


def make_args(size, rng):
    years, ages, fleets = {"small": (40, 12, 2), "large": (240, 100, 20)}[size]
    natural, age = 3.0 / ages, np.arange(ages)
    weight = 5 * (1 - np.exp(-4 * (age + 1) / ages)) ** 3
    maturity = 1 / (1 + np.exp(-20 * (age / ages - 0.25)))
    ramp = np.linspace(0.2, 1.0, years)[:, None]
    truth = (
        np.log([1000.0, natural]),
        rng.normal(0, SIGMA_R, years),
        np.log(natural * ramp / fleets) + rng.normal(0, 0.2, (years, fleets)),
        ages * rng.uniform([0.2, 0.1], [0.4, 0.2], (fleets, 2)),
    )
    numbers, catch = project(*truth, weight, maturity)
    landings = catch @ weight * rng.lognormal(0, CATCH_CV, (years, fleets))
    samples = rng.multinomial(100, catch / catch.sum(axis=2, keepdims=True)).astype(float)
    survey = 0.3 * numbers @ weight * rng.lognormal(0, SURVEY_CV, years)
    guess = [part + rng.normal(0, 0.1, part.shape) for part in truth]
    return *guess, weight, maturity, landings, samples, survey


# Peers


def _jax(args):
    jax, jnp = import_jax()

    def loss(
        biology, deviations, log_effort, selection, weight, maturity, landings, samples, survey
    ):
        """Only the cohorts are scanned. The catch factorises, so its sums are matrix products."""
        r0, natural = jnp.exp(biology)
        ages, effort = jnp.arange(len(weight)), jnp.exp(log_effort)
        selectivity = jax.nn.sigmoid(np.log(19) * (ages - selection[:, :1]) / selection[:, 1:])
        total = natural + effort @ selectivity
        survival = jnp.exp(-total)
        start = (r0 * jnp.exp(-natural * ages)).at[-1].divide(1 - jnp.exp(-natural))
        spawning = weight * maturity / (start @ (weight * maturity))

        def year(n, row):
            alive, depletion = n * row[0], jnp.sum(n * spawning)
            recruits = row[1] * depletion / (1 - STEEPNESS + (5 * STEEPNESS - 1) * depletion)
            return jnp.concatenate([recruits[None], alive[:-2], alive[-2:-1] + alive[-1:]]), n

        strength = 4 * STEEPNESS * r0 * jnp.exp(deviations - SIGMA_R**2 / 2)
        _, numbers = jax.lax.scan(year, start, (survival, strength))
        exposed = numbers * (1 - survival) / total
        landed = effort * (exposed @ (selectivity * weight).T)
        shares = exposed[:, None] * selectivity * (1 / (exposed @ selectivity.T))[..., None]
        residual = jnp.log(survey / (numbers @ weight))
        return (
            0.5 / CATCH_CV**2 * jnp.sum(jnp.log(landed / landings) ** 2)
            - jnp.sum(samples * jnp.log(shares + 1e-6))
            + 0.5 / SURVEY_CV**2 * jnp.sum((residual - residual.mean()) ** 2)
            + 0.5 / SIGMA_R**2 * deviations @ deviations
        )

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
