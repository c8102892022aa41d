"""The state of a Van der Pol oscillator after a fixed time, by the Bogacki-Shampine pair with an
adaptive step. Stiffer members take many more steps, as in any sweep over a model's parameters.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "batched"
IN_AXES = (0, 0)
END, TOLERANCE = 2.0, 1e-4


def slope(y, mu):
    return np.array([y[1], mu * (1.0 - y[0] ** 2) * y[1] - y[0]])


def f(y, mu):
    t, h = 0.0, 0.05
    k1 = slope(y, mu)
    while t < END:
        h = min(h, END - t)
        k2 = slope(y + 0.5 * h * k1, mu)
        k3 = slope(y + 0.75 * h * k2, mu)
        new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k4 = slope(new, mu)
        error = np.linalg.norm(h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72)
        if error <= TOLERANCE:
            t, y, k1 = t + h, new, k4
        h *= min(4.0, max(0.2, 0.9 * (TOLERANCE / (error + 1e-16)) ** (1 / 3)))
    return y


def make_args(size, rng):
    n = {"small": 64, "large": 20_000}[size]
    return rng.uniform(-2.0, 2.0, (n, 2)), 10.0 ** rng.uniform(-1.0, 1.0, n)


# Peers


def _step(xp, mu, t, h, x, v, dx, dv):
    """One attempt, on the components."""

    def slopes(x, v):
        return v, mu * (1.0 - x * x) * v - x

    h = xp.minimum(h, END - t)
    dx2, dv2 = slopes(x + 0.5 * h * dx, v + 0.5 * h * dv)
    dx3, dv3 = slopes(x + 0.75 * h * dx2, v + 0.75 * h * dv2)
    ninth = h / 9
    x4, v4 = x + ninth * (2 * dx + 3 * dx2 + 4 * dx3), v + ninth * (2 * dv + 3 * dv2 + 4 * dv3)
    dx4, dv4 = slopes(x4, v4)
    ex, ev = 6 * dx2 - 5 * dx + 8 * dx3 - 9 * dx4, 6 * dv2 - 5 * dv + 8 * dv3 - 9 * dv4
    error = h / 72 * xp.sqrt(ex * ex + ev * ev)
    pairs = zip((t + h, x4, v4, dx4, dv4), (t, x, v, dx, dv))
    t, x, v, dx, dv = (xp.where(error <= TOLERANCE, new, old) for new, old in pairs)
    factor = 0.9 * xp.exp(xp.log(TOLERANCE / (error + 1e-16)) / 3)
    return t, h * xp.clip(factor, 0.2, 4.0), x, v, dx, dv


def _jax(args):
    jax, jnp = import_jax()

    def one(row):
        x, v, mu = row
        start = (0.0, 0.05, x, v, v, mu * (1.0 - x * x) * v - x)
        end = jax.lax.while_loop(lambda s: s[0] < END, lambda s: _step(jnp, mu, *s), start)
        return end[2:4]

    def run(y, mu):
        return jnp.stack(jax.lax.map(one, (y[:, 0], y[:, 1], mu), batch_size=32), axis=1)

    return jitted(run, args)


def _numpy(args):
    def run(y, mu):
        out, live, (x, v) = np.empty_like(y), np.arange(len(y)), y.T.copy()
        state = (np.zeros(len(y)), np.full(len(y), 0.05), x, v, v, mu * (1.0 - x * x) * v - x)
        while live.size:
            state = _step(np, mu, *state)
            if (done := np.flatnonzero(state[0] >= END)).size:
                out[live[done], 0], out[live[done], 1] = state[2][done], state[3][done]
                keep = np.flatnonzero(state[0] < END)
                live, mu, *state = (a[keep] for a in (live, mu, *state))
        return out

    return run


PEERS = {"jax": _jax, "numpy": _numpy}
