"""Transformed functions in other processes."""

import copy
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

import ast_xform as ax
from ast_xform.api.compiling import Compilation

MODEL = """
import numpy as np
import ast_xform as ax

def wave(x):
    return 2 * np.sin(x)

@ax.grad
def decorated(x):
    return wave(x)

@ax.jit
def power(x, n=3):
    return 1.0 if n == 0 else x * power(x, n - 1)

class Spring:
    stiffness = 3.0

    @ax.grad(wrt=1)
    def force(self, x):
        return self.stiffness * x * x

def make(gain):
    return lambda x: gain * wave(x)

TRANSFORMED = [
    decorated, power, Spring().force, ax.grad(wave), ax.grad(decorated), ax.hessian(make(2.0)),
    ax.jit(ax.grad(make(3.0)), strict=True), ax.checkpoint(wave),
]
PLAIN = [ax.optimize(wave), ax.to_graph(make(2.0)), ax.convert(wave)]

def call(g):
    return g(0.5)
"""
SIN, COS = np.sin(0.5), np.cos(0.5)
WANTED = [2 * COS, 0.125, 3.0, 2 * COS, -2 * SIN, -4 * SIN, 6 * COS, 2 * SIN]


def printed(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr
    return [float(word) for word in done.stdout.split()]


def test_by_reference_when_importable(module_from, monkeypatch):
    module = module_from(MODEL)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for dumps in (pickle.dumps, cloudpickle.dumps):
        assert pickle.loads(dumps(module.decorated)) is module.decorated
        assert pickle.loads(dumps(ax.jit(ax.grad(module.wave)))).fn.fn is module.wave
    for copies in (
        pickle.loads(pickle.dumps(module.TRANSFORMED)),
        copy.deepcopy(module.TRANSFORMED),
    ):
        assert list(map(module.call, copies)) == pytest.approx(WANTED)


def test_functions_of_a_script_in_a_pool(tmp_path):
    (script := tmp_path / "script.py").write_text(f"""{MODEL}
if __name__ == "__main__":
    import multiprocessing

    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*pool.map(call, TRANSFORMED))
""")
    assert printed(script) == pytest.approx(WANTED * 2)


def test_the_source_travels_to_a_process_that_lacks_it(tmp_path):
    script, parcel = tmp_path / "script.py", tmp_path / "parcel"
    send = f"open({str(parcel)!r}, 'wb').write(cloudpickle.dumps(TRANSFORMED + PLAIN))"
    script.write_text(f"{MODEL}\nimport cloudpickle\n{send}")
    printed(script)
    script.unlink()
    receive = "import pickle, sys; print(*[g(0.5) for g in pickle.load(open(sys.argv[1], 'rb'))])"
    assert printed("-c", receive, parcel) == pytest.approx([*WANTED, 2 * SIN, 4 * SIN, 2 * SIN])


def test_a_worker_with_no_disk_cache_compiles_once(monkeypatch):
    def trace(self, real=Compilation.trace):
        compiled.append(self.name)
        return real(self)

    def square(x):
        return x**2

    compiled, sent = [], pickle.dumps(ax.grad(lambda x: square(x) * np.pi))
    monkeypatch.setenv("AST_XFORM_CACHE_DIR", "/dev/null")
    monkeypatch.setattr(Compilation, "trace", trace)
    assert [pickle.loads(sent)(1.0) for _ in range(5)] == [2 * np.pi] * 5
    assert len(compiled) == 1


def test_a_worker_compiles_once_for_all_its_tasks(monkeypatch):
    def trace(self, real=Compilation.trace):
        compiled.append(self.name)
        return real(self)

    def make(gain):
        return lambda x: gain * np.sum(x**2)

    compiled, x = [], np.arange(3.0)
    monkeypatch.setattr(Compilation, "trace", trace)
    for gain in np.linspace(1, 2, 20):
        task = pickle.loads(pickle.dumps(ax.jit(ax.grad(make(gain)), strict=True)))
        np.testing.assert_allclose(task(x), 2 * gain * x)
    assert len(compiled) == 1


def cubed(x):
    return np.sum(x**3)


@pytest.mark.parametrize("outer", [ax.jit, ax.vmap])
def test_a_worker_loads_what_the_sender_compiled(outer, monkeypatch):
    g, x = outer(ax.grad(cubed)), np.arange(9.0)
    g(x)
    monkeypatch.setattr(Compilation, "trace", lambda self: pytest.fail("it compiled again"))
    for _ in range(4):
        np.testing.assert_allclose(pickle.loads(pickle.dumps(g))(x), 3 * x**2)
