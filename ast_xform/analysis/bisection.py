"""Finds searches that only compare: bisections, golden sections, shrinking steps and grids.

Their answer moves with the inputs only through the branches that they take, so the derivative of
their arithmetic is not that of the root.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import gast

from ast_xform.frontend.trees import walk

NEGLIGIBLE = 1e-6  # the share that midpoints may have in a solver's root
_PICKS = ("argmin", "argmax", "nanargmin", "nanargmax", "searchsorted")


def halvings(tree: Any) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """Each assignment that narrows such a loop's interval, and the names that the loop reads."""
    for loop in walk([tree]):
        if not isinstance(loop, (gast.While, gast.For)):
            continue
        nodes = list(walk([loop]))
        stores = [node for node in nodes if isinstance(node, (gast.Assign, gast.AugAssign))]
        searched = _Loop(loop, nodes, stores).narrowing()
        for store in stores:
            if store in searched or _is_midpoint(store, stores) or _is_signed_step(store, stores):
                yield store, tuple(sorted(_names(loop)))


def iterates(loop: Any) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """Each assignment of the next point, in a loop that may bisect in place of a better step.

    A midpoint comes with the names of its bracket's ends.
    """
    stores = [n for n in walk([loop]) if isinstance(n, gast.Assign) and len(_targets(n)) == 1]
    brackets = {store: ends for store in stores if (ends := _bracket(store))}
    if not brackets:
        return
    copies = {(_targets(s).pop(), s.value.id) for s in stores if isinstance(s.value, gast.Name)}
    points = set()
    for store, ends in brackets.items():
        (point,) = _targets(store)
        held = {point} | {name for name, source in copies if source == point}
        if all(any((end, name) in copies for name in held) for end in ends):
            points.add(point)
    for store in stores:
        if _targets(store) <= points:
            yield store, tuple(sorted(brackets.get(store, ())))


class _Loop:
    """How a loop's variables are made from each other."""

    def __init__(self, loop: Any, nodes: list[Any], stores: list[Any]) -> None:
        self.loop, self.nodes = loop, nodes
        self.moves = [move for store in stores for move in _moves(store)]
        self.inputs: dict[str, set[str]] = {}
        self.branches = [node for node in nodes if isinstance(node, gast.If)]

    def narrowing(self) -> list[Any]:
        steps = [*self._shrinking_steps(), *self._halved_steps()]
        return [*self._sections(), *steps, *self._finer_grids()]

    def _inputs(self, name: str) -> set[str]:
        """All the variables that the loop makes this one from."""
        if name not in self.inputs:
            found = self.inputs[name] = set()
            pending = [name]
            while pending:
                made = pending.pop()
                new = {n for m in self.moves if m.name == made for n in _names(m.value)} - found
                found |= new
                pending += new
        return self.inputs[name]

    def _sources(self, names: set[str]) -> set[str]:
        return names.union(*map(self._inputs, names))

    def _only_shifts(self, points: set[str], test: Any) -> list[_Move]:
        """What moves these points, if it mixes points alone and the test looks at the outcome."""
        family = {name for name in self._sources(points) if self._sources({name}) & points}
        moves = [move for move in self.moves if move.name in family]
        is_tested = self._sources(_names(test)) & family
        repeats = all(point in self._inputs(point) for point in points)
        mixes = all(_is_affine(move.value, family) for move in moves)
        return (
            [m for m in moves if _names(m.value) & family]
            if is_tested and repeats and mixes
            else []
        )

    def _within(self, body: list[Any]) -> list[_Move]:
        inside = set(map(id, walk(body)))
        return [move for move in self.moves if id(move.store) in inside]

    def _sections(self) -> Iterator[Any]:
        """One end of a bracket or the other moves to a probe that is placed between them."""
        for ends, test in self._brackets():
            moves = self._only_shifts(set(ends), test)
            probes = [move for move in moves if not isinstance(move.value, gast.Name)]
            if all(self._inputs(end) & {move.name for move in probes} for end in ends):
                yield from (move.store for move in probes)

    def _brackets(self) -> Iterator[tuple[tuple[str, str], Any]]:
        """Pairs of variables of which a test moves one or the other, with that test."""
        choices = [
            (branch.test, self._within(branch.body), self._within(branch.orelse))
            for branch in self.branches
        ]
        chosen = [move for move in self.moves if move.test]
        choices += [(a.test, [a], [b]) for a, b in itertools.combinations(chosen, 2)]
        for test, *sides in choices:
            left, right = [
                {m.name for m in side if isinstance(m.value, gast.Name) and m.value.id != m.name}
                for side in sides
            ]
            yield from ((ends, test) for ends in itertools.product(left - right, right - left))

    def _shrinking_steps(self) -> Iterator[Any]:
        """A point takes the steps that a test accepts, until they are too small to matter."""
        exits = [node.test for node in self.branches if self._leaves(node)]
        tests = [test for test in (getattr(self.loop, "test", None), *exits) if test]
        stops = {name for test in tests for name in _names(test)}
        inner = [
            n for n in self.nodes if isinstance(n, (gast.If, gast.While)) and n is not self.loop
        ]
        for step in self.moves:
            if not (_is_scaling(step) and step.name in stops):
                continue
            moved = {m.name for m in self.moves if step.name in self._sources({m.name})}
            moved.discard(step.name)
            # A loop that also stops by where it has got to is an integrator or a line search.
            if not moved & stops and any(
                self._only_shifts({move.name}, node.test)
                for node in inner
                for move in self._within(node.body)
                if move.name in moved
            ):
                yield step.store

    def _halved_steps(self) -> Iterator[Any]:
        """A step is halved at each pass, and a point takes it if a test of the outcome says so."""
        for step in self.moves:
            if step.store not in self.loop.body or _name_of(_halved(step.value)) != step.name:
                continue
            for branch in self.branches:
                for move in [] if self._leaves(branch) else self._within([branch]):
                    shifts = self._only_shifts({move.name}, branch.test)
                    others = {name for shift in shifts for name in _names(shift.value)}
                    if others - {shift.name for shift in shifts} == {step.name}:
                        yield step.store

    def _leaves(self, branch: Any) -> bool:
        """Whether a branch ends this loop, rather than one inside it."""
        loops = [
            n for n in self.nodes if isinstance(n, (gast.For, gast.While)) and n is not self.loop
        ]
        last = branch.body[-1]
        is_own_break = isinstance(last, gast.Break) and branch not in walk(loops)
        return is_own_break or isinstance(last, gast.Return)

    def _finer_grids(self) -> Iterator[Any]:
        """The ends of a grid are picked from the last one, around its best point."""
        for grid in self.moves:
            if isinstance(grid.value, gast.Call) and called(grid.value) == "linspace":
                sources = self._sources({grid.name})
                made = walk([move.value for move in self.moves if move.name in sources])
                picks = [n for n in made if isinstance(n, gast.Call) and called(n) in _PICKS]
                if any(grid.name in self._sources(_names(pick)) for pick in picks):
                    yield grid.store


