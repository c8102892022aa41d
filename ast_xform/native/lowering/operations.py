"""Lowering whole-array operations to lazy nodes and tasks."""

from __future__ import annotations

import itertools
import operator as op
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.form import Op, Var
from ast_xform.core.intrinsics import coincide, greatest, require
from ast_xform.core.spectra import spectrum
from ast_xform.core.types import NotStaticError, as_axes, least
from ast_xform.native.code import Int, literal
from ast_xform.native.formulas import formula_of
from ast_xform.native.lowering import indexing, pairs, tangents
from ast_xform.native.machine import LANES, LINES_AT_ONCE
from ast_xform.native.nests import triangles
from ast_xform.native.nests.arrays import Axis, Buffer, Index, Linear, Node, Source, View
from ast_xform.native.nests.body import Body
from ast_xform.native.nests.layouts import is_reused_table
from ast_xform.native.nests.tasks import COMBINERS, SUM, Combiner, Product, Sweep
from ast_xform.runtime.arithmetic import add_at, extent, stop_gradient, unbroadcast

if TYPE_CHECKING:
    from ast_xform.native.lowering.walk import Lowering

Rule = Callable[["Lowering", Op], Any]
RULES: dict[Any, Rule] = {
    op.getitem: indexing.load,
    op.setitem: indexing.store,
    add_at: indexing.store,
    require: indexing.check,
    coincide: indexing.coincide,
    **pairs.RULES,
    **tangents.RULES,
}
_SHORT_REDUCTION = 4


def lowers(*fns: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(fns, rule))
        return rule

    return register


def elementwise(low: Lowering, source: Op) -> Any:
    formula, target = formula_of(source), source.target
    views = [low.view(x) for x in formula.operands if isinstance(x, Var) and x.is_array]
    shape = low.as_typed(low.common_shape(views), target.type.shape)
    pairs = zip(formula.operands, formula.dtypes, strict=True)
    operands = [low.converted(operand, dtype, shape) for operand, dtype in pairs]
    if source.fn in (op.pow, np.power) and target.type.dtype.kind != "f" and len(operands) > 1:
        indexing.require_all(low, operands[1], "{0} >= 0")

    def compute(body: Body, index: Index) -> str:
        return body.let(formula.text, [body.value(operand, index) for operand in operands])

    is_product = formula.text == "{0} * {1}" and target.type.dtype.kind == "f"
    recipe: Any = {"operands": operands, "cost": formula.cost, "factors": is_product}
    node = Node(low.buffer(target), tuple(shape), target.type.dtype, compute=compute, **recipe)
    triangles.describe(node, formula, operands, is_derived=source.derived)
    return View.of(node)


@lowers(extent)
def _extent(low: Lowering, source: Op) -> Int:
    return low.code.canonical(low.view(source.args[0]).shape[source.args[1]])


@lowers(stop_gradient, greatest)
def _itself(low: Lowering, source: Op) -> Any:
    value = source.args[0]
    return (
        low.view(value) if source.target.is_array else low.scalar(value, source.target.type.dtype)
    )


# Making arrays


def _extents(low: Lowering, shape: Any) -> list[Int]:
    given = shape if isinstance(shape, (tuple, list)) else [shape]
    for n in given:
        size = n.type.size if isinstance(n, Var) else None
        if isinstance(n, Var) and not (size and size.least is not None and size.least >= 0):
            low.code.give_up_if(f"{low.integer(n)} < 0")
    return [low.integer(n) for n in given]


def _new_shape(low: Lowering, source: Op) -> Sequence[Int]:
    if source.fn.__name__.endswith("_like"):
        model = source.args[0]
        return low.view(model).shape if isinstance(model, Var) and model.is_array else ()
    return _extents(low, source.args[0])


def _blank(low: Lowering, shape: Sequence[Int], target: Var) -> View:
    source = Source(low.buffer(target), tuple(shape), target.type.dtype)
    low.allocator.allocate(source)
    return View.of(source)


def _filled(
    low: Lowering, shape: Sequence[Int], value: Any, dtype: Any, root: Var | None, **known: bool
) -> View:
    text, known = literal(value, dtype), {"is_zero": value == 0, **known}
    return low.schedule.node(shape, dtype, root, compute=lambda body, index: text, cost=0, **known)


