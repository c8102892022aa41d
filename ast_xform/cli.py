"""The `ast-xform` command."""

from __future__ import annotations

import argparse
import ast
import contextlib
import difflib
import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import os
import sys
import textwrap
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import ast_xform as ax
from ast_xform.highlighting import for_terminal

REFUSED, BAD_USAGE, RAISED = 1, 2, 3
TRANSFORMS = (
    *("grad", "value_and_grad", "jacobian", "hessian", "hvp", "autodiff"),
    *("jit", "vmap", "optimize", "to_graph"),
)
_EPILOGUE = """\
examples:
  ast-xform source model.py:loss -t grad 'np.ones(5)' 0.1
  ast-xform explain model.py:loss -t 'grad(wrt=1)' -t jit data.npy rate=0.1
  ast-xform export package.model:loss -t grad '*example_inputs()' -o dloss.py
  ast-xform cfg model.py:loss | dot -Tsvg > loss.svg

exit status:
  0  done
  1  the function cannot be transformed as asked
  2  the command, its target or its arguments are wrong
  3  the function raised an exception
"""


class UsageError(Exception):
    """Something on the command line is wrong."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: Any, **named: Any) -> None:
        with _blamed("the package is not installed"):
            print("ast-xform", importlib.metadata.version("ast_xform"))
        parser.exit()


def _parsers() -> tuple[_Parser, dict[str, Any]]:
    layout: Any = {"formatter_class": argparse.RawDescriptionHelpFormatter, "epilog": _EPILOGUE}
    parser = _Parser(
        "ast-xform", description="Look at what ast_xform makes of a function.", **layout
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for title, run in _COMMANDS.items():
        command = commands.add_parser(title, help=run.__doc__, description=run.__doc__, **layout)
        command.set_defaults(run=run, output=None)
        if run is _clear_cache:
            continue
        command.add_argument("target", metavar="TARGET", help="file.py:function or module:function")
        command.add_argument(
            "arguments",
            metavar="ARGUMENT",
            nargs="*",
            default=[],
            help="an example argument: an expression, which may use np and the target's globals; "
            "a .npy file; name=either; or *expression for several",
        )
        command.add_argument(
            "-t",
            "--transform",
            action="append",
            default=[],
            help=f"one of {', '.join(TRANSFORMS)}, perhaps with options as in 'grad(wrt=1)'; "
            "repeat it to stack transforms, innermost first",
        )
        command.add_argument("-o", "--output", metavar="FILE", help="write to this file")
    commands.choices["source"].add_argument(
        "--diff", action="store_true", help="show the changes from the original"
    )
    commands.choices["explain"].add_argument("--html", action="store_true", help="write a web page")
    commands.choices["cfg"].add_argument(
        "--edges",
        metavar="KINDS",
        default="control",
        help="commas between any of control, syntax, next_sibling, last_read, last_write and "
        "computed_from (default: control)",
    )
    return parser, commands.choices


@contextlib.contextmanager
def _blamed(what: str) -> Iterator[None]:
    """Report whatever the user's own text raises as a fault of the command line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        detail = error.cause if isinstance(error, ax.Error) else f"{type(error).__name__}: {error}"
        raise UsageError(f"{what}: {detail}") from None


def _imported(place: str) -> Any:
    if not (place.endswith(".py") or os.sep in place):
        sys.path.insert(0, os.getcwd())
        with _blamed(f"cannot import {place}"):
            return importlib.import_module(place)
    path = Path(place).resolve()
    if not (path.is_file() and path.suffix == ".py"):
        raise UsageError(f"there is no Python file {place}")
    parts, root = [path.stem], path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        parts, root = [root.name, *parts], root.parent
    sys.path.insert(0, str(root))
    name = ".".join(parts).removesuffix(".__init__")
    with _blamed(f"cannot import {place}"):
        if parts[1:]:
            return importlib.import_module(name)
        name = f"{name}_target" if name in sys.modules else name  # a file may be called random.py
        spec: Any = importlib.util.spec_from_file_location(name, path)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


