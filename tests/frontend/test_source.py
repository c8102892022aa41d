import argparse
import doctest
import fractions
import functools
import gc
import inspect
import linecache
import os.path
import statistics
import types
import weakref
import zipfile
import zipimport

import gast
import pytest

from ast_xform.errors import SourceNotFoundError, UnsupportedError
from ast_xform.frontend.loading import load
from ast_xform.frontend.printing import to_source
from ast_xform.frontend.quoting import constant
from ast_xform.frontend.source import caller_origin, copy_tree, function_origin, parse_function


def text_of(fn):
    return to_source(parse_function(fn))


def doubled(fn):
    @functools.wraps(fn)
    def wrapper(x):
        return 2 * fn(x)

    return wrapper


@doubled
def decorated(x: float, *rest: int, k: int = 1) -> float:
    return x + k


class Spring:
    def __call__(self, x):
        def stretch(__by):
            return self.__k * __by + dict(__key=Spring.__name__)

        return stretch


def test_decorators_and_annotations_go_and_wrapped_is_not_followed():
    assert text_of(decorated) == "def wrapper(x):\n    return 2 * fn(x)"
    assert text_of(decorated.__wrapped__) == "def decorated(x, *rest, k=1):\n    return x + k"


def test_private_names_are_mangled_as_python_does():
    assert text_of(Spring()(1)) == (
        "def stretch(_Spring__by):\n"
        "    return self._Spring__k * _Spring__by + dict(__key=Spring.__name__)"
    )


def test_lambdas_on_one_line_are_told_apart():
    fns = lambda x: x + 1, lambda x: x + 1.0, lambda x=1: x, lambda x=2: x, lambda: lambda y: -y
    assert [text_of(fn).removeprefix("def anonymous") for fn in (*fns, fns[-1]())] == [
        "(x):\n    return x + 1",
        "(x):\n    return x + 1.0",
        "(x=1):\n    return x",
        "(x=2):\n    return x",
        "():\n    return lambda y: -y",
        "(y):\n    return -y",
    ]


def test_every_node_has_an_origin_in_its_innermost_function():
    tree = parse_function(Spring.__call__)
    assert {node.origin.file for node in gast.walk(tree)} == {__file__}
    inner, last = tree.body
    assert (inner.origin.function, inner.body[0].origin.function) == ("__call__", "stretch")
    assert last.origin.text == "return stretch"


def test_rewritten_asserts_are_accepted():
    def checked(x):
        for item in x:
            assert all(part > 0 for part in item), "positive"
        assert x

    assert text_of(checked).endswith("assert x")


@pytest.mark.parametrize(
    "edit",
    [
        "def f(x):\n    return x * 3\n",
        "def f(x):\n    return x * 2.0\n",
        "def f(x):\n    return x + 2\n",
        "def f(x, y):\n    return x * 2\n",
        "\ndef f(x):\n    return x * 2\n",
        "def f(x:\n",
        "",
    ],
)
def test_an_edited_file_is_refused(import_text, edit):
    f = import_text("def f(x):\n    return x * 2\n").f
    with open(f.__code__.co_filename, "w") as file:
        file.write(edit)
    with pytest.raises(SourceNotFoundError, match=r'user\.py", line 1, in f'):
        parse_function(f)


def test_a_reloaded_file_is_read_again(import_text):
    for value in ("1", "200"):
        assert text_of(import_text(f"def f():\n    return {value}\n").f).endswith(value)


def test_functions_without_source_are_refused():
    with pytest.raises(SourceNotFoundError, match="cannot be found"):
        parse_function(eval("lambda x: x"))
    with pytest.raises(SourceNotFoundError, match="len is not a function written in Python"):
        parse_function(len)


def test_coroutines_are_refused():
    async def fetch():
        pass

    with pytest.raises(UnsupportedError, match="async def fetch"):
        parse_function(fetch)


