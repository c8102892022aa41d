"""What a running function remembers between calls, judging by what it and its helpers assign."""

from __future__ import annotations

import ast
import collections
import functools
import inspect
import linecache
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from ast_xform.dispatch.owners import is_library, is_own
from ast_xform.dispatch.tape.level import Level
from ast_xform.frontend.bytecode import quietly

Path = tuple[str, ...]  # a variable and its attributes
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
_STORING = ("append", "appendleft", "insert", "update", "setdefault")


class Location(NamedTuple):
    """An attribute of an object, a class, a module or a cell."""

    holder: Any
    name: str

    def read(self) -> Any:
        """Its value, without running any of the holder's code. An unset one holds None."""
        found = inspect.getattr_static(self.holder, self.name, None)
        if type(found) in (types.MemberDescriptorType, types.GetSetDescriptorType):
            try:
                return found.__get__(self.holder)
            except (AttributeError, ValueError):
                return None
        return found


class _Variables:
    """A namespace, as an object."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.__dict__ = namespace


def locations(level: Level, frame: types.FrameType) -> list[Location]:
    """Where the frame's function keeps values, with the helpers and callers beside it."""
    code = frame.f_code
    paths = _assigned(code.co_filename, code.co_firstlineno)
    delegates = _delegates(code.co_filename, code.co_firstlineno)
    if not paths and not delegates:
        return []
    local = dict(frame.f_locals)
    found: list[Location] = []
    cells: dict[str, Any] = {}
    for fn in (*level.variables.values(), *local.values()):
        if type(fn) is types.FunctionType and fn.__code__.co_filename == code.co_filename:
            cells.update(zip(fn.__code__.co_freevars, fn.__closure__ or ()))

    def locate(path: Path) -> Location:
        root = path[0]
        if root in cells:
            location = Location(cells[root], "cell_contents")
        else:
            location = Location(_Variables(local if root in local else frame.f_globals), root)
        return _follow(location, path[1:])

    for callee, *arguments in delegates:
        holder = locate(callee[:-1]) if len(callee) > 1 else None
        given = [locate(argument) if argument else None for argument in arguments]
        found += _kept_by(locate(callee).read(), holder, given)
    return [*map(locate, paths), *found]


def remembers(code: types.CodeType) -> bool:
    """Whether a function, or a helper beside it, keeps anything between calls."""
    place = code.co_filename, code.co_firstlineno
    return bool(_assigned(*place) or _delegates(*place))


def _follow(location: Location, attributes: Path) -> Location:
    for name in attributes:
        location = Location(location.read(), name)
    return location


def _kept_by(fn: Any, holder: Location | None, given: list[Location | None]) -> list[Location]:
    """Where a function of another class or file stores a key and a result that it is given."""
    if type(fn) is not types.FunctionType or is_library(fn.__globals__) or is_own(fn.__globals__):
        return []
    if holder is not None and not isinstance(holder.read(), (type, types.ModuleType)):
        given = [holder, *given]
    code = fn.__code__
    passed = dict(zip(code.co_varnames[: code.co_argcount], given))
    found = []
    for path in _assigned(code.co_filename, code.co_firstlineno):
        if start := passed.get(path[0], Location(_Variables(fn.__globals__), path[0])):
            found.append(_follow(start, path[1:]))
    return found


