import collections
import gc
import inspect
import linecache
import math
import sys
import traceback
import types
from dataclasses import replace
from fractions import Fraction

import gast
import numpy as np
import pytest
import scipy.special

from ast_xform.frontend.loading import load
from ast_xform.frontend.quoting import constant, quote
from ast_xform.frontend.source import caller_origin, copy_tree, parse_function
from ast_xform.frontend.tracebacks import show_user_lines


class Touchy:
    def __getattr__(self, name):
        raise KeyError(name)

    def __eq__(self, other):
        raise TypeError


def returning(value, parameters=()):
    return load(quote("def f(ps):\n    return c", c=constant(value), ps=list(parameters)))


SPELLINGS = [
    (np.sum, "np.sum"),
    (np.linalg.solve, "np.linalg.solve"),
    (np.add.at, "np.add.at"),
    (np.ndarray.sum, "np.ndarray.sum"),
    (np.float64, "np.float64"),
    (np.dtype("float32"), "float32"),
    (-math.inf, "-np.inf"),
    (math.sin, "math.sin"),
    (scipy.special.erf, "scipy.special.erf"),
    (len, "len"),
    (Fraction, "Fraction"),
    ((1, (-2.0, range)), "1, (-2.0, range)"),
    (slice(1, None), "slice(1, None, None)"),
]


@pytest.mark.parametrize(("value", "spelling"), SPELLINGS)
def test_readable_references(value, spelling):
    source = returning(value).source
    assert source.endswith(f"return {spelling}\n")
    namespace = {}
    exec(source, namespace)
    assert namespace["f"]() == value


@pytest.mark.parametrize("value", [value for value, _ in SPELLINGS])
def test_locals_never_capture_a_reference(value):
    names = ["np", "math", "scipy", "len", "builtins", "Fraction", "float32", "range", "slice"]
    assert returning(value, names).namespace["f"](*names) == value


def test_other_objects_are_passed_by_identity():
    point = collections.namedtuple("point", "x")(1)
    values = [np.ones(2), globals(), Touchy(), point, np.float64(1), [], lambda: 0, lambda: 1]
    values += [10**5000, np.dtype(">f8"), types.ModuleType("math"), np.ones(1).sum]
    assert list(map(id, returning(tuple(values)).namespace["f"]())) == list(map(id, values))


def test_a_submodule_hidden_by_a_function_of_its_name(monkeypatch):
    package, submodule = types.ModuleType("package"), types.ModuleType("package.run")
    package.run = len
    monkeypatch.setitem(sys.modules, "package", package)
    monkeypatch.setitem(sys.modules, "package.run", submodule)
    assert returning(submodule).namespace["f"]() is submodule


def test_identity_tests_labels_and_slices():
    pair, table = (1, 2), constant(np.arange(6).reshape(2, 3))
    table.label = "x"
    index = constant((0, slice(1, None)))
    tree = quote("def f(x):\n    return x is c, t[i]", c=constant(pair), t=table, i=index)
    before = list(gast.walk(tree[0]))
    module = load(tree)
    same, row = module.namespace["f"](pair)
    assert same and row.tolist() == [1, 2] and "x_1[0, 1:]" in module.source
    assert list(gast.walk(tree[0])) == before


def test_source_is_available_while_the_function_lives():
    f = returning(np.sum).namespace["f"]
    filename = f.__code__.co_filename
    gc.collect()
    assert inspect.getsource(f) == "def f():\n    return np.sum\n"
    assert parse_function(f).body[0].value.attr == "sum"
    del f
    gc.collect()
    assert filename not in linecache.cache


def lookup(é, i):
    item = é[i]
    return 1 / item


def inlined_lookup():
    """`lookup` as one generated line, as if inlined into this function."""
    call = caller_origin()
    tree = copy_tree(parse_function(lookup))
    for node in gast.walk(tree):
        node.origin = replace(node.origin, caller=call)
    tree.body[1].value.right = tree.body[0].value
    del tree.body[0]
    return load([tree]).namespace["lookup"]


@pytest.mark.parametrize(
    ("index", "kind", "line"),
    [(0, ZeroDivisionError, "return 1 / item"), (1, IndexError, "item = é[i]")],
)
def test_tracebacks_end_at_the_users_line(index, kind, line):
    with pytest.raises(kind) as caught:
        inlined_lookup()([0], index)
    frames = traceback.extract_tb(show_user_lines(caught.value).__traceback__)
    assert [(frame.name, frame.line) for frame in frames[1:]] == [
        ("lookup", "return 1 / é[i]"),
        ("inlined_lookup", "call = caller_origin()"),
        ("lookup", line),
    ]
    assert frames[-1].filename == __file__
    assert traceback.extract_tb(show_user_lines(caught.value).__traceback__) == frames


def test_generated_code_parses_back_to_the_users_origins():
    quotient = parse_function(inlined_lookup()).body[0].value
    assert (quotient.origin.text, quotient.right.origin.text) == ("return 1 / item", "item = é[i]")


def test_statements_without_an_origin_keep_their_generated_line():
    with pytest.raises(ZeroDivisionError) as caught:
        load(quote("def f():\n    return 1 / 0")).namespace["f"]()
    frames = traceback.extract_tb(show_user_lines(caught.value).__traceback__)
    assert frames[-1].line == "return 1 / 0"
