"""mypy sees through the decorators. Each line that it must reject ends in an `ignore`."""

import os
import subprocess
import sys
from pathlib import Path

import ast_xform as ax

PROGRAM = """
from typing import Any, assert_type

import ast_xform as ax


def loss(x: float, *, scale: int = 1) -> float:
    return x * scale


@ax.jit(strict=True)
@ax.value_and_grad(wrt="x")
def both(x: float) -> float:
    with ax.insert_grad_of(x) as dx:
        dx = 2 * dx
    return x


class Model:
    @ax.jit
    def predict(self, x: float) -> str:
        return ""


assert_type(ax.jit(loss)(1.0, scale=2), float)
assert_type(ax.jit(loss).specialize(1.0)(2.0), float)
assert_type(both(1.0), tuple[float, Any])
assert_type(Model().predict(1.0), str)
assert_type(ax.optimize(passes=[])(loss)(1.0), float)
assert_type(ax.to_graph(Model)(), Model)
assert_type(ax.convert(recursive=False)(ax.checkpoint(loss))(1.0), float)

ax.jit(ax.grad(loss))("one")  # type: ignore[arg-type]
ax.jacobian(loss, flat=True)(1.0, scales=2)  # type: ignore[call-arg]
ax.hessian()(loss)()  # type: ignore[call-arg]
both(1.0, 2.0)  # type: ignore[call-arg]
Model().predict("one")  # type: ignore[arg-type]
ax.jacobian(loss, mode="backward")  # type: ignore[call-overload]
ax.gradient  # type: ignore[attr-defined]
"""


def test_signatures_are_kept(tmp_path):
    (tmp_path / "user.py").write_text(PROGRAM)
    # An editable install is invisible to mypy. Leaving NumPy unread makes the run much shorter.
    env = os.environ | {"MYPYPATH": str(Path(ax.__file__).parent.parent)}
    options = ["--strict", "--follow-imports=silent", "--no-site-packages"]
    command = [sys.executable, "-m", "mypy", *options, "user.py"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
