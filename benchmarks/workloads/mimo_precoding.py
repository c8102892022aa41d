"""The weighted sum rate from a base station of many antennas to users with several each, who treat
one another's streams as noise, under a limit on total power. Radio engineers climb its gradient in
the real and imaginary parts of the precoder, averaged over draws of an uncertain channel.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "blas"
WRT = (0, 1)
POWER, NOISE = 10.0, 0.5


def hermitian(a):
    return a.conj().swapaxes(-1, -2)


def user_rate(channel, precoder, streams):
    """Bits for each use of the channel, for every draw of it."""
    received = channel @ precoder
    wanted = received[..., streams]
    signal = wanted @ hermitian(wanted)
    identity = np.eye(channel.shape[-2])
    interference = received @ hermitian(received) - signal + NOISE * identity
    return np.log2(np.linalg.det(identity + np.linalg.solve(interference, signal)).real)


def f(real, imag, channel_real, channel_imag, priorities):
    channels = channel_real + 1j * channel_imag
    precoder = real + 1j * imag
    precoder = precoder * np.sqrt(POWER) / np.linalg.norm(precoder, "fro")
    each = precoder.shape[1] // len(channels)
    rates = [
        user_rate(channel, precoder, slice(k * each, (k + 1) * each)).mean()
        for k, channel in enumerate(channels)
    ]
    return np.dot(priorities, rates)


def make_args(size, rng):
    users, draws, receive, transmit = {"small": (3, 4, 2, 12), "large": (16, 32, 4, 128)}[size]
    estimate = rng.normal(size=(2, users, 1, receive, transmit))
    channels = (estimate + 0.3 * rng.normal(size=(2, users, draws, receive, transmit))) / np.sqrt(2)
    matched = np.linalg.pinv((estimate[0] + 1j * estimate[1]).reshape(-1, transmit))
    start = matched / np.abs(matched).mean() + 0.3 * rng.normal(size=matched.shape)
    return start.real.copy(), start.imag.copy(), *channels, rng.uniform(0.5, 1.5, users)


# Peers


def _objective(xp, const, logdet, product, args):
    """One product serves all users, and a rate is a difference of two log-determinants."""
    users, draws, receive, _ = args[2].shape
    noise, user = const(NOISE * np.eye(receive)), const(np.arange(users))

    def loss(real, imag, _, __, priorities):
        scale = xp.sqrt(POWER / (real * real + imag * imag).sum())
        y = product(scale * real, scale * imag).reshape(users, draws, receive, -1)
        own = y.reshape(users, draws, receive, users, -1)[user, :, :, user]
        total = y @ hermitian(y) + noise
        return (
            priorities @ (logdet(total) - logdet(total - own @ hermitian(own))).mean(1) / np.log(2)
        )

    return loss


def _jax(args):
    jax, jnp = import_jax()
    c, d = (jnp.asarray(part.reshape(-1, len(args[0]))) for part in args[2:4])

    def product(a, b):
        """Four real products are faster than a complex one, unless they are tiny."""
        if len(a) < 32:
            return (c + 1j * d) @ (a + 1j * b)
        return (c @ a - d @ b) + 1j * (c @ b + d @ a)

    def logdet(a):
        """Elimination, unrolled: the matrices are too small to be worth a call to LAPACK."""
        det = 1.0
        while a.shape[-1]:
            pivot = a[..., :1, :1].real
            det, a = det * pivot, a[..., 1:, 1:] - a[..., 1:, :1] * a[..., :1, 1:] / pivot
        return jnp.log(det[..., 0, 0])

    return jitted(jax.grad(_objective(jnp, jnp.asarray, logdet, product, args), WRT), args)


def _torch(args):
    import torch

    channels = torch.as_tensor(args[2] + 1j * args[3]).flatten(0, 2)

    def product(a, b):
        return channels @ torch.complex(a, b)

    loss = _objective(torch, torch.as_tensor, lambda a: a.slogdet()[1], product, args)
    return torch_grad(WRT, loss)


PEERS = {"jax": _jax, "torch": _torch}
