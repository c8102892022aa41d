"""Long lines are broken, and the tree stays the same."""

import argparse
import ast
import inspect
import statistics

import pytest

from ast_xform.exporting.wrapping import WIDTH, wrapped

SUM = " + ".join(f"-value_{k} * f(x[{k}], 2) ** -1" for k in range(12))
NAMES = ", ".join(f"name_{k}" for k in range(30))


@pytest.mark.parametrize(
    "text",
    [
        f"y = {SUM}",
        f"y[0] -= g({SUM}, axis=1).T.reshape({NAMES})",
        f"if not {SUM} > 0 and x is not None:\n    pass",
        f"def f({NAMES}, *rest, key=(1,)):\n    return {NAMES}",
        f"y = [{SUM} for a, b in pairs if a]",
        f"y = (lambda a, b: {SUM})",
        f"y = x[{SUM},]",
        f"y = {{'a (': f'{{x!r:>{{n}}}} [', 'b': {SUM}}}",
        f"raise ValueError('{NAMES}  ')",
        f"from module import {NAMES}",
        f"def f():\n    # {NAMES}\n    y = yield {SUM}",
    ],
)
def test_each_line_fits(text):
    new = wrapped(text + "\n")
    assert ast.dump(ast.parse(new)) == ast.dump(ast.parse(text))
    assert max(map(len, new.split("\n"))) <= WIDTH


@pytest.mark.parametrize("module", [argparse, statistics])
def test_real_code_keeps_its_tree(module, monkeypatch):
    monkeypatch.setattr("ast_xform.exporting.wrapping.WIDTH", 40)
    tree = ast.parse(inspect.getsource(module))
    assert ast.dump(ast.parse(wrapped(ast.unparse(tree) + "\n"))) == ast.dump(tree)
