"""`import ast_xform` loads nothing until a name is used."""

import ast
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import ast_xform as ax

PROGRAM = """
import sys
import ast_xform as ax

assert not {"numpy", "gast", "ast_xform.api"} & set(sys.modules)
import ast_xform.autodiff.tape

assert callable(ax.autodiff) and "grad" in dir(ax) and not hasattr(ax, "gradient")
from ast_xform import *

assert not {"numba", "scipy", "jax", "torch", "pandas"} & set(sys.modules)
"""


def test_names_load_on_first_use():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)


def test_type_checkers_see_the_same_names():
    imports = [n for n in ast.walk(ast.parse(Path(ax.__file__).read_text())) if hasattr(n, "level")]
    declared = {alias.asname: n.module for n in imports for alias in n.names if alias.asname}
    assert declared.pop("testing") == declared.pop("toolkit") == "ast_xform"
    assert declared == {name: f"ast_xform.{home}" for name, home in ax._HOMES.items()}


def test_a_clone_works_from_its_own_root():
    """`-S` hides an editable install, as if `pip install .` had been used."""
    program = "import ast_xform as ax, numpy; assert ax.grad(numpy.sin)(0.0) == 1"
    env = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}
    root = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-S", "-c", program], cwd=root, env=env, check=True)
