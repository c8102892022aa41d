"""The function that `jit` runs when it cannot compile a whole call.

Each region is offered to native code, and the user's own statements stand behind it:

    if region_1.awake and (done := region_1.run(n, x)) is not None:
        (total,) = done
    else:
        for i in range(n): ...

A kernel that cannot finish leaves no trace, so exceptions come from those statements, in their
own frame. They hold smaller regions in turn, down to single loops and expressions.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import gast

from ast_xform.analysis.scopes import COMPREHENSIONS, FUNCTIONS, header, local_names
from ast_xform.core.form import Block, Stmt
from ast_xform.errors import Origin
from ast_xform.frontend.loading import identifiers
from ast_xform.frontend.naming import Names
from ast_xform.frontend.quoting import constant, quote_expr
from ast_xform.frontend.trees import copy_tree, recast
from ast_xform.optimise.syntax import LOOPS, Node, holds, nodes_under, placed
from ast_xform.splitting.borrowing import NativeOutline
from ast_xform.splitting.flow import Flow, read_names, statements
from ast_xform.splitting.outlining import runs
from ast_xform.splitting.pausing import add_second_forms, is_pair
from ast_xform.splitting.ranking import Callee, Rank, Ranking, has_loop, operations

_FEWEST_OPERATIONS = 4
_VALUES = (gast.BinOp, gast.UnaryOp, gast.Compare, gast.Call, gast.IfExp, gast.ListComp)
_BLOCKS = ("body", "orelse", "finalbody")
_BRANCHES = (gast.If, gast.ExceptHandler, gast.Match)
_DECLARATIONS = (gast.Global, gast.Nonlocal)
_CLAUSES = ("handlers", "cases")


@dataclass(eq=False)
class Part:
    """Some statements, or an expression of one, that may be compiled."""

    outline: NativeOutline
    statements: Block
    work: Node | None  # about how many operations its loops do, if its inputs tell
    in_loop: bool
    is_expression: bool = False
    name: str = ""


class Switch(Protocol):
    """What split code refers to: a region, a call's site, or a loop's gate."""

    awake: bool


class Makers(NamedTuple):
    """Under the dispatcher, which enters callees itself and is always slower, regions suffice."""

    region: Callable[[Part], Switch]
    site: Callable[[], Switch] | None = None
    gate: Callable[[Block, bool], Switch] | None = None


def within(inner: Origin, outer: Origin) -> bool:
    end = outer.end_line or outer.line, outer.end_column or 0
    return (
        inner.file == outer.file and (outer.line, outer.column) <= (inner.line, inner.column) < end
    )


def holders(block: Block, origin: Origin) -> Block:
    """The statements around a place, from the outermost in."""
    found = [stmt for stmt in statements(block) if isinstance(stmt, gast.stmt)]
    return [stmt for stmt in found if within(origin, stmt.origin)]


def _at(block: Block, stmt: Stmt) -> Block:
    """New statements, at the first line of an old one."""
    for new in placed(block, stmt):
        gast.copy_location(new, stmt)
    return block


class Planner:
    """Splits one function."""

    def __init__(
        self,
        fn: types.FunctionType,
        function: Node,
        judge: Callable[[Any], Callee],
        makers: Makers,
    ) -> None:
        self.makers, self.outer = makers, fn.__code__.co_freevars
        self.names = Names({*identifiers([function])[0], *self.outer})
        self.function = function = copy_tree(function)
        add_second_forms(function.body, Ranking(fn, local_names(function), judge), self.names)
        self.flow = Flow(function)
        self.ranking = Ranking(fn, self.flow.locals, judge)
        self.causes: dict[Stmt, str] = {}  # plain statements that have turned out unsupported
        self.plain: set[Stmt] = set()  # the first statements of bodies that are best left whole
        self.parts: dict[Part, Any] = {}  # those of the latest tree, with their regions
        self.sites: list[Switch] = []
        self._done = self.names.fresh("done")
        self._made: dict[Any, tuple[Part, Any]] = {}
        self._verdicts = {
            stmt: self.ranking.statement(stmt)
            for stmt in statements(function.body)
            if isinstance(stmt, gast.stmt)
        }

    def tree(self) -> Node:
        """The split function, given what is known so far. Regions that stay are used again."""
        self.parts, self.sites = {}, []
        new = recast(self.function, gast.FunctionDef)
        new.body = self._block(self.function.body, False)
        return new

    def reason(self, stmt: Stmt) -> tuple[str, Origin | None]:
        """Why a statement is in no region, and the place to blame."""
        verdict = self._verdicts[stmt]
        if verdict.rank is Rank.BARRED:
            return verdict.reason, verdict.cause.origin
        if stmt in self.causes:
            return self.causes[stmt], stmt.origin
        return "it does too little to pay for a call into native code", None

    def is_hopeless(self, cause: Origin) -> bool:
        """Whether the function's only heavy work is the loops around an unsupported line."""
        around = holders(self.function.body, cause)
        others = [stmt for stmt in self._verdicts if stmt not in around]
        in_loop = any(isinstance(stmt, LOOPS) for stmt in around)
        has_hope = cause.caller or any(map(is_pair, around)) or any(map(self._is_heavy, others))
        return in_loop and not has_hope

    def learn(self, part: Part, reason: str, cause: Origin | None) -> bool:
        """Note why a region failed. Returns whether that calls for a new tree."""
        is_plain = all(self._verdicts[stmt].rank is Rank.PLAIN for stmt in part.statements)
        if part.is_expression or not is_plain:
            return False  # smaller regions already stand behind it
        around = holders(part.statements, cause.chain()[0]) if cause else []
        self.causes[around[0] if around else part.statements[len(part.statements) // 2]] = reason
        return True

    def _block(
        self, block: Block, in_loop: bool, limit: Rank = Rank.DOUBTFUL, tried: bool = False
    ) -> Block:
        """With `tried`, the whole block already is a region."""

        def belongs(stmt: Stmt) -> bool:
            is_cause = limit is Rank.PLAIN and stmt in self.causes
            return self._verdicts[stmt].rank <= limit and not is_cause

        new = []
        for inside, run in runs(block, belongs):
            is_whole = tried and len(run) == len(block)
            if not inside:
                new += self._alone(run[0], in_loop, is_whole)
                continue
            is_region = not is_whole and self._is_promising(run)
            if limit is Rank.PLAIN:
                behind = copy_tree(run)
            else:
                behind = self._block(run, in_loop, Rank(limit - 1), is_whole or is_region)
            new += self._offered(run, in_loop, behind) if is_region else behind
        return new

    def _is_promising(self, run: Block) -> bool:
        ranks = [self._verdicts[stmt].rank for stmt in run]
        if Rank.HEAVY in ranks or has_loop(run):
            return True
        is_blamed = any(stmt in self.causes for stmt in run)
        return operations(run) >= _FEWEST_OPERATIONS + ranks.count(Rank.DOUBTFUL) and not is_blamed

    def _alone(self, stmt: Stmt, in_loop: bool, tried: bool) -> Block:
        """A statement that no run of plain ones holds."""
        if is_pair(stmt):
            behind = [new for part in stmt.orelse for new in self._alone(part, in_loop, True)]
        else:
            behind = [self._opened(stmt, in_loop)]
        is_loop = isinstance(stmt, LOOPS) or is_pair(stmt)
        is_offered = is_loop and not tried and self._verdicts[stmt].rank is not Rank.BARRED
        return self._offered([stmt], in_loop, behind) if is_offered else behind

    def _opened(self, stmt: Stmt, in_loop: bool) -> Stmt:
        """A statement that runs in Python, with regions inside it."""
        if isinstance(stmt, FUNCTIONS) or _inserts_gradient(stmt):
            return copy_tree(stmt)
        new = recast(stmt, type(stmt))
        for field in stmt._fields:
            child = getattr(stmt, field)
            if field == "body" and isinstance(stmt, LOOPS):
                child = self._gated(child)
            elif field in _BLOCKS:
                child = self._block(child, in_loop)
            elif field in _CLAUSES:
                child = [self._opened(clause, in_loop) for clause in child]
            elif field == "annotation":
                child = copy_tree(child)
            else:
                child = self._expression(child, stmt, in_loop, isinstance(stmt, gast.stmt))
            setattr(new, field, child)
        return new

    def _gated(self, body: Block) -> Block:
        """A loop's split body, and its plain one in case that proves as quick."""
        if body[0] in self.plain:
            return copy_tree(body)
        count = len(self.parts) + len(self.sites)
        new = self._block(body, True)
        branches = [s for s in statements(body) if isinstance(s, _BRANCHES)]
        is_uneven = any(map(self._is_heavy, statements(branches)))  # a few iterations cannot tell
        is_same = count == len(self.parts) + len(self.sites)
        if not self.makers.gate or is_same or is_uneven or holds(body, _DECLARATIONS):
            return new
        gate = constant(self.makers.gate(body, any(map(self._is_heavy, statements(body)))))
        gate.label = f"loop_{body[0].origin.line}"
        test = quote_expr("gate.awake and gate.splits()", gate=gate)
        return _at([gast.If(test, new, copy_tree(body))], body[0])

    def _is_heavy(self, stmt: Stmt) -> bool:
        return isinstance(stmt, LOOPS) or self.ranking.expressions(header(stmt)).rank is Rank.HEAVY

    def _expression(self, node: Any, stmt: Stmt, in_loop: bool, may_outline: bool) -> Any:
        if isinstance(node, list):
            return [self._expression(item, stmt, in_loop, may_outline) for item in node]
        if not isinstance(node, gast.AST) or isinstance(node, (gast.Lambda, gast.pattern)):
            return copy_tree(node)
        is_region = may_outline and self._is_promising_value(node, stmt)
        may_outline &= not (is_region or isinstance(node, COMPREHENSIONS))
        new = recast(node, type(node))
        for field in () if isinstance(node, gast.Constant) else node._fields:
            setattr(new, field, self._expression(getattr(node, field), stmt, in_loop, may_outline))
        if isinstance(node, gast.Call) and self.makers.site and self.ranking.may_be_users(node):
            new.func = self._entered(new.func, self.makers.site())
        return self._offered_value(node, stmt, in_loop, new) if is_region else new

    def _is_promising_value(self, node: Node, stmt: Stmt) -> bool:
        if not isinstance(node, _VALUES) or holds([node], gast.NamedExpr):
            return False
        if self.ranking.expressions([node]).rank > Rank.HEAVY or self.ranking.tied_to_frame(node):
            return False
        is_large = has_loop([node]) or operations([node]) >= _FEWEST_OPERATIONS
        return is_large and read_names([node]).isdisjoint(self.flow.unbound_before(stmt))

    def _entered(self, callee: Node, site: Switch) -> Node:
        self.sites.append(site)
        is_path = all(
            isinstance(node, (gast.Name, gast.Attribute, gast.Load))
            for node in nodes_under([callee])
        )
        template = "site.enter(f) if site.awake else f" if is_path else "site.enter(f)"
        held = constant(site)
        held.label = f"call_{len(self.sites)}"
        return placed(quote_expr(template, site=held, f=callee), callee)

    def _offer(self, key: Any, make: Callable[[], Part]) -> tuple[Part, Block, Node]:
        """A part, what must run before its call, and the test that makes the call."""
        if key not in self._made:
            part = make()
            region = constant(self.makers.region(part))
            region.label = part.name = f"region_{len(self._made) + 1}"
            self._made[key] = part, region
        part, region = self._made[key]
        self.parts[part] = region.value
        before, arguments = part.outline.arguments()
        template = "region.awake and (done := region.run(arguments)) is not None"
        return (
            part,
            before,
            quote_expr(template, region=region, done=self._done, arguments=arguments),
        )

    def _offered(self, run: Block, in_loop: bool, behind: Block) -> Block:
        def make() -> Part:
            work = self.ranking.work(run) if has_loop(run) else None
            return Part(NativeOutline(self.flow, run, self.names, self.outer), run, work, in_loop)

        part, before, test = self._offer(tuple(run), make)
        taken = part.outline.unpacking(self._done)
        return _at([*before, gast.If(test, taken, behind)], run[0])

    def _offered_value(self, node: Node, stmt: Stmt, in_loop: bool, behind: Node) -> Node:
        def make() -> Part:
            run = _at([gast.Return(node)], node)
            outline = NativeOutline(self.flow, run, self.names, self.outer)
            return Part(outline, [stmt], None, in_loop, is_expression=True)

        _, _, test = self._offer(node, make)
        return _at([gast.IfExp(test, quote_expr("done[0]", done=self._done), behind)], node)[0]


def _inserts_gradient(stmt: Stmt) -> bool:
    """Such a block runs in the backward sweep, which reads its variable afterwards."""
    nodes = nodes_under(header(stmt)) if isinstance(stmt, gast.With) else ()
    return any("insert_grad_of" in (getattr(n, "id", ""), getattr(n, "attr", "")) for n in nodes)