class _Call:
    """The target, the transformed function and the example arguments of a command."""

    def __init__(self, options: argparse.Namespace) -> None:
        place, _, path = options.target.rpartition(":")
        if not (place and path):
            raise UsageError(
                f"{options.target} is not of the form file.py:function or module:function"
            )
        module = _imported(place)
        try:
            self.target: Any = functools.reduce(getattr, path.split("."), module)
        except AttributeError:
            close = difflib.get_close_matches(path, dir(module), 1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise UsageError(f"{place} has no function {path}{hint}") from None
        if not callable(self.target):
            raise UsageError(f"{options.target} is a {type(self.target).__name__}, not a function")
        self.scope = {"np": importlib.import_module("numpy"), **vars(module)}
        self.function = functools.reduce(self._transformed, options.transform, self.target)
        self.args: list[Any] = []
        self.kwargs: dict[str, Any] = {}
        for text in options.arguments:
            with _blamed(f"cannot evaluate the argument {text}"):
                self._add_argument(text)

    def _evaluated(self, call: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments in the text of a call, such as `(1, k=2)`."""
        tree: Any = ast.parse(f"(lambda *args, **kwargs: (args, kwargs)){call}", mode="eval")
        if not isinstance(getattr(tree.body, "func", None), ast.Lambda):
            raise SyntaxError("unbalanced brackets")
        return eval(compile(tree, "<command line>", "eval"), self.scope)

    def _transformed(self, function: Any, text: str) -> Any:
        name, bracket, rest = text.partition("(")
        if name not in TRANSFORMS:
            raise UsageError(f"{name} is not a transform; choose from {', '.join(TRANSFORMS)}")
        with _blamed(f"cannot apply {text}"):
            args, kwargs = self._evaluated(bracket + rest or "()")
            return getattr(ax, name)(function, *args, **kwargs)

    def _add_argument(self, text: str) -> None:
        key, equals, value = text.partition("=")
        key, value = (key + equals, value) if equals and key.isidentifier() else ("", text)
        if value.endswith(".npy"):
            text = f"{key}__import__('numpy').load({value!r})"
        args, kwargs = self._evaluated(f"({text})")
        self.args += args
        self.kwargs |= kwargs

    def given_to(self, inspector: Any) -> Any:
        return inspector(self.function, *self.args, **self.kwargs)


def _source(options: argparse.Namespace) -> str:
    """print the generated source"""
    call = _Call(options)
    if inspect.isfunction(call.function) and call.function is call.target and not options.transform:
        raise UsageError(f"{options.target} is not transformed; name a transform, as in -t grad")
    if not inspect.isfunction(call.function):
        _require_example(call)
    is_unchanged = call.function is call.target and inspect.isfunction(call.target)
    text = _original(call.target) if is_unchanged else call.given_to(ax.source)
    if not options.diff:
        return for_terminal(text) if _is_coloured(options) else text
    sides = _original(call.target).splitlines(), text.splitlines()
    return "\n".join(difflib.unified_diff(*sides, options.target, "generated", lineterm=""))


def _original(function: Any) -> str:
    with _blamed("cannot find the target's source"):
        return textwrap.dedent(inspect.getsource(function))


def _require_example(call: _Call) -> None:
    from ast_xform.api.inspecting import misfit

    if cause := misfit(call.function, call.args, call.kwargs):
        raise UsageError(f"{cause}; give them after the target, as in 'np.ones(5)' 0.1")


def _explain(options: argparse.Namespace) -> str:
    """report each line's types, what the tape keeps, and where it runs"""
    _require_example(call := _Call(options))
    report = call.given_to(ax.explain)
    page = '<!DOCTYPE html>\n<meta charset="utf-8">\n<title>explain</title>\n'
    return page + report._repr_html_() if options.html else str(report)


def _export(options: argparse.Namespace) -> str:
    """write a module that does not need ast_xform"""
    if not inspect.isfunction((call := _Call(options)).function):
        _require_example(call)
    text = call.given_to(ax.export)
    return for_terminal(text) if _is_coloured(options) else text


def _cfg(options: argparse.Namespace) -> str:
    """draw the control-flow graph as DOT text; with arguments, box lines by where they run"""
    from ast_xform.toolkit import program_graph

    call, groups = _Call(options), None
    graph = program_graph(call.function)
    if call.args or call.kwargs:
        _require_example(call)
        lines = call.given_to(ax.explain).lines
        own = [line for line in lines if line.file == graph.tree.origin.file and line.places]
        groups = {line.number: ", ".join(line.places) for line in own}
    try:
        return graph.to_dot(options.edges.split(","), groups)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _clear_cache(options: argparse.Namespace) -> str:
    """delete the compiled code that is kept on disk"""
    from ast_xform.caching import folder

    with _blamed(f"cannot clear {folder.location()}"):
        count = folder.clear()
    return f"Removed {count} file{'s' * (count != 1)} from {folder.location()}"


_COMMANDS = {
    "source": _source,
    "explain": _explain,
    "export": _export,
    "cfg": _cfg,
    "clear-cache": _clear_cache,
}


def _is_coloured(options: argparse.Namespace) -> bool:
    return not (options.output or os.environ.get("NO_COLOR")) and options.is_terminal


def _options(argv: list[str]) -> argparse.Namespace:
    parser, commands = _parsers()
    if argv[:1] and argv[0] in commands:  # options may then stand among the arguments
        return commands[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        options = _options(list(sys.argv[1:] if argv is None else argv))
        options.is_terminal = sys.stdout.isatty()
        with contextlib.redirect_stdout(sys.stderr):  # what the user's code prints is not output
            text = options.run(options).rstrip("\n") + "\n"
        if options.output:
            with _blamed(f"cannot write {options.output}"):
                Path(options.output).write_text(text, encoding="utf-8")
        else:
            with contextlib.suppress(BrokenPipeError):
                print(text, end="", flush=True)
    except UsageError as error:
        print("ast-xform:", *str(error).split(), file=sys.stderr)
        return BAD_USAGE
    except ax.Error as error:
        print(f"ast-xform: {type(error).__name__}: {error}", file=sys.stderr)
        return REFUSED
    except Exception:
        traceback.print_exc()
        return RAISED
    return 0
