"""Calls on CuPy arrays. They run on a GPU where CuPy has one, and otherwise on a stand-in."""

import importlib.util
import math
import subprocess

import numpy as np
import pytest

import ast_xform as ax
from ast_xform.dispatch.tape.trees import map_leaves
from ast_xform.native.machine import ptx
from ast_xform.runtime.devices import is_on_device, to_host
from tests.batching import pretend_cupy
from tests.batching.programs import CASES, A, P, V, X, Y, early_return
from tests.batching.test_vmap import assert_same, looped

IS_REAL = bool(importlib.util.find_spec("cupy")) and importlib.import_module("cupy").is_available()
pretend_only = pytest.mark.skipif(IS_REAL, reason="it looks inside the stand-in")


@pytest.fixture
def cupy(monkeypatch):
    return importlib.import_module("cupy") if IS_REAL else pretend_cupy.install(monkeypatch)


def on_gpu(g, args, cupy):
    args = map_leaves(lambda x: cupy.asarray(x) if isinstance(x, np.ndarray) else x, args)
    source = ax.source(g, *args)
    assert not source.startswith("# Not specialised"), source[:500]
    return g(*args), source


@pytest.mark.parametrize(
    "name",
    [
        *"newton uneven_counts collatz roundings search vectors local_array".split(),
        "recursion",
        "network",
        "matrices",
    ],
)
def test_batches(name, cupy, monkeypatch):
    monkeypatch.delattr("ast_xform.api.members.in_turn")
    fn, args, axes, *_ = CASES[name]
    found, source = on_gpu(ax.jit(ax.vmap(fn, axes)), args, cupy)
    assert source.count("def member_kernel") == (name != "network")
    assert_same(map_leaves(to_host, found), looped(fn, args, axes))


def long_tape(x, k):
    for _ in range(100 * k):
        x = math.sin(x) + 0.01
    return x


@pytest.mark.parametrize(
    ("fn", "args"), [(early_return, (X, Y)), (long_tape, (X, np.arange(37) % 5))]
)
def test_a_gradient_for_each_member(fn, args, cupy, monkeypatch):
    monkeypatch.delattr("ast_xform.api.members.in_turn")
    found, source = on_gpu(ax.jit(ax.vmap(ax.grad(fn))), args, cupy)
    assert is_on_device(found)
    assert source.count("def member_kernel") == 1
    assert_same(found.get(), looped(ax.grad(fn), args), 1e-8)


def test_an_exception_names_its_member(cupy):
    with pytest.raises(ValueError, match="in member 2 of the batch"):
        ax.jit(ax.vmap(lambda x: math.log(x)))(cupy.asarray([1.0, 2.0, -1.0]))


def loss(w, data, rows):
    hidden = np.zeros((len(data), 20))
    hidden[:, 1:] = np.tanh(data @ w)[:, :-1]
    first = hidden[0, 1]
    hidden[0, 1] = 0.0
    picked = np.where(hidden[rows] > 0, np.sqrt(abs(hidden[rows]) + 1), A[0])
    return picked.mean() * first + np.linalg.norm(np.stack([w[0], w[1]]))


@pytest.mark.parametrize("wrap", [lambda g: g, ax.jit], ids=["plain", "jit"])
def test_the_gradient_of_array_code(wrap, cupy):
    args = A / 5, V, np.array([0, 3, 3, 8, 9])
    found, _ = on_gpu(wrap(ax.grad(loss)), args, cupy)
    assert IS_REAL or set(pretend_cupy.transfers) == {1}
    np.testing.assert_allclose(found.get(), ax.grad(loss)(*args), rtol=1e-10, atol=1e-14)


def test_code_written_for_cupy(cupy):
    data = cupy.asarray(P)

    def f(x):
        return cupy.sum(cupy.get_array_module(x).exp(x * data))

    np.testing.assert_allclose(ax.grad(f)(cupy.asarray(X)).get(), P * np.exp(X * P))


def test_what_cupy_cannot_do_is_refused(cupy):
    with pytest.raises(ax.Error, match="CuPy"):
        ax.grad(lambda x: np.sum(x) * len(str(x)))(cupy.asarray(X))


@pretend_only
def test_the_kernel_assembles(cupy, tmp_path):
    (toolkit,) = pytest.importorskip("nvidia.cuda_nvcc").__path__
    on_gpu(ax.vmap(ax.grad(early_return)), (X, Y), cupy)
    text = ptx.assembly(pretend_cupy.modules[0])
    assert "ld.global.b8" not in text and "ld.b8" not in text
    (tmp_path / "kernel.ptx").write_text(text)
    subprocess.run([f"{toolkit}/bin/ptxas", "-arch=sm_90", "kernel.ptx"], cwd=tmp_path, check=True)
