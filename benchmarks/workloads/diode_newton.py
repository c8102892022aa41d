"""Mean squared error between a recording and a simulated diode clipper, an RC low-pass with two
opposed diodes across the capacitor. Each backward-Euler step solves its nonlinear equation by a
step-limited Newton iteration that runs until it converges. Circuit and audio-effect modellers
fit component values like this.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "scalar-loop"
WRT = (0, 1)
NEEDS_FLOAT64 = True  # the iteration never meets its tolerance in float32


def solve_step(v_prev, v_in, a, b, vt, tol=1e-10, max_step=0.1):
    """The root v of (1 + a) v + b sinh(v / vt) = v_prev + a v_in."""
    v = v_prev
    while True:
        residual = (1.0 + a) * v + b * math.sinh(v / vt) - v_prev - a * v_in
        step = residual / (1.0 + a + b / vt * math.cosh(v / vt))
        if abs(step) > max_step:
            step = math.copysign(max_step, step)
        v -= step
        if abs(step) < tol:
            return v


def f(log_params, drive, recorded, dt):
    resistance, capacitance, saturation, vt = np.exp(log_params)
    a = dt / (resistance * capacitance)
    b = 2.0 * saturation * dt / capacitance
    v = 0.0
    error = 0.0
    for v_in, v_out in zip(drive, recorded):
        v = solve_step(v, v_in, a, b, vt)
        error += (v - v_out) ** 2
    return error / len(drive)


def make_args(size, rng):
    n, dt = {"small": 256, "large": 48000, "huge": 480000}[size], 1.0 / 48000
    t = dt * np.arange(n)
    drive = (
        2.0 * np.sin(2 * np.pi * 440 * t)
        + 0.7 * np.sin(2 * np.pi * 1250 * t)
        + 0.1 * rng.normal(size=n)
    )
    return (
        np.log([2.2e3, 1e-8, 2.5e-9, 0.045]) + 0.05 * rng.normal(size=4),
        drive,
        0.5 * np.tanh(2 * drive),
        dt,
    )


# Peers (torch and autograd left out: one large call takes over 5 s)
# The peer iterates without derivatives and differentiates one last Newton step (the implicit
# function theorem).


def _jax(args):
    jax, jnp = import_jax()
    lax, dt = jax.lax, args[3]

    def newton(v, rhs, a, b, vt):
        e = jnp.exp(v / vt)
        slope = lax.stop_gradient(1 + a + 0.5 * b / vt * (e + 1 / e))
        return ((1 + a) * v + 0.5 * b * (e - 1 / e) - rhs) / slope

    def loss(log_params, drive, recorded, _):
        r, c, saturation, vt = jnp.exp(log_params)
        a, b = dt / (r * c), 2 * saturation * dt / c

        def step(v_prev, v_in):
            live = (v_prev + a * v_in, a, b, vt)
            start, frozen = lax.stop_gradient((v_prev, live))

            def iterate(s):
                dv = jnp.clip(newton(s[0], *frozen), -0.1, 0.1)
                return s[0] - dv, dv

            v, _ = lax.while_loop(lambda s: jnp.abs(s[1]) >= 1e-6, iterate, (start, 1.0))
            v = v - newton(v, *live)
            return v, v

        return jnp.mean((lax.scan(step, 0.0, drive, unroll=4)[1] - recorded) ** 2)

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
