"""The sums of products that gain from being matrix products, and how far out they can move."""

from __future__ import annotations

import math
import operator as op
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import gast
import numpy as np

from ast_xform.analysis.lanes import is_independent
from ast_xform.analysis.memory import Memory
from ast_xform.analysis.sums import additions_to, carried_by, is_only_summed
from ast_xform.core.form import Block, Op, Stmt, Var, blocks, is_exit, reads
from ast_xform.core.types import as_axes
from ast_xform.runtime.arithmetic import add_at
from ast_xform.specialise.rewrites.contractions.elements import (
    Axis,
    Element,
    Elements,
    Labels,
    Load,
    axes_in,
    is_double,
    loads,
)
from ast_xform.specialise.rewrites.simd.lanes import DependentError

_PRODUCTS = (op.matmul, np.matmul)
_UNKNOWN_LENGTH = 32
# The least that pays: terms in a sum, rows or columns, and elements in a matrix.
_FEWEST_TERMS, _NARROWEST, _SMALLEST_MATRIX, _SMALLEST_FOR_A_VECTOR = 8, 4, 64, 256


class Term(NamedTuple):
    """A product, or the sum of one along some of its axes, on its way into a larger sum."""

    value: Var
    is_negative: bool
    path: tuple[Op, ...]  # the additions that it goes through


class Product(NamedTuple):
    term: Term
    left: tuple[Element, ...]
    right: tuple[Element, ...]


@dataclass(eq=False)
class Contraction:
    """Products that are summed over all axes but those in `kept`. It is computed before a loop.

    The result is added after the statement `after`, to a variable or to a part of an array.
    """

    elements: Elements
    products: list[Product]
    left: tuple[Axis, ...]
    right: tuple[Axis, ...]
    kept: tuple[Axis, ...]
    after: Stmt
    target: Var | Load
    labels: Labels  # of the target's own axes
    # What the target holds at first, if the result is to be rounded as the loops would round it.
    # The result then replaces the target.
    start: Element | None = None

    @property
    def is_two_sided(self) -> bool:
        """Whether both factors are matrices, so that the result may be larger than either."""
        return all(self.free(side) for side in (self.left, self.right))

    @property
    def loads(self) -> list[Load]:
        factors = [x for product in self.products for x in (*product.left, *product.right)]
        return [load for factor in factors for load in loads(factor)]

    @property
    def reads_written_memory(self) -> bool:
        return any(self.elements.memory.is_written(load.base) for load in self.loads)

    def free(self, side: tuple[Axis, ...]) -> list[Axis]:
        return [a for a in side if a in self.kept and (a in self.left) != (a in self.right)]

    @property
    def inner(self) -> list[Axis]:
        """The axes that it sums, in the order of the loops."""
        every = dict.fromkeys((*self.elements.spans, *self.left))
        return [a for a in every if a in self.left and a in self.right and a not in self.kept]


def _axes(factors: Any) -> tuple[Axis, ...]:
    return tuple(dict.fromkeys(axis for factor in factors for axis in factor.axes))


def _own_labels(array: Var) -> Labels:
    return tuple(None if n == 1 else Axis(array, k) for k, n in enumerate(array.type.shape))


def _nests(block: Block, around: tuple[Stmt, ...] = ()) -> Iterator[tuple[Stmt, tuple[Stmt, ...]]]:
    """Each operation in a loop, with the loops around it that run it at every step of a range."""
    for stmt in block:
        if stmt.op and around:
            yield stmt, around
        elif not is_independent(stmt):
            is_plain = isinstance(stmt, gast.For) and stmt.span[2:] == (1, False)
            is_plain = is_plain and not any(map(is_exit, stmt.body))
            for inner in blocks(stmt):
                yield from _nests(inner, (*around, stmt) if is_plain else ())


