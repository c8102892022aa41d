"""Real processes: warm starts, shared folders, threads, forks and interruptions."""

import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

PRELUDE = """
import os, signal, sys, threading
import numpy as np
import ast_xform as ax

def energy(x):
    return np.sum(np.sin(x) ** 2)

def check(g, size=50):
    x = np.linspace(0, 1, size)
    np.testing.assert_allclose(g(x), np.sin(2 * x), atol=1e-12)

gradient = ax.jit(ax.grad(energy), strict=True)
"""


@pytest.fixture
def run(tmp_path):
    def run(body, times=1, code=0):
        (script := tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(body))
        env = os.environ | {"AST_XFORM_NUM_THREADS": "2"}

        def once(_):
            command = [sys.executable, script]
            done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=150)
            assert done.returncode == code, done.stderr
            return done.stdout.strip()

        with ThreadPoolExecutor(times) as pool:
            return list(pool.map(once, range(times)))

    return run


def test_processes_share_a_folder_and_a_later_one_imports_no_compiler(run):
    body = """
    def make(gain):
        return lambda w, x: gain * np.sum(np.tanh(x @ w)) + np.linalg.eigvalsh(w)[0]

    check(gradient)
    check(gradient, 300_000)  # on threads
    for n in (20, 200):
        f, w, x = make(2.0), np.eye(n), np.cos(np.arange(900.0 * n)).reshape(-1, n)
        np.testing.assert_allclose(ax.jit(f, strict=True)(w, x), f(w, x))
    heavy = ("numba", "ast_xform.specialise.specialiser", "ast_xform.dispatch.tracing")
    print(*[name for name in heavy if name in sys.modules])
    """
    assert any("numba" in printed for printed in run(body, times=2))
    assert run(body) == [""]


def test_a_process_that_is_killed_while_it_writes(run):
    kill = "os.replace = lambda *names: os.kill(os.getpid(), signal.SIGKILL)\n"
    run(f"{kill}check(gradient)", code=-signal.SIGKILL)
    run("check(gradient)")


def test_eight_threads_make_the_first_call(run):
    body = """
    from concurrent.futures import ThreadPoolExecutor

    def call(size):
        barrier.wait()
        check(gradient, size)
        check(ax.grad(energy).dispatched)

    barrier = threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, [50, 300_000] * 4))
    print(gradient._compilations)
    """
    assert run(body) == ["1"]


def test_a_fork_while_another_thread_compiles(run):
    body = """
    from ast_xform.api.compiling import Compilation

    def trace(self, real=Compilation.trace):
        has_begun.set()
        return real(self)

    has_begun, Compilation.trace = threading.Event(), trace
    (thread := threading.Thread(target=check, args=[gradient])).start()
    has_begun.wait()
    if (child := os.fork()) == 0:
        signal.alarm(100)
        check(gradient, 300_000)
        assert ax.jit(energy, strict=True)(np.zeros(3)) == 0
        os._exit(0)
    thread.join()
    print(os.waitpid(child, 0)[1])
    """
    assert run(body) == ["0"]


def test_a_compilation_can_be_interrupted_anywhere_and_tried_again(run):
    body = """
    import gc, itertools

    def press_control_c(frame, event, value):
        if event == "call" and next(calls) == moment:
            signal.raise_signal(signal.SIGINT)

    limit, moment, interruptions = sys.getrecursionlimit(), 50, 0
    while True:
        calls, moment = itertools.count(), int(moment * 1.5)
        try:
            sys.setprofile(press_control_c)
            gradient(np.ones(50))
            break
        except KeyboardInterrupt:
            interruptions += 1
        finally:
            sys.setprofile(None)
    check(gradient)
    check(gradient, 3)
    print(interruptions > 10, gc.isenabled(), sys.getrecursionlimit() == limit)
    """
    assert run(body) == ["True True True"]
