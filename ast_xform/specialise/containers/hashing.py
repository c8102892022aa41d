"""Dicts and sets whose keys are integers, or tuples of them, that are known only at run time.

The entries are in lists, in the order of their insertion, and an open-addressed array of slots
finds them. Nothing can be deleted.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.form import Var, typed
from ast_xform.core.types import NotStaticError, is_number, numeric
from ast_xform.specialise import objects
from ast_xform.specialise.containers import layouts, lists
from ast_xform.specialise.values import Compound, Frozen, Ref, is_constant

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

_FIRST_SLOTS, _FREE = 16, -1
_SCRAMBLER = -0x61C8864680B583EB  # 2**64 over the golden ratio, as an int64


@dataclass(frozen=True, eq=False)
class Table(Compound):
    """Each field is a list. The one item of `slots` is the array, which is replaced as it fills."""

    keys: Ref
    values: Ref
    slots: Ref


def _is_keyed(holder: Any) -> bool:
    return isinstance(holder, (Ref, Frozen)) and holder.kind in (dict, set)


def table_of(s: Specialiser, holder: Any) -> Table | None:
    found = objects.contents(s, holder) if _is_keyed(holder) else None
    return found if isinstance(found, Table) else None


def empty_table(s: Specialiser) -> Table:
    if not s.native:
        raise NotStaticError("a key in a container is not a constant")
    slots = s.call(np.full, _FIRST_SLOTS, _FREE)
    return Table(s.new(list, ()), s.new(list, ()), s.new(list, (slots,)))


def make_hashed(s: Specialiser, holder: Any) -> Table:
    """Move a dict's entries into a table."""
    entries, table = objects.entries(s, holder), empty_table(s)
    for key, value in entries.items():
        store(s, table, key, value)
    objects.change(s, holder, table)
    return table


def for_key(s: Specialiser, holder: Any, key: Any) -> Table | None:
    """The table of a dict or a set, if it has one or this key calls for one."""
    if not _is_keyed(holder):
        return None
    if (table := table_of(s, holder)) or is_constant(key):
        return table
    objects.expect(s, holder)
    return make_hashed(s, holder)


def _parts(key: Any) -> tuple[Any, ...]:
    parts = key if type(key) is tuple else (key,)
    if not all(layouts.is_scalar(x) and numeric(typed(x)).dtype.kind in "iu" for x in parts):
        raise NotStaticError(
            "a key that is not a constant is neither an integer nor a tuple of them"
        )
    return parts


def _slot(keys: Any, slots: Any, key: Any) -> int:
    """The slot that has the key, or else the free one where it would go."""
    code = np.int64(0)
    for part in key if isinstance(key, tuple) else (key,):
        code = (code ^ np.int64(part)) * _SCRAMBLER
        code ^= code >> 32
    last = len(slots) - 1
    slot = int(code & last)
    while slots[slot] != _FREE and keys[slots[slot]] != key:
        slot = (slot + 1) & last
    return slot


def _position(keys: Any, slots: Any, key: Any) -> Any:
    return slots[0][_slot(keys, slots[0], key)]


def _store(keys: Any, values: Any, slots: Any, key: Any, value: Any) -> None:
    if (position := _position(keys, slots, key)) != _FREE:
        if values is not None:
            values[position] = value
        return
    keys.append(key)
    if values is not None:
        values.append(value)
    first = len(keys) - 1
    if 2 * len(keys) > len(slots[0]):
        slots[0], first = np.full(4 * len(slots[0]), _FREE), 0
    for k in range(first, len(keys)):
        slots[0][_slot(keys, slots[0], keys[k])] = k


def store(s: Specialiser, table: Table, key: Any, *value: Any) -> None:
    """Set an entry of a dict. A set has no values."""
    _parts(key)
    if not all(is_number(x) or isinstance(x, (Var, tuple)) for x in value):
        raise NotStaticError("a dict whose keys are not constants holds objects")
    for holder, item in zip((table.keys, table.values), (key, *value), strict=False):
        objects.expect(s, holder, item)
        s.state[holder] = lists.in_memory(s, objects.contents(s, holder), item)
    s.call(_store, table.keys, table.values if value else None, table.slots, key, *value or [None])


def _is_empty(s: Specialiser, table: Table) -> bool:
    return s.state[table.keys] == ()


def _has(keys: Any, slots: Any, key: Any) -> bool:
    return bool(_position(keys, slots, key) != _FREE)


def has(s: Specialiser, table: Table, key: Any) -> Any:
    _parts(key)
    return not _is_empty(s, table) and s.call(_has, table.keys, table.slots, key)


def _get(keys: Any, values: Any, slots: Any, key: Any, *default: Any) -> Any:
    if (position := _position(keys, slots, key)) != _FREE:
        return values[position]
    if not default:
        raise KeyError
    return default[0]


def get(s: Specialiser, table: Table, key: Any, *default: Any) -> Any:
    _parts(key)
    if not _is_empty(s, table):
        return s.call(_get, table.keys, table.values, table.slots, key, *default)
    return default[0] if default else s.fail(KeyError)
