"""Large loop nests and products, which threads share."""

import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ast_xform as ax
from ast_xform.dispatch.tape.trees import leaves


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def chain(x):
    return np.sum(np.sin(x[1:] - x[:-1] ** 2)) + np.max(x) * np.any(x > 3)


def softmax_layer(w, x):
    scores = np.tanh(x @ w)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.sum(np.mean(weights / weights.sum(axis=1, keepdims=True), axis=0) ** 3)


def regression(w, x):
    return np.sum(np.logaddexp(0, x @ w)) + np.sum((x.T @ np.cos(x[:, 0])) * w)


def pairs(points):
    delta = points[:, None] - points
    return np.sum(np.exp(-np.sum(delta**2, axis=-1)))


def springs(x, ends):
    return np.sum(np.cos(x[ends[0]] - x[ends[1]]))


def diffusion(u):
    u = u.copy()
    for _ in range(3):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:] * u[1:-1, :-2])
    return np.sum(u[::-1] * u)


def recurrent(w, xs):
    state = np.zeros(xs.shape[1:])
    for x in xs:
        state = np.tanh(state @ w / 9 + x @ w.T + (w[::-1] @ x.T).T)
    return np.sum(state**2)


def cross_entropy(w, x, labels):
    scores = x @ w
    picked = scores[np.arange(len(labels)), labels]
    return np.sum(np.log(np.sum(np.exp(scores), axis=1))) - np.sum(picked**2)


def stacked(a, b):
    return np.sum(np.sin(a @ b))


ENDS = np.random.default_rng(0).integers(-50, 50, (2, 70_001))
CASES = {
    "chain": (chain, normal(100_003)),
    "softmax": (softmax_layer, normal(37, 29), normal(3001, 37)),
    "float32": (softmax_layer, *(normal(*s).astype(np.float32) for s in [(37, 29), (3001, 37)])),
    "wide layer": (softmax_layer, normal(301, 290) / 9, normal(123, 301)),
    "regression": (regression, normal(101), normal(5003, 101)),
    "by columns": (regression, normal(101), normal(101, 5003).T),
    "strided": (regression, normal(101), normal(5003, 202)[:, ::2]),
    "strided vector": (regression, normal(202)[::-2], normal(5003, 101)),
    "pairs": (pairs, normal(403, 3)),
    "springs": (springs, normal(50), ENDS),
    "diffusion": (diffusion, normal(301, 257)),
    "recurrent": (recurrent, normal(70, 70) / 9, normal(3, 61, 70)),
    "recurrent batch": (recurrent, normal(30, 30) / 9, normal(3, 4001, 30)),
    "labels": (cross_entropy, normal(20, 11) / 4, normal(4001, 20), ENDS[0, :4001] // 5),
    "few labels": (cross_entropy, normal(20, 11) / 4, normal(4001, 20), ENDS[0, :1] // 5),
    "stacked": (stacked, normal(203, 19, 23), normal(23, 17)),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case):
    f, *args = CASES[case]
    native, tolerance = ax.jit(ax.value_and_grad(f), strict=True), 1e-4 if "32" in case else 1e-11
    got, want = native(*args), (f(*args), ax.grad(f)(*args))
    assert "share(" in ax.source(native, *args)
    for a, b in zip(got, want):
        np.testing.assert_allclose(a, b, atol=tolerance * np.abs(b).max())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_any_layout(dtype):
    native = ax.jit(lambda a, b: a @ b, strict=True)
    for m, k, n in [(67, 65, 69), (2, 700, 601), (601, 530, 2), (19, 1031, 23), (131, 17, 1100)]:
        a, b = normal(2 * m, 2 * k).astype(dtype), normal(2 * k, 2 * n).astype(dtype)
        for left in (a[:m, :k], np.asfortranarray(a)[:m, :k], a[::-2, ::2]):
            for right in (b[:k, :n], np.asfortranarray(b)[:k, :n], b[::2, ::-2]):
                tolerance = 4e3 * np.finfo(dtype).eps  # both sides round
                np.testing.assert_allclose(native(left, right), left @ right, atol=tolerance)


def test_a_chunk_that_gives_up_leaves_the_error_to_python():
    native, ends = ax.jit(ax.grad(springs), strict=True), ENDS.copy()
    ends[1, -5] = 50
    with pytest.raises(IndexError):
        native(normal(50), ends)
    np.testing.assert_allclose(native(normal(50), ENDS), ax.grad(springs)(normal(50), ENDS))


def test_calls_from_several_threads_agree_exactly():
    f, *args = CASES["softmax"]
    native = ax.jit(ax.grad(f), strict=True)
    with ThreadPoolExecutor(4) as callers:
        first, *others = callers.map(lambda _: native(*args), range(60))
    assert all(np.array_equal(first, other) for other in others)


def test_trials_without_threads_give_the_same_bits():
    def relaxed(u):
        for _ in range(40):
            u = np.tanh(u + u.mean(axis=0))
        return np.sum(u)

    native, u = ax.jit(ax.grad(relaxed), strict=True), normal(150, 150) / 9
    first = native(u)
    np.testing.assert_allclose(first, ax.grad(relaxed)(u), atol=1e-12)
    assert all(np.array_equal(first, native(u)) for _ in range(12))


def digest():
    found = hashlib.sha256()
    for case in ("chain", "softmax", "springs"):
        f, *args = CASES[case]
        for leaf in leaves(ax.jit(ax.value_and_grad(f), strict=True)(*args)):
            found.update(leaf.tobytes())
    return found.hexdigest()


def in_new_process(script, threads):
    environment = os.environ | {"AST_XFORM_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", f"from tests.compiler.test_threads import *\n{script}"]
    root = Path(__file__).parents[2]
    return subprocess.run(
        command, env=environment, cwd=root, capture_output=True, text=True, timeout=120, check=True
    ).stdout.split()


def test_results_do_not_depend_on_the_number_of_threads():
    assert in_new_process("print(digest())", "1") == in_new_process("print(digest())", "5")


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_workers_start_when_needed_and_again_after_a_fork():
    script = """
native, x = ax.jit(chain), normal(100_000)
def count(x):
    value = native(x)
    print(len(os.listdir("/proc/self/task")), flush=True)
    return value
count(x[:100])
want = count(x)
if not os.fork():
    os._exit(int(count(x) != want))
print(os.wait()[1])
"""
    assert in_new_process(script, "3") == ["1", "3", "3", "0"]
