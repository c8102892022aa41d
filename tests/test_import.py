"""`import ast_xform` loads nothing until a name is used."""

import ast
import subprocess
import sys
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
