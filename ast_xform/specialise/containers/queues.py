"""Lists as stacks, queues, heaps and sorted sequences."""

from __future__ import annotations

import bisect
import heapq
import operator as op
from collections import deque
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.types import NotStaticError
from ast_xform.specialise import iteration, objects
from ast_xform.specialise.builtins import compiled_as, handles
from ast_xform.specialise.containers import layouts, lists
from ast_xform.specialise.values import Rows, is_constant

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser


def _written_out(s: Specialiser, holder: Any, *positions: Any) -> list[Any] | None:
    """The items of a list, if their number and these positions are constants."""
    is_fixed = not objects.rows_of(s, holder) and is_constant(positions)
    return s.items(holder) if is_fixed else None


def _rows(s: Specialiser, holder: Any) -> Rows:
    objects.expect(s, holder)
    return lists.in_memory(s, objects.contents(s, holder))


# Taking out and putting in


def _remove_at(items: Any, position: int) -> Any:
    item = items[position]
    for k in range(position + len(items) if position < 0 else position, len(items) - 1):
        items[k] = items[k + 1]
    items.pop()
    return item


@handles(list.pop)
def _pop(s: Specialiser, holder: Any, index: Any = -1, /) -> Any:
    objects.expect(s, holder)
    if (items := _written_out(s, holder, index)) is not None:
        if not -len(items) <= index < len(items):
            raise NotStaticError("a list has no such item to pop")
        item = items.pop(index)
        objects.change(s, holder, tuple(items))
        return item
    objects.change(s, holder, rows := _rows(s, holder))
    if not (is_constant(index) and index in (0, -1)):
        return s.call(_remove_at, holder, index)
    item = lists.item(s, rows, index)
    objects.change(s, holder, lists.shortened(s, rows, at_front=index == 0))
    return item


def _insert_at(items: Any, position: int, item: Any) -> None:
    count = len(items)
    position = max(position + count, 0) if position < 0 else min(position, count)
    list.append(items, item)
    for k in range(count, position, -1):
        items[k] = items[k - 1]
    items[position] = item


@handles(list.insert)
def _insert(s: Specialiser, holder: Any, index: Any, item: Any, /) -> None:
    objects.expect(s, holder, sketch := layouts.sketch(s, item))
    if (items := _written_out(s, holder, index)) is not None:
        items.insert(index, item)
        objects.change(s, holder, tuple(items))
    else:
        objects.change(s, holder, lists.in_memory(s, objects.contents(s, holder), sketch))
        s.call(_insert_at, holder, s.call(op.index, index), item)


@handles(list.reverse, deque.reverse)
def _reverse(s: Specialiser, holder: Any, /) -> None:
    rows = objects.rows_of(s, holder)
    backwards = slice(None, None, -1)
    objects.change(
        s, holder, lists.copied(s, rows, backwards) if rows else tuple(s.items(holder)[::-1])
    )


@handles(list.clear, deque.clear)
def _clear(s: Specialiser, holder: Any, /) -> None:
    rows = objects.rows_of(s, holder)
    objects.change(s, holder, lists.copied(s, rows, slice(0)) if rows else ())


@handles(deque)
def _deque(s: Specialiser, iterable: Any = (), maxlen: Any = None) -> Any:
    most = None if maxlen is None else s.call(op.index, maxlen)
    items = s.call(list, iterable) if most is None else s.call(_last_items, iterable, most)
    made = s.new(deque, objects.contents(s, items))
    made.most = most
    return made


def _last_items(iterable: Any, most: int) -> Any:
    if most < 0:
        raise ValueError("maxlen must be non-negative")
    items = list(iterable)
    return items[max(len(items) - most, 0) :]


def _adds(method: Any, put: Any, other_end: int) -> None:
    def bounded(items: Any, item: Any, most: int) -> None:
        put(items, item)
        if len(items) > most:
            list.pop(items, other_end)

    @handles(method)
    def add(s: Specialiser, holder: Any, item: Any, /) -> None:
        most = getattr(holder, "most", None)
        s.call(put, holder, item) if most is None else s.call(bounded, holder, item, most)


def _append_each(items: Any, iterable: Any) -> None:
    for item in iterable:
        items.append(item)


@handles(deque.extend)
def _extend(s: Specialiser, holder: Any, iterable: Any, /) -> None:
    s.call(_append_each, holder, s.call(list, iterable) if iterable is holder else iterable)


def _pop_last(items: Any) -> Any:
    return list.pop(items)


def _pop_first(items: Any) -> Any:
    return list.pop(items, 0)


def _put_first(items: Any, item: Any) -> None:
    list.insert(items, 0, item)


def _remove(items: Any, item: Any) -> None:
    list.pop(items, list.index(items, item))


compiled_as(_pop_last, deque.pop)
compiled_as(_pop_first, deque.popleft)
compiled_as(_remove, list.remove, deque.remove)
_adds(deque.append, list.append, 0)
_adds(deque.appendleft, _put_first, -1)


# Searching


def _position_of(items: Any, item: Any) -> int:
    for k in range(len(items)):
        if items[k] == item:
            return k
    raise ValueError("the item is not in the sequence")


def _count(items: Any, item: Any) -> int:
    count = 0
    for other in items:
        if other == item:
            count += 1
    return count


def comparable(item: Any) -> Any:
    """A search takes a NaN to equal itself, though no other, which a kernel cannot tell apart."""
    if item != item:
        raise ValueError
    return item


