"""The memory that the gradients of long loops need."""

import math
import tracemalloc

import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.checks import assert_same


def in_place(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.1 * np.sin(u[2:] - u[:-2])
    return u @ u


def rebinding(u, steps):
    before, t = np.zeros_like(u), 0.0
    while t < steps:
        before, u = u, np.tanh(u + 0.3 * before)
        u[0] = math.sin(t)
        t += 1
    return u @ before


def rotating(speed, steps):
    old, now, new = np.zeros_like(speed), np.cos(speed), np.zeros_like(speed)
    total = 0.0
    for t in range(steps, 0, -1):
        curvature = now[2:] - 2 * now[1:-1] + now[:-2]
        new[1:-1] = 2 * now[1:-1] - old[1:-1] + speed[1:-1] ** 2 * curvature
        total += new[t % 5] ** 2
        old, now, new = now, new, old
    return total


def swapped_and_seen(u, steps):
    """An array is still read under its first name, and the first loop is left early."""
    u, v = u.copy(), u * u
    first = u
    for t in range(steps):
        v[1:-1] = 0.9 * v[1:-1] + 0.1 * np.sin(v[1:-1] * u[2:])
        u[1:-1] += 0.01 * np.cos(v[:-2] * v[2:])
        if t == steps - 3:
            break
    for t in range(steps):
        v[t % 7] = math.sin(v[1] * u[2])
        u, v = v, u
    return u @ v + first @ first


def peak_memory(g, *args):
    g.specialisation(args, {})
    tracemalloc.start()
    try:
        g(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("f", [in_place, rebinding, rotating, swapped_and_seen])
def test_checkpoints_change_no_gradient(f, monkeypatch):
    monkeypatch.setenv("AST_XFORM_TAPE_MB", "0")
    x, g = np.linspace(0.1, 0.9, 21), ax.jit(ax.grad(f), strict=True)
    assert "segments" in ax.source(g, x, 60)
    for steps in (0, 1, 2, 60):
        assert_same(g(x, steps), ax.grad(f).dispatched(x, steps))


def test_a_long_loop_keeps_a_small_part_of_its_tape(monkeypatch):
    monkeypatch.setenv("AST_XFORM_TAPE_MB", "1")
    x, steps = np.linspace(0.1, 0.9, 500), 20_000
    peak = peak_memory(ax.jit(ax.grad(in_place), strict=True), x, steps)
    assert peak < x.nbytes * steps / 8


def diffusion(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u @ u


def rolling(u, steps):
    for _ in range(steps):
        u = u - 0.3 * (u - np.roll(u, 1))
    return u @ u


def two_buffers(u, steps):
    u, new = u.copy(), u.copy()
    for _ in range(steps):
        new[1:-1] = 0.5 * (u[2:] + u[:-2])
        u, new = new, u
    return u @ u


def weighted(u, steps, dt=0.1):
    u, weights = u.copy(), np.linspace(0, 1, len(u))
    for _ in range(steps):
        u[1:-1] += dt * weights[1:-1] * (u[2:] - u[:-2])
    return u @ u


def smoothing(u, steps):
    for _ in range(steps):
        u = np.convolve(u, [0.25, 0.5, 0.25], mode="same")
    return u @ u


def by_cells(u, steps):
    u = u.copy()
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            u[i] = 0.5 * (u[i - 1] + u[i + 1])
    return u @ u


@pytest.mark.parametrize("wrap", [lambda g: g, ax.jit], ids=["python", "native"])
@pytest.mark.parametrize("f", [diffusion, rolling, two_buffers, weighted, smoothing, by_cells])
def test_a_linear_stencil_needs_no_memory_for_its_steps(f, wrap):
    x, g = np.linspace(0.1, 0.9, 1000), wrap(ax.grad(f))
    g(x, 3)
    assert peak_memory(g, x, 60) < peak_memory(g, x, 3) + 10 * x.nbytes
    assert "push" not in ax.source(g, x, 10)
    assert "tape" not in ax.source(g, x, 10)
