"""Negative log-likelihood of daily returns under an exponential GARCH model with a risk premium in
the mean and Student's t shocks. Econometricians maximise this to forecast volatility.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "scalar-loop"
WRT = (0,)
MEAN_SIZE = math.sqrt(2 / math.pi)


def f(params, returns, freedom=8.0):
    mean, premium, omega, alpha, gamma, beta = params
    log_variance = math.log(np.var(returns))
    total = 0.0
    for r in returns:
        sigma = math.exp(0.5 * log_variance)
        z = (r - mean - premium * sigma) / sigma
        total += 0.5 * log_variance + 0.5 * (freedom + 1) * math.log(1 + z * z / (freedom - 2))
        log_variance = omega + alpha * (abs(z) - MEAN_SIZE) + gamma * z + beta * log_variance
    return total / len(returns)


def make_args(size, rng):
    n = {"small": 500, "large": 100000}[size]
    params = np.array([0.03, 0.05, 0.01, 0.12, -0.06, 0.95]) * rng.uniform(0.97, 1.03, 6)
    return params, rng.standard_t(8, n) * np.exp(0.4 * np.sin(np.arange(n) / 60))


# Peers (torch and autograd left out: one large call takes over 5 s)
# Only the recurrence is in the scan. The likelihood is computed for all days at once.


def _jax(args):
    jax, jnp = import_jax()

    def loss(params, returns):
        mean, premium, omega, alpha, gamma, beta = params

        def day(log_variance, excess):
            z = excess * jnp.exp(-0.5 * log_variance) - premium
            news = alpha * (jnp.abs(z) - MEAN_SIZE) + gamma * z
            return omega + news + beta * log_variance, (log_variance, z)

        _, (log_variance, z) = jax.lax.scan(day, jnp.log(jnp.var(returns)), returns - mean)
        return jnp.mean(0.5 * log_variance + 4.5 * jnp.log(1 + z * z / 6))

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