def _unfilled(low: Lowering, shape: Sequence[Int], target: Var) -> View:
    """An array that gets memory only if its writes do not all become part of its recipe."""
    return _filled(low, shape, 0, target.type.dtype, target, is_blank=True)


@lowers(np.empty, np.empty_like)
def _empty(low: Lowering, source: Op) -> View:
    return _unfilled(low, _new_shape(low, source), source.target)


@lowers(np.zeros, np.zeros_like, np.ones, np.ones_like)
def _constant(low: Lowering, source: Op) -> View:
    value, target = int(source.fn.__name__.startswith("ones")), source.target
    return _filled(low, _new_shape(low, source), value, target.type.dtype, target)


@lowers(np.arange)
def _arange(low: Lowering, source: Op) -> View:
    shape = low.as_typed(
        [low.code.extreme(max, low.integer(source.args[0]), 0)], source.target.type.shape
    )

    def compute(body: Body, index: Index) -> str:
        return body.number(index[0])

    recipe = {"compute": compute, "positional": True, "value": Linear((1,))}
    return low.schedule.node(shape, np.int64, source.target, **recipe)


def _leaves(items: Any, path: tuple[int, ...] = ()) -> list[tuple[tuple[int, ...], Any]]:
    if not isinstance(items, (list, tuple)):
        return [(path, items)]
    return [leaf for k, item in enumerate(items) for leaf in _leaves(item, (*path, k))]


@lowers(np.array)
def _array(low: Lowering, source: Op) -> View:
    target, code, leaves = source.target, low.code, _leaves(source.args[0])
    dtype, depth = target.type.dtype, len(leaves[0][0]) if leaves else len(target.type.shape)
    views = [low.view(item) for _, item in leaves if isinstance(item, Var) and item.is_array]
    inner = views[0].shape if views else ()
    if any(len(path) != depth for path, _ in leaves):
        raise NotStaticError("an array is made from a mix of arrays and lists")
    for view in views:
        inner = tuple(map(code.require_equal, inner, view.shape))
    if not depth:
        return low.schedule.copy(low.converted(source.args[0], dtype, inner), target)
    made = _unfilled(low, [*target.type.shape[:depth], *inner], target)
    for path, item in leaves if low.facts.matters(source) else ():
        part = made.fixed(code, dict(enumerate(path)))
        if inner or (isinstance(item, Var) and item.is_array):
            made = View.of(low.write(Sweep(inner, low.converted(item, dtype, inner), part)))
        else:
            low.store_element(part, item, adds=False)
    return made


# Views


@lowers(np.transpose)
def _transpose(low: Lowering, source: Op) -> View:
    view, axes = low.view(source.args[0]), source.keywords["axes"]
    order = as_axes(axes, len(view.shape))[:: -1 if axes is None else 1]
    places = [Axis(order.index(k)) for k in range(len(order))]
    return view.seen(low.code, [view.shape[k] for k in order], places)


@lowers(np.broadcast_to)
def _broadcast_to(low: Lowering, source: Op) -> View:
    array, shape = source.args[0], _extents(low, source.args[1])
    is_array = isinstance(array, Var) and array.is_array
    if is_array and not source.derived and low.facts.memory.is_written(array):
        return low.view(array).broadcast(low.code, shape)  # a copy would miss the writes
    return low.converted(array, source.target.type.dtype, shape)


@lowers(unbroadcast)
def _unbroadcast(low: Lowering, source: Op) -> Any:
    shape = _extents(low, source.args[1])
    if not (isinstance(source.args[0], Var) and source.args[0].is_array):
        return low.scalar(source.args[0], source.target.type.dtype)
    view = low.view(source.args[0])
    extra = len(view.shape) - len(shape)
    pairs = list(zip(view.shape[extra:], shape, strict=True))
    if any(low.code.may_stretch(wanted, own) for own, wanted in pairs):
        total = low.schedule.store(_filled(low, shape, 0, view.dtype, source.target))
        spread = total.broadcast(low.code, view.shape)
        low.schedule.tasks.append(
            Sweep(view.shape, view, spread, SUM, scatters=lambda body, at: at)
        )
        return total
    for own, wanted in pairs:
        if wanted != 1:
            low.code.require_equal(own, wanted)
    ones = [extra + k for k, n in enumerate(shape) if n == 1]
    kept = [k for k in range(len(view.shape)) if k >= extra]
    return reduced(low, view, [*range(extra), *ones], kept, SUM, source)


