"""One minus the Nash-Sutcliffe efficiency of a daily rainfall-runoff model with a snow pack, a soil
store and two groundwater tanks. Hydrologists calibrate such bucket models against a river gauge.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "scalar-loop"
WRT = (0,)


def simulate(params, rain, temperature, demand):
    freezing, melt_rate, capacity, shape, wilting, seepage, spill, k0, k1, k2 = params
    n = len(rain)
    snow, soil, upper, lower, flow = (np.zeros(n) for _ in range(5))
    soil[0] = 0.5 * capacity
    for t in range(1, n):
        if temperature[t] < freezing:
            snow[t] = snow[t - 1] + rain[t]
            water = 0.0
        else:
            melt = min(snow[t - 1], melt_rate * (temperature[t] - freezing))
            snow[t] = snow[t - 1] - melt
            water = rain[t] + melt

        recharge = water * (soil[t - 1] / capacity) ** shape
        soil[t] = soil[t - 1] + water - recharge
        soil[t] -= demand[t] * min(soil[t] / (wilting * capacity), 1.0)

        upper[t] = upper[t - 1] + recharge
        down = min(seepage, upper[t])
        upper[t] -= down
        quick = k0 * max(upper[t] - spill, 0.0) + k1 * upper[t]
        upper[t] -= quick
        slow = k2 * (lower[t - 1] + down)
        lower[t] = lower[t - 1] + down - slow
        flow[t] = quick + slow
    return flow


def f(params, rain, temperature, demand, gauged):
    flow = simulate(params, rain, temperature, demand)
    return np.sum((flow - gauged) ** 2) / np.sum((gauged - gauged.mean()) ** 2)


def make_args(size, rng):
    n = {"small": 365, "large": 36500}[size]
    season = np.sin(2 * np.pi * np.arange(n) / 365)
    params = np.array([0.5, 3.0, 250.0, 2.2, 0.7, 1.5, 15.0, 0.2, 0.08, 0.02])
    return (
        params * rng.uniform(0.9, 1.1, 10),
        rng.exponential(7.0, n) * (rng.random(n) < 0.45),
        7.0 + 11.0 * season + 3.0 * rng.normal(size=n),
        1.6 + 1.5 * season,
        rng.gamma(2.0, 0.8, n),
    )


# Peers (torch and autograd left out: one large call takes over 5 s)


def _jax(args):
    jax, jnp = import_jax()

    def loss(params, rain, temperature, demand, gauged):
        freezing, melt_rate, capacity, shape, wilting, seepage, spill, k0, k1, k2 = params

        def day(stores, weather):
            (snow, soil, upper, lower), (fall, warmth, thirst) = stores, weather
            cold = warmth < freezing
            melt = jnp.where(cold, -fall, jnp.minimum(snow, melt_rate * (warmth - freezing)))
            water = fall + melt
            recharge = water * jnp.exp(shape * jnp.log(soil / capacity))
            soil += water - recharge
            soil -= thirst * jnp.minimum(soil / (wilting * capacity), 1.0)
            down = jnp.minimum(seepage, upper + recharge)
            upper += recharge - down
            quick = k0 * jnp.maximum(upper - spill, 0.0) + k1 * upper
            slow = k2 * (lower + down)
            return (snow - melt, soil, upper - quick, lower + down - slow), quick + slow

        start, weather = (0.0, 0.5 * capacity, 0.0, 0.0), (rain[1:], temperature[1:], demand[1:])
        _, flow = jax.lax.scan(jax.checkpoint(day, prevent_cse=False), start, weather)
        return jnp.sum((flow - gauged[1:]) ** 2) / (len(gauged) * jnp.var(gauged))

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
