"""One minus the correlation between a protein's crystallographic B-factors and the fluctuations of
an anisotropic network of springs between its residues, from the normal modes. Biophysicists fit the
stiffness of each residue, and how springs weaken with distance, along its gradient.
"""

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted, torch_grad

FAMILY = "blas"
WRT = (0, 1)
CUTOFF, BOND = 13.0, 3.8


def build_hessian(coords, stiffness, decay):
    n = len(coords)
    delta = coords[:, None, :] - coords[None, :, :]
    distance = np.linalg.norm(delta, axis=-1)
    np.fill_diagonal(distance, np.inf)
    springs = np.sqrt(np.outer(stiffness, stiffness)) * (distance < CUTOFF)
    springs *= np.exp(-decay * (np.minimum(distance, CUTOFF) - BOND))
    unit = delta / distance[..., None]
    blocks = -np.einsum("ij,ija,ijb->ijab", springs, unit, unit)
    blocks[np.arange(n), np.arange(n)] = -blocks.sum(axis=1)
    return blocks.transpose(0, 2, 1, 3).reshape(3 * n, 3 * n)


def f(stiffness, decay, coords, b_factors):
    eigenvalues, modes = np.linalg.eigh(build_hessian(coords, stiffness, decay))
    eigenvalues, modes = eigenvalues[6:], modes[:, 6:]  # Drop the motions of a rigid body.
    fluctuations = (modes**2 @ (1 / eigenvalues)).reshape(-1, 3).sum(axis=1)
    return 1 - np.corrcoef(8 * np.pi**2 / 3 * fluctuations, b_factors)[0, 1]


def make_args(size, rng):
    n = {"small": 10, "large": 130}[size]
    lattice = 5.0 * (np.indices((9, 9, 9)).reshape(3, -1).T - 4) + rng.uniform(-1, 1, (729, 3))
    coords = lattice[np.argsort(np.linalg.norm(lattice, axis=1))[:n]]
    b_factors = (12 + 0.1 * np.sum(coords**2, axis=1)) * rng.lognormal(0, 0.25, n)
    return rng.lognormal(0, 0.3, n), rng.uniform(0.2, 0.4), coords, b_factors


# Peers


def _objective(xp, const, inverse_diagonal, coords):
    """With the rigid motions stiffened, the pseudo-inverse comes from an ordinary inverse."""
    n, delta = len(coords), coords[:, None] - coords
    distance = np.linalg.norm(delta, axis=-1) + np.diag(np.full(n, 2 * CUTOFF))
    unit = delta * ((distance < CUTOFF) / distance)[..., None]
    motions = [np.tile(axis, n) for axis in np.eye(3)]
    motions += [np.cross(axis, coords).ravel() for axis in np.eye(3)]
    rigid = np.linalg.qr(np.array(motions).T)[0]
    dyads = const(np.einsum("ija,ijb->iajb", unit, unit).copy())
    stretch, projector, own = const(distance - BOND), const(rigid @ rigid.T), const(np.eye(n))

    def loss(stiffness, decay, _, b_factors):
        root = xp.sqrt(stiffness)
        blocks = (root[:, None] * root * xp.exp(-decay * stretch))[:, None, :, None] * dyads
        hessian = own[:, None, :, None] * blocks.sum(2)[:, :, None] - blocks
        diagonal = inverse_diagonal(hessian.reshape(3 * n, -1) + projector) - xp.diag(projector)
        x, y = diagonal.reshape(n, 3).sum(1), b_factors - b_factors.mean()
        x = x - x.mean()
        return 1 - x @ y / xp.sqrt((x @ x) * (y @ y))

    return loss


def _jax(args):
    jax, jnp = import_jax()

    def forward(a):
        inverse = jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(a), jnp.eye(len(a)))
        return jnp.diag(inverse), inverse

    diagonal = jax.custom_vjp(lambda a: forward(a)[0])
    diagonal.defvjp(forward, lambda inverse, g: (-(inverse * g) @ inverse,))
    return jitted(jax.grad(_objective(jnp, jnp.asarray, diagonal, args[2]), WRT), args)


def _torch(args):
    import torch

    class Diagonal(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a):
            ctx.inverse = torch.cholesky_inverse(torch.linalg.cholesky(a))
            return ctx.inverse.diag()

        @staticmethod
        def backward(ctx, g):
            return -(ctx.inverse * g) @ ctx.inverse

    return torch_grad(WRT, _objective(torch, torch.as_tensor, Diagonal.apply, args[2]))


PEERS = {"jax": _jax, "torch": _torch}