class Finder:
    """The user's own sums keep their order, unless `reorders` says that none will be seen."""

    def __init__(self, memory: Memory, *, reorders: bool) -> None:
        self.memory, self.flow, self.reorders = memory, memory.flow, reorders
        self.nests = dict(_nests(memory.program.body))
        # For each addition to a running total, its variable in each loop that only adds to it.
        self.totals: dict[Op, dict[Stmt, Var]] = defaultdict(dict)
        loops = dict.fromkeys(loop for nest in self.nests.values() for loop in nest)
        for loop in loops:
            for var in carried_by(memory, loop):
                for addition in additions_to(self.flow, var, loop):
                    self.totals[addition][loop] = var

    def contractions(self) -> list[Contraction]:
        sums: dict[Any, tuple[Stmt, list[Term]]] = {}
        for stmt, nest in self.nests.items():
            if self._is_product(stmt.op):
                term, end = self._followed(stmt)
                key: Any = end
                if end.op in self.totals:
                    key = self.totals[end.op][nest[-1]]
                elif end.op.fn is add_at and not term.value.is_array:
                    key = nest, end.op.args[0], repr(end.op.args[1])
                sums.setdefault((key, stmt.op.fn is op.mul or stmt), (end, []))[1].append(term)
        found: list[Contraction] = []
        taken: set[Op] = set()
        for end, terms in reversed(sums.values()):
            terms = [term for term in terms if self.flow.definition(term.value) not in taken]
            if terms and (best := self._widest(end, terms)):
                found.append(best)
                taken |= best.elements.described
        return found

    def _is_product(self, source: Op) -> bool:
        if source.fn not in (op.mul, np.sum, *_PRODUCTS) or not is_double(source.target):
            return False
        if source.fn is op.mul:
            return True
        if source.fn is np.sum:
            made = self.flow.definition(source.args[0])
            return bool(made and made.fn is op.mul and self.flow.used_once(made.target))
        return all(len(vector.type.shape) == 1 for vector in source.args)

    def _followed(self, stmt: Stmt) -> tuple[Term, Stmt]:
        """A product's way through the additions that alone read it, and the last of those."""
        flow, value, is_negative, path = self.flow, stmt.op.target, False, list[Op]()
        may_move = self.reorders or stmt.op.fn is op.mul
        while may_move and stmt.op not in self.totals and stmt.op.targets:
            var = stmt.op.target
            use = flow.uses[var][0] if flow.used_once(var) else None
            if not use or self.nests.get(use) != self.nests[stmt]:
                break
            fn, is_free = use.op.fn, self.reorders or use.op in self.totals
            is_sum = is_free and fn in (op.add, op.sub) and not use.op.target.is_array
            is_store = fn is add_at and use.op.args[2] is var
            if not ((is_sum and is_double(use.op.target)) or is_store or fn is op.neg):
                break
            is_negative ^= fn is op.neg or (fn is op.sub and use.op.args[1] is var)
            path.append((stmt := use).op)
        return Term(value, is_negative, tuple(path)), stmt

    def _widest(self, end: Stmt, terms: list[Term]) -> Contraction | None:
        nest = self.nests[end]
        for depth in range(len(nest)):
            for inner in range(depth, len(nest) + 1):
                with suppress(DependentError):
                    target = self._target(end, nest[inner:], terms[0].value)
                    if found := self._contraction(nest[depth:], nest[inner:], end, terms, target):
                        return found
                    break
        return None

    def _target(self, end: Stmt, summing: tuple[Stmt, ...], value: Var) -> Var | Load:
        """What these loops add to. With none, it is the result of the last addition."""
        source = end.op
        if source.fn is not add_at:
            if summing and summing[0] not in self.totals.get(source, ()):
                raise DependentError
            return self.totals[source][summing[0]] if summing else source.target
        if not (summing and is_only_summed(self.memory, source.args[0], summing[0])):
            raise DependentError
        elements = Elements(self.memory, summing)
        view = elements.indexed(*source.args[:2])
        if len(view.order) != len(value.type.shape) or None in view.order:
            raise DependentError
        place = elements.labelled(view, _own_labels(value))
        if not place.is_sliced or len(elements.lengths) != len(view.order):
            raise DependentError
        return place

    def _contraction(
        self,
        loops: tuple[Stmt, ...],
        summing: tuple[Stmt, ...],
        end: Stmt,
        terms: list[Term],
        target: Var | Load,
    ) -> Contraction | None:
        kinds: dict[Any, list[Product]] = defaultdict(list)
        elements, labels = Elements(self.memory, loops), _own_labels(terms[0].value)
        for term in terms:
            with suppress(DependentError):
                product = self._product(Elements(self.memory, loops), term)
                kinds[tuple(frozenset(_axes(side)) for side in product[1:])].append(product)
        if not kinds:
            return None
        products = [self._product(elements, p.term) for p in max(kinds.values(), key=len)]
        left, right = _axes(products[0].left), _axes(products[0].right)
        inside = [Axis(loop.target.var) for loop in summing]
        outside = [axis for axis in elements.spans if axis not in inside and axis in left + right]
        own = target.axes if isinstance(target, Load) else tuple(filter(None, labels))
        if not {*inside, *own, Axis(loops[0].target.var)} <= {*left, *right}:
            return None
        if not {*left} ^ {*right} <= {*outside, *own}:
            return None
        after = summing[0] if summing else end
        found = Contraction(
            elements, products, left, right, (*outside, *own), after, target, labels
        )
        if not (self._is_safe(found) and self._pays(found)):
            return None
        if terms[0].path and not self.reorders:
            found.start = self._start(found, summing)
            return found if found.start else None
        return found

    def _start(self, found: Contraction, summing: tuple[Stmt, ...]) -> Element | None:
        """The first value of a sum that has these terms alone, and has them at every call."""
        flow, target, elements = self.flow, found.target, found.elements
        ends = [product.term.path[-1] for product in found.products]
        batch = set(found.kept).intersection(found.left, found.right)
        if batch or not summing:
            return None
        if isinstance(target, Load):
            writes = [write.stmt for write in self.memory.writes_to(target.base)]
            additions = [stmt.op for stmt in writes if flow.within(stmt, summing[0])]
            is_alone = set(additions) == set(ends) and summing[0] is elements.scope
            return target if is_alone else None
        # A sum of no terms keeps the class of its first value, and the kernel must then give up.
        outermost = (*flow.loops[summing[0]], summing[0])[0]
        if any(flow.assigned_in(var, outermost) for loop in summing for var in reads(loop)):
            return None
        if additions_to(flow, target, summing[0]) != ends or ends[-1].target.type.python is None:
            return None
        start = elements.element(flow.defs[target][0].op.args[0])
        return start if set(start.axes) <= set(found.kept) else None

    def _product(self, elements: Elements, term: Term) -> Product:
        """Its factors on two sides, of which the first has those with the most axes."""
        made, labels = self.flow.definition(term.value), _own_labels(term.value)
        assert made
        elements.described.add(made)
        if made.fn is np.sum:
            options, product = made.keywords, made.args[0]
            summed, kept = as_axes(options["axis"], len(product.type.shape)), iter(labels)
            if options["keepdims"]:
                raise DependentError
            labels = tuple(
                x if k in summed else next(kept) for k, x in enumerate(_own_labels(product))
            )
            made = self.flow.definition(product)
            assert made
            elements.described.add(made)
        elif made.fn in _PRODUCTS:
            labels = (Axis(term.value, -1),)
        operands = list(made.args)
        factors: list[Element] = []
        while operands:
            inner = self.flow.definition(operand := operands.pop(0))
            is_inside = inner and self.flow.assigned_in(operand, elements.scope)
            if not is_double(operand) and isinstance(operand, (Var, list, tuple)):
                raise DependentError
            if inner and is_inside and inner.fn is op.mul and self._may_regroup(inner, elements):
                elements.described.add(inner)
                operands += inner.args
            else:
                factors.append(elements.element(operand, labels))
        first, *rest = sorted(factors, key=lambda factor: -len(factor.axes))
        second = max(rest, key=lambda x: (len({*x.axes} - {*first.axes}), -abs(len(x.axes) - 1)))
        right = [x for x in rest if {*x.axes} <= {*second.axes}]
        left = [first, *[x for x in rest if not {*x.axes} <= {*second.axes}]]
        if len(_axes(left)) > len(first.axes):
            raise DependentError
        return Product(term, tuple(left), tuple(right))

    def _may_regroup(self, product: Op, elements: Elements) -> bool:
        is_changed = self.memory.written_in(product.target, elements.scope)
        return self.reorders and self.flow.used_once(product.target) and not is_changed

    def _is_safe(self, found: Contraction) -> bool:
        """A moving slice may be cut short by the array's end, unless another fixes its length."""
        cuts = [cut for load in found.loads for cut in load.cuts]
        steady = {axes[0] for cut in cuts if len(axes := axes_in(cut.first)) == 1}
        own = {axis for axis in found.left + found.right if axis.number is not None}
        return own <= steady and (len(found.products) == 1 or not own)

    def _pays(self, found: Contraction) -> bool:
        def volume(axes: list[Axis]) -> int:
            spans, lengths = found.elements.spans, found.elements.lengths
            counts = [[spans[axis][1]] if axis in spans else lengths[axis] for axis in axes]
            known = [[n.get(None, 0) for n in ways if n.keys() <= {None}] for ways in counts]
            return math.prod(min(ways, default=_UNKNOWN_LENGTH) for ways in known)

        terms = volume(found.inner) * len(found.products)
        rows, columns = (volume(found.free(side)) for side in (found.left, found.right))
        if terms < _FEWEST_TERMS:
            return False
        if found.is_two_sided:
            return min(rows, columns) >= max(_NARROWEST, _SMALLEST_MATRIX / terms)
        matrix, *others = found.products[0].left
        if others or len(found.products) > 1 or not isinstance(matrix, Load):
            return False
        is_repeated = bool(self.flow.loops[found.elements.scope])
        is_plain = matrix.is_sliced and len(found.left) == 2 == 1 + len(found.right)
        is_large = rows >= _FEWEST_TERMS and rows * terms > _SMALLEST_FOR_A_VECTOR
        return is_plain and is_large and (is_repeated or matrix.axes[0] in found.inner)