class _Function:
    """The paths that a function assigns and that may outlive it, and the names that it calls."""

    def __init__(self, node: ast.FunctionDef, scope: ast.AST) -> None:
        self.name, self.scope = node.name, scope
        self.lines = range(
            min([node.lineno, *[n.lineno for n in node.decorator_list]]), node.end_lineno or 0
        )
        nodes = list(_own_nodes(node))
        calls = [n for n in nodes if isinstance(n, ast.Call)]
        self.calls = {_called(n) for n in calls}
        targets = [n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store)]
        targets += [getattr(n.func, "value", n) for n in calls if _called(n) in _STORING]
        targets += [n.args[0] for n in calls if _called(n) == "copyto" and n.args]
        required = node.args.args[: len(node.args.args) - len(node.args.defaults)]
        own = {n.id for n in targets if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        own -= {
            name for n in nodes if isinstance(n, (ast.Global, ast.Nonlocal)) for name in n.names
        }
        own |= {parameter.arg for parameter in required}
        # A local that is assigned from an attribute stands for that attribute.
        aliases = {
            n.targets[0].id: _path(n.value)
            for n in nodes
            if isinstance(n, ast.Assign)
            and isinstance(n.targets[0], ast.Name)
            and isinstance(n.value, ast.Attribute)
        }
        # Calls that a hit can skip, and that are given enough for a key and a result.
        branches = [n for n in nodes if isinstance(n, (ast.If, ast.Try))]
        inside = [n for branch in branches for n in _own_nodes(branch)]
        exits = [n.lineno for n in inside if isinstance(n, ast.Return)]
        later = [n for n in nodes if isinstance(n, ast.Expr) and exits and n.lineno > min(exits)]
        self.delegates = {
            (_path(n.value.func), *map(_path, n.value.args))
            for n in inside + later
            if isinstance(n, ast.Expr) and isinstance(n.value, ast.Call)
            if _path(n.value.func) and len(n.value.args) + len(n.value.keywords) > 1
        }
        self.paths: set[Path] = set()
        for target in targets:
            path = _path(target)
            if len(path) == 1 and path[0] in own:
                path = aliases.get(path[0], ()) if isinstance(target, ast.Subscript) else ()
            if path:
                self.paths.add(path)


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(node))
    while pending:
        yield (child := pending.pop())
        if not isinstance(child, (ast.FunctionDef, ast.ClassDef)):
            pending += ast.iter_child_nodes(child)


def _called(node: ast.Call) -> str:
    return getattr(node.func, "attr", None) or getattr(node.func, "id", "")


def _path(node: ast.AST) -> Path:
    """The path up to the first subscript, or nothing if the expression is not a path."""
    if isinstance(node, ast.Subscript):
        return _path(node.value)
    if isinstance(node, ast.Attribute):
        start = _path(node.value)
        return (*start, node.attr) if start and not isinstance(node.value, ast.Subscript) else start
    return (node.id,) if isinstance(node, ast.Name) else ()


@functools.lru_cache(maxsize=16)
def _functions(filename: str) -> list[_Function]:
    """Those of a file, each after any that encloses it."""
    try:
        with quietly():
            scopes = collections.deque[ast.AST]([ast.parse("".join(linecache.getlines(filename)))])
    except SyntaxError:  # a notebook's cell, or a file that has changed
        return []
    found = []
    while scopes:
        for node in _own_nodes(scope := scopes.popleft()):
            if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                scopes.append(node)
            if isinstance(node, ast.FunctionDef):
                found.append(_Function(node, scope))
    return found


def _function_at(filename: str, line: int) -> _Function | None:
    enclosing = [f for f in _functions(filename) if f.lines.start <= line <= f.lines.stop]
    return enclosing[-1] if enclosing and enclosing[-1].name not in _CONSTRUCTORS else None


@functools.lru_cache(maxsize=4096)
def _delegates(filename: str, line: int) -> list[tuple[Path, ...]]:
    here = _function_at(filename, line)
    return sorted(here.delegates) if here else []


@functools.lru_cache(maxsize=4096)
def _assigned(filename: str, line: int) -> list[Path]:
    if (here := _function_at(filename, line)) is None:
        return []
    peers = [
        f for f in _functions(filename) if f.scope is here.scope and f.name not in _CONSTRUCTORS
    ]
    group = [here]
    for member in group:
        group += [f for f in peers if f.name in member.calls and f not in group]
    if any(f.paths for f in group):
        group += [f for f in peers if here.name in f.calls]
    return sorted({path for f in group for path in f.paths})