@pytest.mark.parametrize(
    "content",
    [
        "if 1:\r\n\tdef f(é):\r\n\t\treturn é\r\n".encode(),
        "\ufeffdef f(é):\n    return é".encode(),
        "# coding: latin-1\ndef f(é):\n    return é\n".encode("latin-1"),
        "if 1:\n    def f(é):\n# note\n        return (\né\n)\n".encode(),
        "\x0cdef f(é): return é\n".encode(),
    ],
)
def test_file_layouts(import_text, content):
    assert text_of(import_text(content).f) == "def f(é):\n    return é"


def test_code_that_the_compiler_drops_is_kept(import_text):
    text = "def f():\n    return x\n    x = 1"
    assert text_of(import_text(text).f) == text


def test_equal_code_from_two_files_keeps_each_file(import_text):
    fns = [import_text("def f():\n    return 1\n", name).f for name in "ab"]
    assert [os.path.basename(parse_function(f).origin.file) for f in fns] == ["a.py", "b.py"]


def test_trees_are_cached_while_the_code_lives(import_text):
    f = import_text("def f():\n    return 1\n").f
    tree = weakref.ref(parse_function(f))
    assert parse_function(f) is tree()
    del f
    gc.collect()
    assert tree() is None


def test_zip_import(tmp_path):
    with zipfile.ZipFile(tmp_path / "lib.zip", "w") as archive:
        archive.writestr("zipped.py", "def f(x):\n    return -x\n")
    importer = zipimport.zipimporter(str(tmp_path / "lib.zip"))
    namespace = {"__name__": "zipped", "__loader__": importer}
    exec(importer.get_code("zipped"), namespace)
    assert text_of(namespace["f"]) == "def f(x):\n    return -x"


def test_notebook_cell_compiled_a_statement_at_a_time(monkeypatch):
    lines = ["import math\n", "def f(x):\n", "    return math.sin(x) if x else math.cos(x)\n"]
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, lines, "<cell>"))
    namespace = {}
    exec(compile("\n" + "".join(lines[1:]), "<cell>", "exec"), namespace)
    assert text_of(namespace["f"]) + "\n" == "".join(lines[1:])


def test_doctest():
    text = ">>> def f(x):\n...     return -x\n>>> print(text_of(f))\ndef f(x):\n    return -x\n"
    test = doctest.DocTestParser().get_doctest(text, {"text_of": text_of}, "example", None, 0)
    assert doctest.DocTestRunner().run(test) == (0, 2)


@pytest.mark.parametrize("module", [argparse, fractions, statistics, os.path])
def test_library_functions_are_found(module):
    holders = [module, *(cls for cls in vars(module).values() if inspect.isclass(cls))]
    members = [member for holder in holders for member in vars(holder).values()]
    fns = [fn for fn in members if isinstance(fn, types.FunctionType)]
    fns = [
        fn
        for fn in fns
        if fn.__code__.co_filename != "<string>" and fn.__name__ not in ("<lambda>", "__annotate__")
    ]
    fns = [fn for fn in fns if not fn.__module__.startswith("namedtuple")]
    assert fns and [parse_function(fn).name for fn in fns] == [fn.__code__.co_name for fn in fns]


def test_long_chains_parse_copy_and_load(import_text):
    branches = "".join(f"    elif x == {i}:\n        return {-i}\n" for i in range(1, 700))
    text = f"def f(x):\n    if x == 0:\n        return {' + '.join('x' * 700)}\n{branches}"
    module = load([copy_tree(parse_function(import_text(text).f))])
    assert module.source == text
    assert module.namespace["f"](699) == -699


def test_copy_keeps_extras_and_shares_values():
    values = [gast.Pass()]
    node = gast.Expr(constant(values))
    node.comment = "kept"
    (copy,) = copy_tree([node])
    assert copy.comment == "kept" and copy.value is not node.value and copy.value.value is values


def test_origins_of_callables():
    inner = decorated.__wrapped__
    for fn in (inner, functools.partial(inner, 1), functools.cache(inner)):
        assert function_origin(fn).text.startswith("def decorated(")
    for fn in (Spring(), Spring().__call__):
        assert function_origin(fn).text == "def __call__(self, x):"
    assert "function_origin(len)" in function_origin(len).text
    assert caller_origin().function == "test_origins_of_callables"
