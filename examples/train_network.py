"""Train a small network to tell two spirals apart. Its gradient has the layers' own structure."""

from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure

import ast_xform as ax


def predict(layers, points):
    """The log-odds that each point belongs to the second spiral."""
    for weights, bias in layers[:-1]:
        points = np.tanh(points @ weights + bias)
    weights, bias = layers[-1]
    return (points @ weights + bias)[:, 0]


def loss(layers, points, signs):
    return np.mean(np.logaddexp(0, -signs * predict(layers, points)))


def spirals(random, count):
    signs, radii = random.choice([-1.0, 1.0], count), random.uniform(0.15, 1, count)
    turns = np.column_stack([np.cos(9 * radii), np.sin(9 * radii)])
    return (signs * radii)[:, None] * turns + random.normal(0, 0.03, (count, 2)), signs


def train(layers, points, signs, steps=1500):
    """Gradient descent with momentum."""
    gradient = ax.jit(ax.grad(loss), strict=True)
    arrays = [array for layer in layers for array in layer]
    speeds = [np.zeros_like(array) for array in arrays]
    for _ in range(steps):
        slopes = [slope for layer in gradient(layers, points, signs) for slope in layer]
        for array, speed, slope in zip(arrays, speeds, slopes):
            speed *= 0.95
            speed -= 0.1 * slope
            array += speed


def main():
    random = np.random.default_rng(0)
    sizes = pairwise([2, 24, 24, 1])
    layers = [(random.normal(0, 2 / m**0.5, (m, n)), np.zeros(n)) for m, n in sizes]
    points, signs = spirals(random, 400)
    train(layers, points, signs)

    unseen, answers = spirals(random, 400)
    print(f"accuracy on unseen points: {np.mean(predict(layers, unseen) * answers > 0):.0%}")

    x, y = np.mgrid[-1.1:1.1:100j, -1.1:1.1:100j]
    odds = predict(layers, np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
    axes = Figure((5, 5)).subplots()
    axes.contourf(x, y, np.tanh(odds / 2), cmap="coolwarm", alpha=0.4)
    axes.scatter(*unseen.T, c=answers, cmap="coolwarm", s=10)
    axes.figure.savefig("train_network.png")
    print("wrote train_network.png")


if __name__ == "__main__":
    main()
