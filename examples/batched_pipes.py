"""Draw a Moody chart from a scalar solver. Each pipe takes its own branch and its own steps."""

import math

import numpy as np
from matplotlib.figure import Figure

import ast_xform as ax


def friction(reynolds, roughness):
    """Darcy's friction factor: Poiseuille's law, or Newton's method on Colebrook's equation."""
    if reynolds < 2300:
        return 64 / reynolds
    x = 8.0  # one over the root of the factor
    while True:
        inside = roughness / 3.7 + 2.51 * x / reynolds
        step = (x + 2 * math.log10(inside)) / (1 + 5.02 / (math.log(10) * reynolds * inside))
        x -= step
        if abs(step) < 1e-12:
            return x**-2


def main():
    flows, walls = np.geomspace(600, 1e8, 2000), np.geomspace(1e-6, 0.03, 6)
    reynolds, roughness = (grid.ravel() for grid in np.meshgrid(flows, walls))

    factors, slopes = ax.jit(ax.vmap(ax.value_and_grad(friction)))(reynolds, roughness)

    np.testing.assert_allclose(factors, list(map(friction, reynolds, roughness)))
    exponents = 2 + slopes * reynolds / factors  # the pressure drop grows as this power of the flow
    print(f"solved {len(factors)} pipes; exponents {exponents.min():.2f} to {exponents.max():.2f}")

    above, below = Figure((6, 7)).subplots(2, sharex=True)
    above.loglog(flows, factors.reshape(len(walls), -1).T, label=[f"{k:.0e}" for k in walls])
    above.set(ylabel="friction factor")
    above.legend(title="roughness", ncols=3, fontsize="small")
    below.plot(flows, exponents.reshape(len(walls), -1).T)
    below.set(xlabel="Reynolds number", ylabel="exponent of the pressure drop")
    above.figure.savefig("batched_pipes.png")
    print("wrote batched_pipes.png")


if __name__ == "__main__":
    main()
