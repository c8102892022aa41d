"""Find a flaw in a plate from how it cools: one unknown conductivity for each of 1,024 cells."""

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import ast_xform as ax

SIZE, FRAMES, STEPS_A_FRAME = 32, 6, 8


def film(conductivity, start):
    """Thermal images of an insulated plate, by explicit finite volumes."""
    across = (conductivity[:, 1:] + conductivity[:, :-1]) / 2
    down = (conductivity[1:] + conductivity[:-1]) / 2
    heat, frames = start.copy(), np.empty((FRAMES, *start.shape))
    for frame in range(FRAMES):
        for _ in range(STEPS_A_FRAME):
            sideways = across * (heat[:, 1:] - heat[:, :-1])
            downwards = down * (heat[1:] - heat[:-1])
            heat[:, :-1] += sideways
            heat[:, 1:] -= sideways
            heat[:-1] += downwards
            heat[1:] -= downwards
        frames[frame] = heat
    return frames


def misfit(unknowns, start, images):
    conductivity = unknowns.reshape(start.shape)
    roughness = np.sum(np.diff(conductivity, axis=0) ** 2) + np.sum(np.diff(conductivity) ** 2)
    return np.sum((film(conductivity, start) - images) ** 2) + 0.5 * roughness


def main():
    y, x = np.mgrid[:SIZE, :SIZE] / SIZE
    truth = 0.2 - 0.15 * np.exp(-((x - 0.6) ** 2 + (y - 0.35) ** 2) / 0.02)
    start = np.sin(6 * np.pi * x) + np.cos(5 * np.pi * y)
    images = film(truth, start) + np.random.default_rng(0).normal(0, 0.01, (FRAMES, SIZE, SIZE))

    objective = ax.jit(ax.value_and_grad(misfit), strict=True)
    stable = [(0.01, 0.25)] * SIZE**2
    fit = minimize(objective, np.full(SIZE**2, 0.15), (start, images), jac=True, bounds=stable)

    found = fit.x.reshape(SIZE, SIZE)
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth)
    print(f"{fit.nfev} gradients, each in place of {SIZE**2 + 1} runs by finite differences")
    print(f"the conductivity is off by {error:.0%}")

    figure = Figure((8, 3.4))
    for axes, field, title in zip(figure.subplots(1, 2), (truth, found), ("true", "recovered")):
        picture = axes.imshow(field, vmin=0.04, vmax=0.22)
        axes.set_title(title)
    figure.colorbar(picture, ax=figure.axes, label="conductivity")
    figure.savefig("inverse_heat.png")
    print("wrote inverse_heat.png")


if __name__ == "__main__":
    main()