class _Move(NamedTuple):
    name: str
    value: Any
    store: Any
    test: Any  # of the conditional expression that chooses this value, if there is one


def _moves(store: Any) -> Iterator[_Move]:
    pairs: list[Any]
    if isinstance(store, gast.AugAssign):
        pairs = [(store.target, gast.BinOp(store.target, store.op, store.value), None)]
    else:
        pairs = [(target, store.value, None) for target in store.targets]
    for target, value, test in pairs:
        if isinstance(value, gast.IfExp):
            pairs += [(target, side, value.test) for side in (value.body, value.orelse)]
        elif isinstance(value, gast.Call) and called(value) == "where" and len(value.args) == 3:
            pairs += [(target, side, value.args[0]) for side in value.args[1:]]
        elif isinstance(target, gast.Tuple) and isinstance(value, gast.Tuple):
            pairs += [(*parts, test) for parts in zip(target.elts, value.elts)]
        elif isinstance(target, gast.Tuple):  # each gets an item, which is no copy of a variable
            item = gast.Subscript(value, gast.Constant(..., None), gast.Load())
            pairs += [(part, item, test) for part in target.elts]
        else:
            whole = target.value if isinstance(target, gast.Subscript) else target
            yield from (_Move(name, value, store, test) for name in _names(whole))


def _is_scaling(move: _Move) -> bool:
    """`step *= factor` or `step /= factor`, unless a constant factor makes it grow."""
    if not isinstance(getattr(move.value, "op", None), (gast.Mult, gast.Div)):
        return False
    operands = [move.value.left, move.value.right]
    is_simple = all(isinstance(part, (gast.Name, gast.Constant)) for part in operands)
    factors = [part.value for part in operands if isinstance(part, gast.Constant)]
    divides = isinstance(move.value.op, gast.Div)
    if any(not isinstance(factor, (int, float)) or (factor > 1) != divides for factor in factors):
        return False
    return is_simple and list(map(_name_of, operands)).count(move.name) == 1


