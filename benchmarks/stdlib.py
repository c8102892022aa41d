"""Run CPython's own tests of pure-Python modules whose every function has been transformed.

Each module is checked in a process of its own. A test counts against the transform only if it
passes without it.
"""

import argparse
import contextlib
import importlib
import importlib.util
import io
import json
import subprocess
import sys
import tempfile
import textwrap
import types
import unittest
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ast_xform as ax
from ast_xform import toolkit
from ast_xform.testing.recording import RecordingBackend

MODULES = """
    argparse base64 calendar cmd colorsys configparser copy difflib fnmatch fractions getopt
    gettext graphlib ipaddress netrc optparse plistlib pprint reprlib sched shlex statistics
    string textwrap
""".split()  # noqa: SIM905


def functions(module: types.ModuleType) -> Iterator[tuple[Any, str, Any]]:
    """The owner, the name and the value of each attribute of the module and of its classes."""
    pending, seen = [module], set()
    while pending:
        owner = pending.pop()
        for name, value in list(vars(owner).items()):
            if not isinstance(value, type):
                yield owner, name, value
            elif value.__module__ == module.__name__ and value not in seen:
                seen.add(value)
                pending.append(value)


def replace_all(module: types.ModuleType, transform: Callable[..., Any]) -> dict[str, Any]:
    """Transform the functions, methods and properties that are written in the module's file."""
    done: dict[types.FunctionType, Any] = {}
    report: dict[str, Any] = {"changed": 0, "refused": [], "untransformed": []}

    def new(value: Any) -> Any:
        if type(value) in (staticmethod, classmethod):
            inner = new(value.__func__)
            return value if inner is value.__func__ else type(value)(inner)
        if type(value) is property:
            return property(*map(new, (value.fget, value.fset, value.fdel)), value.__doc__)
        if type(value) is not types.FunctionType or value.__code__.co_filename != module.__file__:
            return value
        if value not in done:
            try:
                done[value] = transform(value)
            except ax.Error:
                done[value] = value
                report["refused"].append(value.__qualname__)
                return value
            if done[value].__code__ is value.__code__:
                report["untransformed"].append(value.__qualname__)
            report["changed"] += body(done[value]) != body(value)
        return done[value]

    for owner, name, value in list(functions(module)):
        if (replacement := new(value)) is not value:
            (type.__setattr__ if isinstance(owner, type) else setattr)(owner, name, replacement)
    return report | {"functions": len(done)}


def body(fn: types.FunctionType) -> str:
    """The function's statements as text, which says whether a transform has changed them."""
    return toolkit.to_source(toolkit.parse(fn).body)


def check(name: str, transform: str | None, staged: bool = False) -> dict[str, Any]:
    module = importlib.import_module(name)
    report = replace_all(module, getattr(ax, transform)) if transform else {}
    suite = unittest.defaultTestLoader.loadTestsFromName(f"test.test_{name}")
    with (
        tempfile.TemporaryDirectory() as folder,  # some tests leave files behind
        contextlib.chdir(folder),
        RecordingBackend().registered() if staged else contextlib.nullcontext(),
    ):
        result = unittest.TextTestRunner(io.StringIO()).run(suite)
    failed = {str(test): text for test, text in (*result.failures, *result.errors)}
    return report | {"tests": result.testsRun, "failed": failed}


def isolated(name: str, transform: str | None, staged: bool = False) -> dict[str, Any]:
    report = f"json.dumps(check({name!r}, {transform!r}, {staged}))"
    program = f"from benchmarks.stdlib import check, json; print('\\n' + {report})"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"checking {name} failed:\n{process.stderr}")
    return json.loads(process.stdout.splitlines()[-1])


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stdlib", description=__doc__)
    parser.add_argument("transform", help="a name in ast_xform, such as optimize")
    parser.add_argument("modules", nargs="*", default=MODULES)
    parser.add_argument(
        "--staged", action="store_true", help="make to_graph run its operators on Python values"
    )
    options = parser.parse_args(argv)
    if not callable(getattr(ax, options.transform, None)):
        parser.error(f"ast_xform has no transform {options.transform}")
    if not (importlib.util.find_spec("test") and importlib.util.find_spec("test.test_textwrap")):
        print("This interpreter was installed without CPython's `test` package.")
        return 2
    totals = dict.fromkeys(
        ("functions", "changed", "refused", "untransformed", "tests", "failed"), 0
    )
    print(f"{'module':14}" + "".join(f"{column:>14}" for column in totals))
    for name in options.modules:
        report = isolated(name, options.transform, options.staged)
        if report["failed"]:
            anyway = isolated(name, None)["failed"]
            report["failed"] = {k: v for k, v in report["failed"].items() if k not in anyway}
        counts = [n if isinstance(n := report[key], int) else len(n) for key in totals]
        totals = {key: totals[key] + count for key, count in zip(totals, counts)}
        print(f"{name:14}" + "".join(f"{count:14}" for count in counts), flush=True)
        for problem in (*report["refused"], *report["untransformed"], *report["failed"].values()):
            print(textwrap.indent(problem, "    "), file=sys.stderr)
    print(f"{'all':14}" + "".join(f"{count:14}" for count in totals.values()))
    return int(bool(totals["refused"] or totals["untransformed"] or totals["failed"]))


if __name__ == "__main__":
    sys.exit(main())
