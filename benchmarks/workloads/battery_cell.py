"""Voltage error of a lithium-ion cell's equivalent circuit over a logged drive cycle: two RC pairs,
hysteresis, a tabulated open-circuit voltage, and resistances that fall as the cell heats itself.
Battery management engineers fit the circuit and the table to cycler data by its gradient.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "scalar-loop"
WRT = (0, 1)

AMBIENT, HEAT_CAPACITY, COOLING = 298.15, 70.0, 0.12  # K, J/K, W/K
EFFICIENCY, REST_CURRENT, HUBER = 0.998, 0.02, 0.01


def open_circuit_voltage(soc, table):
    position = soc * (len(table) - 1)
    i = min(max(int(position), 0), len(table) - 2)
    return table[i] + (position - i) * (table[i + 1] - table[i])


def f(params, ocv_table, current, measured, soc=0.62, dt=1.0):
    capacity, r_discharge, r_charge, r1, tau1, r2, tau2, gap, rate, activation = params
    decay1, decay2 = math.exp(-dt / tau1), math.exp(-dt / tau2)
    v1 = v2 = hysteresis = loss = 0.0
    temperature = AMBIENT
    for k in range(len(current)):
        amps = current[k]  # positive on discharge
        arrhenius = math.exp(activation * (1 / temperature - 1 / AMBIENT))
        drawn = amps * dt / (3600 * capacity)
        if amps > 0:
            r0 = r_discharge
        else:
            r0 = r_charge
            drawn *= EFFICIENCY
        soc -= drawn
        if abs(amps) > REST_CURRENT:
            keep = math.exp(-rate * abs(drawn))
            hysteresis = keep * hysteresis - (1 - keep) * math.copysign(1.0, amps)
        v1 = decay1 * v1 + (1 - decay1) * r1 * arrhenius * amps
        v2 = decay2 * v2 + (1 - decay2) * r2 * amps
        drop = r0 * arrhenius * amps + v1 + v2
        temperature += dt * (amps * drop - COOLING * (temperature - AMBIENT)) / HEAT_CAPACITY
        error = open_circuit_voltage(soc, ocv_table) + gap * hysteresis - drop - measured[k]
        if abs(error) < HUBER:
            loss += 0.5 * error**2
        else:
            loss += HUBER * (abs(error) - 0.5 * HUBER)
    return 1e6 * loss / len(current)


def make_args(size, rng):
    steps = {"small": 600, "large": 60_000}[size]
    pulses = rng.uniform(0.5, 6.0, (steps // 600, 30)) * (rng.random((steps // 600, 30)) > 0.25)
    pulses *= np.where(rng.random(pulses.shape) < 0.8, 1.0, -0.5)
    current = np.hstack([pulses, -rng.permuted(pulses, axis=1)]).ravel().repeat(10)
    grid = np.linspace(0, 1, 21)
    table = 3.45 + 0.45 * grid + 0.3 * grid**3 - 0.4 * np.exp(-15 * grid)
    soc = 0.62 - np.cumsum(np.where(current > 0, current, EFFICIENCY * current)) / (3600 * 3.0)
    lagged = np.convolve(current, np.exp(-np.arange(100) / 15) / 15)[:steps]
    measured = np.interp(soc, grid, table) - 0.022 * current - 0.014 * lagged
    params = np.array([3.0, 0.025, 0.022, 0.012, 12.0, 0.01, 200.0, 0.012, 60.0, 3000.0])
    params *= rng.uniform(0.9, 1.1, 10)
    return params, table, current, measured + rng.normal(0, 0.002, steps)


# Peers


def _jax(args):
    jax, jnp = import_jax()

    def loss(params, table, current, measured):
        """Only the true recurrences are scanned; the table and the loss are vectorised."""
        capacity, r_discharge, r_charge, r1, tau1, r2, tau2, gap, rate, activation = params
        decay1, decay2 = jnp.exp(-1 / tau1), jnp.exp(-1 / tau2)
        gain1, gain2 = (1 - decay1) * r1, (1 - decay2) * r2
        charge = jnp.where(current > 0, current, EFFICIENCY * current) / 3600
        ohmic = jnp.where(current > 0, r_discharge, r_charge) * current
        moved = jnp.where(jnp.abs(current) > REST_CURRENT, jnp.abs(charge), 0.0)
        keeps = jnp.exp(-rate / capacity * moved)

        def step(state, row):
            (v1, v2, h, temperature), (amps, instant, keep) = state, row
            arrhenius = jnp.exp(activation * (1 / temperature - 1 / AMBIENT))
            h = keep * h - (1 - keep) * jnp.sign(amps)
            v1 = decay1 * v1 + gain1 * arrhenius * amps
            v2 = decay2 * v2 + gain2 * amps
            drop = instant * arrhenius + v1 + v2
            temperature += (amps * drop - COOLING * (temperature - AMBIENT)) / HEAT_CAPACITY
            return (v1, v2, h, temperature), gap * h - drop

        _, dynamic = jax.lax.scan(step, (0.0, 0.0, 0.0, AMBIENT), (current, ohmic, keeps))
        position = (0.62 - jnp.cumsum(charge) / capacity) * (len(table) - 1)
        i = jnp.clip(position.astype(int), 0, len(table) - 2)
        error = table[i] + (position - i) * jnp.diff(table)[i] + dynamic - measured
        size = jnp.abs(error)
        return 1e6 * jnp.mean(jnp.where(size < HUBER, 0.5 * error**2, HUBER * (size - HUBER / 2)))

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