@lowers(np.reshape)
def _reshape(low: Lowering, source: Op) -> Any:
    (array, shape), code = source.args, low.code
    view, given = low.view(array), shape if isinstance(shape, (tuple, list)) else [shape]
    extents = [-1 if n == -1 else _extents(low, n)[0] for n in given]
    total, known = code.product(view.shape), code.product(n for n in extents if n != -1)
    if -1 in extents:
        if known != 1:
            code.give_up_if(f"{known} == 0")
        extents[extents.index(-1)] = total if known == 1 else code.let(f"{total} // {known}")
    code.require_equal(total, code.product(extents))
    extents = low.as_typed(extents, source.target.type.shape)
    old, new = ([k for k, n in enumerate(shape) if n != 1] for shape in (view.shape, extents))
    if [code.canonical(view.shape[k]) for k in old] == [code.canonical(extents[k]) for k in new]:
        places = dict(zip(old, map(Axis, new), strict=True))
        view = view.seen(code, extents, [places.get(k, Axis(None)) for k in range(len(view.shape))])
        return view if low.facts.is_dense(array) else low.relaid(view, source)
    if not low.facts.is_dense(array):
        view = low.relaid(view, source)
    if low.facts.matters(source):
        low.schedule.store(view)
    return View.of(
        Source(view.source.buffer, tuple(extents), view.dtype, None, view.layout(code)[0])
    )


# Reductions and products


def reduced(
    low: Lowering, view: View, axes: Sequence[int], kept: Sequence[int], how: Combiner, source: Op
) -> Any:
    """Combine along `axes`. The result has the axes `kept`, of length 1 where combined."""
    code, schedule, target = low.code, low.schedule, source.target
    shape = [1 if k in axes else view.shape[k] for k in kept]
    dtype, lengths = view.dtype, [code.canonical(view.shape[k]) for k in axes]
    if not low.facts.matters(source):
        return _filled(low, shape, 0, dtype, target) if target.is_array else low.unwanted(target)
    count = code.product(lengths)
    if target.is_array and isinstance(count, int) and 0 < count <= _SHORT_REDUCTION:
        terms = []
        for position in itertools.product(*[range(int(n)) for n in lengths]):
            at = dict(zip(axes, position, strict=True))
            places = [
                Axis(None, 1, at[k]) if k in at else Axis(kept.index(k))
                for k in range(len(view.shape))
            ]
            terms.append(view.seen(code, shape, places))

        def compute(body: Body, index: Index) -> str:
            total, *rest = [body.value(term, index) for term in terms]
            for value in rest:
                total = body.let(how.text, [total, value])
            return total

        recipe = {"operands": terms, "cost": count - 1, "support": triangles.common_support(terms)}
        return schedule.node(shape, dtype, target, compute=compute, **recipe)
    support = triangles.support_of(view) if how is SUM else None
    if not target.is_array:
        name = code.assign(literal(how.neutral(dtype), dtype), target.label)
        schedule.pending[name] = Buffer(name)
        schedule.tasks.append(Sweep(view.shape, view, name, how, support=support))
        return name
    own = [1 if k in axes else n for k, n in enumerate(view.shape)]
    may_turn = is_reused_table(code, own, view.shape)
    root = None if may_turn else target
    result = _filled(low, shape, how.neutral(dtype), dtype, root, may_turn=may_turn)
    assert isinstance(result.source, Node)
    result.source.stored = True
    spread = result.seen(code, view.shape, [Axis(None if k in axes else k) for k in kept])
    schedule.tasks.append(
        Sweep(view.shape, view, spread, how, support=support, starts=result.source)
    )
    return schedule.copy(result, target) if may_turn else result


