"""The core form: the small, typed subset of gast that passes read and write.

    y = fn(a, b, axis=0)        one primitive; operands are variables, constants, tuples and slices
    x = y                       a copy
    if c: ... else: ...         while c: ...        with np.errstate(...): ...
    for i in range(a, b, s):    perhaps reversed, and perhaps ending in `if stop: break`

After specialising, each operation assigns new variables. Values meet in *merge* variables, which
only copies assign: at the end of each branch, or before a loop and at the end of its body.
Statements are never changed in place. A simple one keeps its parsed view in `.op`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import gast

from ast_xform.core.records import Record, lookup
from ast_xform.core.types import Array, Type, with_symbols
from ast_xform.errors import Origin

Stmt: TypeAlias = Any  # gast is untyped
Block: TypeAlias = list[Stmt]

_serials = itertools.count()


def next_serial() -> int:
    """A number above that of every variable so far."""
    return next(_serials)


class Var:
    """A typed variable. `label` is the user's name for it; `hint` serves if it needs one."""

    __slots__ = ("hint", "label", "serial", "type")

    def __init__(self, type_: Type, label: str | None = None) -> None:
        self.serial, self.label = next_serial(), label
        self.hint: str | None = None
        self.type: Any = with_symbols(type_, self)

    @property
    def name(self) -> str:
        return f"v{self.serial}"

    @property
    def is_array(self) -> bool:
        return isinstance(self.type, Array)

    def __hash__(self) -> int:
        return self.serial  # sets of variables then iterate alike in every run

    def __repr__(self) -> str:
        return f"{self.label or ''}<{self.serial}>"


def variables(operand: Any) -> Iterator[Var]:
    if isinstance(operand, Var):
        yield operand
    elif isinstance(operand, (tuple, list)):
        for item in operand:
            yield from variables(item)
    elif isinstance(operand, slice):
        yield from variables((operand.start, operand.stop, operand.step))


def substitute(operand: Any, change: Callable[[Var], Any]) -> Any:
    """The operand with `change` applied to each variable in it."""
    if isinstance(operand, Var):
        return change(operand)
    if type(operand) in (tuple, list):
        return type(operand)([substitute(item, change) for item in operand])
    if isinstance(operand, slice):
        return slice(*substitute((operand.start, operand.stop, operand.step), change))
    if isinstance(operand, dict):
        return {key: substitute(item, change) for key, item in operand.items()}
    return operand


def typed(operand: Any) -> Any:
    """The operand as type functions take it."""
    return substitute(operand, lambda var: var.type)


def identity(value: Any) -> Any:
    return value


COPY = Record(identity, view=True, safe=lambda value: True)


@dataclass(frozen=True, eq=False)
class Op:
    """A simple statement: `targets = record.fn(*args, **keywords)`."""

    record: Record
    args: tuple[Any, ...]
    keywords: Mapping[str, Any] = field(default_factory=dict)
    targets: tuple[Var, ...] = ()
    unpacks: bool = False  # the function returns a tuple, which the targets take apart
    derived: bool = False  # derivative arithmetic: it never raises and may be reordered
    repeated: bool = False  # it has run before, so it will not raise, and must give the same bits

    @property
    def fn(self) -> Any:
        return self.record.fn

    @property
    def is_unchecked(self) -> bool:
        return self.derived or self.repeated

    @property
    def target(self) -> Var:
        return self.targets[0]

    @property
    def value(self) -> Any:
        return self.targets if self.unpacks else self.targets[0] if self.targets else None

    @cached_property
    def reads(self) -> tuple[Var, ...]:
        return tuple(variables((self.args, tuple(self.keywords.values()))))

    def with_operands(self, change: Callable[[Var], Any]) -> Op:
        args, keywords = substitute((self.args, self.keywords), change)
        return replace(self, args=args, keywords=keywords)


class Span(NamedTuple):
    """The values of a loop variable: `range(start, stop, step)`, perhaps reversed."""

    start: Any
    stop: Any
    step: Any = 1
    backwards: bool = False

    @property
    def stride(self) -> int:
        """What an iteration adds to the variable. The step must be a constant."""
        return int(-self.step if self.backwards else self.step)


@dataclass(frozen=True)
class Program:
    """A function's body in core form. Its inputs are the variables that it never assigns."""

    body: Block
    outputs: tuple[Any, ...]

    def inputs(self) -> list[Var]:
        assigned = {var for stmt in walk(self.body) for var in assigns(stmt)}
        read = [var for stmt in walk(self.body) for var in reads(stmt)]
        return [v for v in dict.fromkeys([*read, *variables(self.outputs)]) if v not in assigned]


# Building statements


def node_of(operand: Any, store: bool = False) -> Any:
    if isinstance(operand, Var):
        node = gast.Name(operand.name, gast.Store() if store else gast.Load(), None, None)
        node.var = operand
        return node
    if type(operand) in (tuple, list):
        kind = gast.Tuple if isinstance(operand, tuple) else gast.List
        items = [node_of(item, store) for item in operand]
        return kind(items, gast.Store() if store else gast.Load())
    if isinstance(operand, slice):
        return call_node(slice, (operand.start, operand.stop, operand.step))
    return gast.Constant(operand, None)