def _is_affine(node: Any, points: set[str]) -> bool:
    """Whether an expression only shifts and averages these variables, if geometrically."""
    if isinstance(node, gast.Name) or not _names(node) & points:
        return True
    if isinstance(node, gast.Subscript):
        return _is_affine(node.value, points) and not _names(node.slice) & points
    if isinstance(node, gast.Call):
        if called(node) == "copy":
            return all(_is_affine(part, points) for part in node.args or [node.func.value])
        inner: Any = node.args[0] if len(node.args) == 1 else None
        if called(node) == "sqrt" and isinstance(getattr(inner, "op", None), gast.Mult):
            return all(isinstance(part, gast.Name) for part in (inner.left, inner.right))
        return False
    if not isinstance(node, gast.BinOp):
        return False
    left, right = [bool(_names(part) & points) for part in (node.left, node.right)]
    linear = {gast.Add: True, gast.Sub: True, gast.Mult: left != right, gast.Div: not right}
    parts = (_is_affine(part, points) for part in (node.left, node.right))
    return linear.get(type(node.op), False) and all(parts)


def _names(tree: Any) -> set[str]:
    return {node.id for node in walk([tree]) if isinstance(node, gast.Name)}


def _name_of(node: Any) -> str | None:
    return getattr(node, "id", None)


def _targets(store: Any) -> set[str]:
    targets = store.targets if isinstance(store, gast.Assign) else [store.target]
    return {name for target in targets for name in _names(target)}


def _halves(operator: Any, operand: Any) -> bool:
    half = {gast.Div: 2, gast.Mult: 0.5}.get(type(operator))
    return half is not None and isinstance(operand, gast.Constant) and operand.value == half


def _halved(node: Any) -> Any:
    """`x` in `x / 2`, `x * 0.5` or `0.5 * x`."""
    if not isinstance(node, gast.BinOp):
        return None
    if _halves(node.op, node.right):
        return node.left
    return node.right if isinstance(node.op, gast.Mult) and _halves(node.op, node.left) else None


def _bracket(store: Any) -> set[str]:
    """`a` and `b`, in `m = (a + b) / 2` or `m = a + (b - a) / 2`."""
    value = store.value
    if isinstance(value, gast.BinOp) and isinstance(value.op, gast.Add):
        value = value.right
    span = _halved(value)
    if not (isinstance(span, gast.BinOp) and isinstance(span.op, (gast.Add, gast.Sub))):
        return set()
    ends, middle = _names(store.value), _targets(store)
    if len(ends) != 2 or len(middle) != 1 or middle <= ends or isinstance(store, gast.AugAssign):
        return set()
    return ends


def _is_midpoint(store: Any, stores: list[Any]) -> bool:
    """Whether it halves a bracket, and nothing else gives its point, nor either end."""
    if not (ends := _bracket(store)):
        return False
    middle = _targets(store)
    for other in stores:
        if _targets(other) & middle and gast.dump(other) != gast.dump(store):
            return False
    moves = [[other for other in stores if end in _targets(other)] for end in ends]
    return all(found and all(_selects(move.value, middle) for move in found) for found in moves)


def _selects(value: Any, names: set[str]) -> bool:
    """Whether an expression can give one of these variables as it is."""
    if isinstance(value, gast.Name):
        return value.id in names
    parts = getattr(value, "elts", [])
    if isinstance(value, gast.IfExp):
        parts = [value.body, value.orelse]
    elif isinstance(value, gast.Call) and called(value) == "where":
        parts = value.args[1:]
    return any(_selects(part, names) for part in parts)


def _is_signed_step(store: Any, stores: list[Any]) -> bool:
    """`d /= 2`, where `d` is added or subtracted as a test decides."""
    step = _targets(store)
    if isinstance(store, gast.AugAssign):
        shrinks = _halves(store.op, store.value)
    else:
        shrinks = _name_of(_halved(store.value)) in step
    if not shrinks:
        return False
    updates = [other for other in stores if isinstance(other, gast.AugAssign)]
    directions = {type(u.op) for u in updates if _name_of(u.value) in step}
    signs = {name for other in stores if _is_sign(other.value) for name in _targets(other)}
    products = [u.value for u in updates if isinstance(getattr(u.value, "op", None), gast.Mult)]
    return directions >= {gast.Add, gast.Sub} or any(
        _name_of(a) in step and (_is_sign(b) or _name_of(b) in signs)
        for product in products
        for a, b in ((product.left, product.right), (product.right, product.left))
    )


def _is_sign(node: Any) -> bool:
    return isinstance(node, gast.Call) and called(node) in ("sign", "copysign")


def called(call: Any) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")