@lowers(*COMBINERS)
def _reduction(low: Lowering, source: Op) -> Any:
    array, dtype = source.args[0], source.target.type.dtype
    if not (isinstance(array, Var) and array.is_array):
        return low.scalar(array, dtype)
    view = low.converted(array, dtype, low.view(array).shape)
    axes, how = as_axes(source.keywords["axis"], len(view.shape)), COMBINERS[source.fn]
    if source.fn in (np.max, np.min):
        how = COMBINERS[np.any if source.fn is np.max else np.all] if dtype.kind == "b" else how
        for k in axes:
            if not least(array.type.shape[k]):
                low.code.give_up_if(f"{view.shape[k]} == 0")
    kept = [k for k in range(len(view.shape)) if source.keywords["keepdims"] or k not in axes]
    return reduced(low, view, axes, kept, how, source)


@lowers(spectrum)
def _spectrum(low: Lowering, source: Op) -> View:
    code, schedule, axis = low.code, low.schedule, (*source.args, *source.keywords.values())[2]
    parts = schedule.copy(low.view(source.args[0]), source.target)
    if low.facts.matters(source):
        roots, shape = schedule.store(low.view(source.args[1])), parts.shape[1:]
        schedule.flush([schedule.store(parts), roots])
        outer, n, inner = code.product(shape[:axis]), shape[axis], code.product(shape[axis + 1 :])
        lines = code.extreme(min, code.multiply(outer, inner), LINES_AT_ONCE)
        room = code.add(code.multiply(n, lines), LANES)
        scratch = low.allocator.scratch(code.multiply(4, room), parts.dtype)
        pointers = f"{parts.pointer(code)}, {roots.pointer(code)}, {scratch}"
        code.line(f"fourier({pointers}, {outer}, {n}, {inner})")
    return parts


def _as_matrices(low: Lowering, source: Op) -> tuple[View, View, list[Int]]:
    """Both factors as stacks of matrices over one batch shape, and that shape."""
    code, dtype = low.code, source.target.type.dtype
    a, b = (low.converted(x, dtype, low.view(x).shape) for x in source.args)
    a = a.seen(code, (1, *a.shape), [Axis(1)]) if len(a.shape) == 1 else a
    b = b.seen(code, (*b.shape, 1), [Axis(0)]) if len(b.shape) == 1 else b
    code.require_equal(a.shape[-1], b.shape[-2])
    batch = low.common_shape(
        [x.fixed(code, {len(x.shape) - 2: 0, len(x.shape) - 1: 0}) for x in (a, b)]
    )
    return (
        a.broadcast(code, (*batch, *a.shape[-2:])),
        b.broadcast(code, (*batch, *b.shape[-2:])),
        batch,
    )


@lowers(np.matmul, op.matmul)
def _matmul(low: Lowering, source: Op) -> Any:
    code, target, (a, b, batch) = low.code, source.target, _as_matrices(low, source)
    m, k, n = map(code.canonical, (a.shape[-2], a.shape[-1], b.shape[-1]))
    rank, dtype = len(batch), target.type.dtype
    kept = [*range(rank), *[rank + j for j in (0, 1) if len(source.args[j].type.shape) > 1]]
    is_short = [isinstance(size, int) and size <= _SHORT_REDUCTION for size in (m, k, n)]
    fuses = (n == 1 and a.source.is_lazy) or (m == 1 and b.source.is_lazy)
    is_plain = dtype.kind != "f" or sum(is_short) >= 2 or k == 1 or fuses
    if is_plain or not low.facts.matters(source):
        shape, kept = (*batch, m, k, n), [j + (j > rank) for j in kept]
        factors = [
            a.placed(code, shape, range(rank + 2)),
            b.placed(code, shape, [*range(rank), rank + 1, rank + 2]),
        ]
        text = "{0} & {1}" if dtype.kind == "b" else "{0} * {1}"

        def compute(body: Body, index: Index) -> str:
            return body.let(text, [body.value(factor, index) for factor in factors])

        terms = low.schedule.node(
            shape, dtype, compute=compute, operands=factors, factors=dtype.kind == "f"
        )
        axes = [j for j in range(len(shape)) if j not in kept]
        return reduced(
            low, terms, axes, kept, COMBINERS[np.any] if dtype.kind == "b" else SUM, source
        )

    whole = (*batch, m, n)
    result = _blank(low, [whole[j] for j in kept], target)
    c = result.seen(code, whole, list(map(Axis, kept)))
    a, b = map(low.schedule.store, (a, b))
    low.schedule.tasks.append(Product(a, b, c, skips_zeros=source.derived))
    return result