def call_node(fn: Any, args: Iterable[Any], keywords: Mapping[str, Any] | None = None) -> Any:
    named = [gast.keyword(name, node_of(value)) for name, value in (keywords or {}).items()]
    return gast.Call(gast.Constant(fn, None), [node_of(arg) for arg in args], named)


def _placed(stmt: Stmt, origin: Origin | None, op: Op | None = None) -> Stmt:
    stmt.origin, stmt.op = origin, op
    stmt.reverses = False  # whether it is part of a backward sweep
    return stmt


def make_op(op: Op, origin: Origin | None) -> Stmt:
    value = node_of(op.args[0]) if op.record is COPY else call_node(op.fn, op.args, op.keywords)
    if op.targets:
        return _placed(gast.Assign([node_of(op.value, store=True)], value, None), origin, op)
    return _placed(gast.Expr(value), origin, op)


def make_call(fn: Any, args: Iterable[Any], target: Var | None, origin: Origin | None) -> Stmt:
    """A statement of the compiler's own, whose result type is already known."""
    record = lookup(fn)
    bound = record and record.bind(tuple(args), {})
    assert record
    assert bound
    return make_op(Op(record, *bound, (target,) if target else (), derived=True), origin)


def make_copy(target: Var, source: Any, origin: Origin | None) -> Stmt:
    return make_op(Op(COPY, (source,), {}, (target,)), origin)


def make_copies(pairs: Iterable[tuple[Var, Any]], origin: Origin | None) -> Block:
    """Copies that act at once: no source sees another's target changed."""
    pending = {target: source for target, source in pairs if target is not source}
    block = []
    while pending:
        sources = {source for source in pending.values() if isinstance(source, Var)}
        ready = [target for target in pending if target not in sources]
        block += [make_copy(target, pending.pop(target), origin) for target in ready]
        if not ready:
            first = next(iter(pending))
            kept = Var(with_symbols(first.type, None))
            block.append(make_copy(kept, first, origin))
            pending = {t: kept if source is first else source for t, source in pending.items()}
    return block


def make_if(test: Var, body: Block, orelse: Block, origin: Origin | None) -> Stmt:
    return _placed(gast.If(node_of(test), body, orelse), origin)


def make_exit(test: Var, origin: Origin | None) -> Stmt:
    return make_if(test, [_placed(gast.Break(), origin)], [], origin)


def make_while(test: Var, body: Block, origin: Origin | None) -> Stmt:
    return _placed(gast.While(node_of(test), body, []), origin)


def make_for(index: Var, span: Span, body: Block, origin: Origin | None) -> Stmt:
    values = call_node(range, span[:3])
    if span.backwards:
        values = gast.Call(gast.Constant(reversed, None), [values], [])
    stmt = gast.For(node_of(index, store=True), values, body, [], None)
    stmt.span = span
    return _placed(stmt, origin)


def make_with(
    manager: Any, settings: Mapping[str, Any], body: Block, origin: Origin | None
) -> Stmt:
    stmt = gast.With([gast.withitem(call_node(manager, (), settings), None)], body, None)
    stmt.manager, stmt.settings = manager, settings
    return _placed(stmt, origin)


def rebuilt(stmt: Stmt, *new: Block, change: Callable[[Var], Any] = identity) -> Stmt:
    """A compound statement with other blocks, and with `change` applied to its header."""
    if isinstance(stmt, gast.Break):
        return _placed(gast.Break(), stmt.origin)
    if isinstance(stmt, gast.If):
        return make_if(change(stmt.test.var), new[0], new[1], stmt.origin)
    if isinstance(stmt, gast.While):
        return make_while(change(stmt.test.var), new[0], stmt.origin)
    if isinstance(stmt, gast.For):
        span = Span(*substitute(tuple(stmt.span), change))
        return make_for(change(stmt.target.var), span, new[0], stmt.origin)
    return make_with(stmt.manager, stmt.settings, new[0], stmt.origin)


# Reading statements


def is_loop(stmt: Stmt) -> bool:
    return isinstance(stmt, (gast.For, gast.While))


def is_exit(stmt: Stmt) -> bool:
    return isinstance(stmt, gast.If) and bool(stmt.body) and isinstance(stmt.body[0], gast.Break)


def blocks(stmt: Stmt) -> tuple[Block, ...]:
    if isinstance(stmt, gast.If):
        return stmt.body, stmt.orelse
    return (stmt.body,) if isinstance(stmt, (gast.For, gast.While, gast.With)) else ()


def walk(block: Block) -> Iterator[Stmt]:
    """Every statement, in order of the source."""
    stack = block[::-1]
    while stack:
        yield (stmt := stack.pop())
        if not stmt.op:
            stack += [inner for part in blocks(stmt) for inner in part][::-1]


def ops(block: Block) -> Iterator[Op]:
    return (stmt.op for stmt in walk(block) if stmt.op)


def reads(stmt: Stmt) -> tuple[Var, ...]:
    """The variables that a simple statement, or the header of a compound one, reads."""
    if stmt.op:
        return tuple(stmt.op.reads)
    if isinstance(stmt, gast.For):
        return tuple(variables(tuple(stmt.span)))
    return (stmt.test.var,) if isinstance(stmt, (gast.If, gast.While)) else ()


def assigns(stmt: Stmt) -> tuple[Var, ...]:
    if stmt.op:
        return tuple(stmt.op.targets)
    return (stmt.target.var,) if isinstance(stmt, gast.For) else ()
