import ast
import importlib
import inspect
import math

import gast
import pytest

from ast_xform.frontend.printing import to_source
from ast_xform.frontend.quoting import constant, quote, quote_expr

TIDY = """\
a, b = c
(a,) = x[i, j], x[1:, :-1], x[i + 1 :, ::2], x[:,], x[(a, b) : c], x[()]
t = a * b - (c - d) / -e + x**2 + (a + b) ** 2 + (x**y) ** z + (1).real
t += f(a < b, *c, k=lambda: 0, **{a + 1: b, **(c or d)})
for i, j in a + b:
    assert i > j, f"{i!r:>{j}} {{}}"
return [a + 1 for a in b if a], "it's", b"x", 1e999, ...
match a, b:
    case [1, *rest] | {"k": rest} if rest > 0:
        pass
try:
    raise a or b from None
except* E as e:
    del a, b[0]""".replace('{"k"', "{'k'")


def test_tidy_source_is_unchanged():
    assert to_source(quote(TIDY)) == TIDY


@pytest.mark.parametrize(
    "module", ["argparse", "asyncio.tasks", "dataclasses", "fractions", "statistics", "traceback"]
)
def test_standard_library_round_trips(module):
    tree = ast.parse(inspect.getsource(importlib.import_module(module)))
    assert ast.dump(ast.parse(to_source(gast.ast_to_gast(tree)))) == ast.dump(tree)


@pytest.mark.parametrize("value", [-1, -1.5, -0.0, math.inf, -math.inf, math.nan, -2j, 1 - 0j])
@pytest.mark.parametrize("template", ["c", "c ** 2", "c.real", "1 - c", "f'{c ** 2}'"])
def test_constants_keep_their_value(template, value):
    printed = to_source(quote_expr(template, c=constant(value)))
    assert repr(eval(printed)) == repr(eval(template, {"c": value}))


def test_comments_and_blank_lines():
    first, loop = quote("a = 1\nwhile a:\n    b = 2\n    c = 3")
    first.comment = "coding: text\nraise\r\x00 \u2028 it"
    loop.spaced = loop.body[0].spaced = loop.body[1].spaced = True
    loop.body[1].comment = "last"
    assert to_source([first, loop]) == (
        "# coding : text raise it\na = 1\n\nwhile a:\n    b = 2\n\n    # last\n    c = 3"
    )


def test_an_empty_block_is_pass():
    assert to_source(quote("if a:\n    body", body=[])) == "if a:\n    pass"