def _sought(s: Specialiser, item: Any) -> Any:
    if not s.native:
        raise NotStaticError("a list is searched for an item that is not a constant")
    return s.call(comparable, item)


@handles(list.index, tuple.index)
def _index(s: Specialiser, holder: Any, item: Any, /) -> Any:
    items = _written_out(s, holder, item)
    if items is None or not is_constant(items):
        return s.call(_position_of, holder, _sought(s, item))
    if item not in items:
        raise NotStaticError("an item is not in the list")
    return items.index(item)


@handles(list.count, tuple.count, deque.count)
def _occurrences(s: Specialiser, holder: Any, item: Any, /) -> Any:
    return s.call(_count, holder, _sought(s, item))


def _bisect_left(a: Any, x: Any, lo: int = 0, hi: Any = None) -> int:
    return _bisect(a, x, lo, hi, False)


def _bisect_right(a: Any, x: Any, lo: int = 0, hi: Any = None) -> int:
    return _bisect(a, x, lo, hi, True)


def _bisect(a: Any, x: Any, low: int, high: Any, after_equals: bool) -> int:
    if low < 0:
        raise ValueError("lo must be non-negative")
    low, high = op.index(low), len(a) if high is None else op.index(high)
    while low < high:
        middle = (low + high) // 2
        if not x < a[middle] if after_equals else a[middle] < x:
            low = middle + 1
        else:
            high = middle
    return low


def _insort_left(a: Any, x: Any) -> None:
    a.insert(_bisect_left(a, x), x)


def _insort_right(a: Any, x: Any) -> None:
    a.insert(_bisect_right(a, x), x)


compiled_as(_bisect_left, bisect.bisect_left)
compiled_as(_bisect_right, bisect.bisect_right)
compiled_as(_insort_left, bisect.insort_left)
compiled_as(_insort_right, bisect.insort_right)


# Sorting


def _order(keys: Any, reverse: bool) -> Any:
    """Of a stable sort by columns of keys, the first of which counts most."""
    order = np.arange(len(keys[0]))
    order = order[::-1].copy() if reverse else order
    for column in keys[::-1]:
        if np.any(column != column):  # Python's order then depends on its algorithm
            raise ValueError
        order = order[np.argsort(column[order], kind="stable")]
    return order[::-1] if reverse else order


def _keys(items: Any, key: Any) -> Any:
    return [key(item) for item in items]


@handles(list.sort)
def _sort(s: Specialiser, holder: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    keys = holder if key is None else s.call(_keys, holder, key)
    if (ranks := _written_out(s, keys)) is not None and (is_constant(ranks) or not s.native):
        ranks, items = objects.key(ranks), s.items(holder)
        order = sorted(range(len(items)), key=ranks.__getitem__, reverse=objects.key(reverse))
        objects.change(s, holder, tuple(items[k] for k in order))
        return
    rows, ranked = _rows(s, holder), _rows(s, keys)
    parts = layouts.columns(ranked) if ranked.kind == "tuples" else [ranked]
    columns = tuple(lists.used(s, part) for part in parts)
    if not s.native or any(len(x.type.shape) > 1 or x.type.dtype.kind == "c" for x in columns):
        raise NotStaticError("a list is sorted by something other than real numbers")
    objects.change(s, holder, lists.copied(s, rows, s.call(_order, columns, objects.key(reverse))))


@handles(sorted)
def _sorted(s: Specialiser, iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    _sort(s, found := iteration.collected(s, iterable), key=key, reverse=reverse)
    return found


# Heaps. The items end up where `heapq` puts them.


def _rise(heap: Any, top: int, hole: int, item: Any) -> None:
    while hole > top and item < heap[(hole - 1) >> 1]:
        heap[hole] = heap[(hole - 1) >> 1]
        hole = (hole - 1) >> 1
    heap[hole] = item


def _settle(heap: Any, top: int, item: Any) -> None:
    """Move the hole at `top` down to a leaf, and let the item rise from there."""
    hole = top
    while (child := 2 * hole + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[hole], hole = heap[child], child
    _rise(heap, top, hole, item)


def _heap_push(heap: Any, item: Any) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, item)


def _heap_replace(heap: Any, item: Any) -> Any:
    least = heap[0]
    _settle(heap, 0, item)
    return least


def _heap_pop(heap: Any) -> Any:
    last = heap.pop()
    return _heap_replace(heap, last) if heap else last


def _heap_push_pop(heap: Any, item: Any) -> Any:
    return _heap_replace(heap, item) if len(heap) > 0 and heap[0] < item else item


def _heapify(heap: Any) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _settle(heap, top, heap[top])


def _on_heap(fn: Any, rule: Any) -> None:
    @handles(fn)
    def call(s: Specialiser, heap: Any, /, *items: Any) -> Any:
        objects.expect(s, heap, *(sketches := [layouts.sketch(s, item) for item in items]))
        if objects.kind(heap) is not list or not s.native:
            raise NotStaticError("a heap is specialised only as a list, for native code")
        objects.change(s, heap, lists.in_memory(s, objects.contents(s, heap), *sketches))
        return s.call(rule, heap, *items)


_on_heap(heapq.heappush, _heap_push)
_on_heap(heapq.heappop, _heap_pop)
_on_heap(heapq.heapreplace, _heap_replace)
_on_heap(heapq.heappushpop, _heap_push_pop)
_on_heap(heapq.heapify, _heapify)
