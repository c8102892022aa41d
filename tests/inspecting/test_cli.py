import importlib.metadata
import os
import subprocess
import sys

import numpy as np
import pytest

from ast_xform.cli import main

MODEL = """
import random

import numpy as np

SIZE = 3


def loss(x, scale=1.0):
    if scale > 0:
        x = scale * x
    return np.sum(x**2)


def inputs():
    print("making inputs")
    return np.ones(SIZE), 2.0


def noisy(x):
    return x * random.random() / 0
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    (tmp_path / "cli_model.py").write_text(MODEL)
    (tmp_path / "cli_broken.py").write_text("raise RuntimeError('two\\nlines')")
    np.save(tmp_path / "x.npy", np.ones(4))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield lambda line: (main(line.split()), *capsys.readouterr())
    sys.modules.pop("cli_model", None)


@pytest.mark.parametrize("arguments", ["np.ones(SIZE) 2.0", "x.npy scale=2.0", "*inputs()"])
def test_export(run, tmp_path, arguments):
    status, out, _ = run(f"export cli_model.py:loss -t grad {arguments} -o slope.py")
    assert (status, out) == (0, "")
    exec((tmp_path / "slope.py").read_text(), module := {})
    assert module["loss"](np.array([1.0, 2.0]), 3.0).tolist() == [18.0, 36.0]


def test_source_and_its_diff(run):
    status, out, _ = run("source cli_model:loss -t grad(wrt='scale') *inputs()")
    assert status == 0 and "dscale" in out and "making inputs" not in out
    compile(out, "out", "exec")
    status, out, _ = run("source cli_model:loss --diff -t grad x.npy")
    assert status == 0 and "-def loss(x, scale=1.0):" in out and "+def grad_loss(x):" in out


def test_explain_and_cfg(run):
    assert "x: float64[:], scale: float" in run("explain cli_model:loss -t grad np.ones(9) 2.0")[1]
    assert "<table>" in run("explain cli_model:loss -t grad x.npy --html")[1]
    out = run("cfg cli_model.py:loss")[1]
    assert out.startswith('digraph "loss"') and "if scale > 0:" in out and "last_write" not in out
    out = run("cfg cli_model.py:loss -t grad *inputs() --edges control,last_write")[1]
    assert 'label="generated Python"' in out and "last_write" in out


def test_clear_cache(run):
    from ast_xform.caching import folder

    folder.write("key", b"contents")
    status, out, _ = run("clear-cache")
    assert status == 0 and "Removed 1 file " in out and not os.listdir(folder.location())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("draw cli_model:loss", "invalid choice"),
        ("cfg cli_model.py", "file.py:function"),
        ("cfg missing.py:f", "no Python file"),
        ("cfg cli_missing:f", "No module named"),
        ("cfg cli_broken.py:f", "RuntimeError: two lines"),
        ("cfg cli_model:los", "did you mean loss"),
        ("cfg cli_model:SIZE", "not a function"),
        ("cfg cli_model:loss --edges flow", "not a kind of edge"),
        ("source cli_model:loss", "name a transform"),
        ("source cli_model:loss -t gradient", "not a transform"),
        ("source cli_model:loss -t grad(wrt=5)", "names no argument"),
        ("source cli_model:loss -t grad", "missing a required argument"),
        ("source cli_model:loss -t grad np.ones(", "cannot evaluate"),
        ("export cli_model:loss -t grad x.npy -o no/such.py", "cannot write"),
    ],
)
def test_bad_usage_is_one_line(run, line, cause):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err


def test_a_refusal_and_an_exception_have_their_own_codes(run):
    status, _, err = run("export cli_model:noisy -t grad 1.0")
    assert status == 1 and "random.random()" in err and "Traceback" not in err
    status, _, err = run("explain cli_model:noisy -t grad 1.0")
    assert status == 3 and "ZeroDivisionError" in err


def test_as_a_module():
    def printed(option):
        command = [sys.executable, "-m", "ast_xform", option]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    assert printed("--version").split() == ["ast-xform", importlib.metadata.version("ast_xform")]
    assert "exit status" in printed("--help")
