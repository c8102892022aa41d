"""Functions that are defined, and defined again, in notebook cells, doctests and at the prompt."""

import doctest
import subprocess
import sys

import pytest

SESSION = [
    "import numpy as np, ast_xform as ax",
    "def inner(x):\n    return x * x\n",
    "def f(x):\n    return 3 * inner(x)\n",
    "g = ax.grad(f)",
    "print('is', g(2.0))",
    "def inner(x):\n    return x * x * x\n",
    "print('is', g(2.0), ax.optimize(f)(1.0))",
    "def f(x):\n    return np.sum(5 * inner(x))\n",
    "print('is', g(2.0), ax.grad(f)(2.0), ax.grad(lambda x: 7 * f(x))(1.0))",
    "print('is', '5 * inner(x)' in str(ax.explain(ax.grad(f), 2.0)))",
]
PRINTED = ["is 12.0", "is 36.0 3.0", "is 36.0 60.0 105.0", "is True"]


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs a cell in a real kernel, and gives what it printed and what it displayed."""
    from jupyter_client import KernelManager

    folder = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(transport="ipc", ip=str(folder / "k"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder))
        manager.kernel_spec.argv[0] = sys.executable
        manager.start_kernel()
    client = manager.client()
    client.start_channels()

    def run(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=120)
        assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
        contents = [message["content"] for message in messages]
        shown = [content["data"] for content in contents if "data" in content]
        return "".join(c["text"] for c in contents if c.get("name") == "stdout"), shown

    try:
        client.wait_for_ready(timeout=120)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_cells(cell):
    assert "".join(cell(code)[0] for code in SESSION).splitlines() == PRINTED


def test_cells_with_magics_and_await(cell):
    cell("import asyncio, ast_xform as ax")
    cell("%%time\ndef timed(x):\n    return 2 * x * x")
    cell("%precision 5\nawait asyncio.sleep(0)\n@ax.jit\ndef late(x):\n    return 3 * timed(x)")
    cell("%%capture\ndef quiet(x):\n    return late(x) + x")
    assert cell("print(late(2.0), ax.grad(quiet)(2.0))")[0] == "24.0 25.0\n"
    assert "def timed(x):" in cell("print(ax.explain(ax.grad(quiet), 2.0))")[0]


@pytest.mark.parametrize("inspector", ["source", "explain", "export"])
def test_display(cell, inspector):
    cell("import ast_xform as ax\ndef shown(x):\n    return x * x")
    _, (data,) = cell(f"ax.{inspector}(ax.grad(shown), 2.0)")
    assert ">def</span>" in data["text/html"]
    assert "shown(x):\n" in data["text/plain"]


def test_doctests():
    answers, text = iter(PRINTED), ""
    for code in SESSION:
        text += ">>> " + code.replace("\n", "\n... ") + "\n"
        text += next(answers) + "\n" if code.startswith("print") else ""
    test = doctest.DocTestParser().get_doctest(text, {}, "session", None, 0)
    assert tuple(doctest.DocTestRunner().run(test)) == (0, len(SESSION))


@pytest.mark.skipif(sys.version_info < (3, 13), reason="older prompts keep no source")
def test_the_prompt():
    typed = "\n".join([*SESSION, ""])
    done = subprocess.run([sys.executable, "-i"], input=typed, capture_output=True, text=True)
    assert done.stdout.splitlines() == PRINTED, done.stderr
