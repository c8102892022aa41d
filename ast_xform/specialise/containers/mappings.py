"""The methods of dicts and sets. Only a dict whose keys are constants can lose an entry."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ast_xform.core.types import FaultyCallError, NotStaticError
from ast_xform.specialise import iteration, objects, subscripts
from ast_xform.specialise.builtins import compiled_as, handles
from ast_xform.specialise.containers import hashing
from ast_xform.specialise.iterables import Adapter
from ast_xform.specialise.looping import attempt
from ast_xform.specialise.values import Method, is_looked_up

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser


def _store_each(holder: Any, pairs: Any) -> None:
    for key, value in pairs:
        holder[key] = value


@handles(dict.update)
def _update(s: Specialiser, holder: Any, source: Any = (), /, **entries: Any) -> None:
    """The keys stay constants if they can."""
    if objects.is_instance(source):
        raise NotStaticError("a dict takes its entries from an object")
    pairs = s.call(dict.items, source) if objects.kind(source) is dict else source

    def written_out() -> None:
        for key, value in [iteration.unpack(s, pair, 2) for pair in s.items(pairs)]:
            subscripts.set_item(s, holder, objects.key(key), value)

    if attempt(s, written_out):
        s.call(_store_each, holder, pairs)
    for key, value in entries.items():
        subscripts.set_item(s, holder, key, value)


@handles(dict, dict.copy)
def _dict(s: Specialiser, source: Any = (), /, **entries: Any) -> Any:
    if objects.kind(source) is dict and not hashing.table_of(s, source):
        return s.new(dict, objects.entries(s, source) | entries)
    _update(s, made := s.new(dict, {}), source, **entries)
    return made


def _set_default(holder: Any, key: Any, default: Any = None, /) -> Any:
    if key not in holder:
        holder[key] = default
    return holder[key]


compiled_as(_set_default, dict.setdefault)


@handles(dict.pop)
def _pop(s: Specialiser, holder: Any, key: Any, /, *default: Any) -> Any:
    entries = objects.entries(s, holder)
    if len(default) > 1 or not (objects.key(key) in entries or default):
        raise FaultyCallError("a dict has no such entry to pop")
    if key not in entries:
        return default[0]
    value = entries.pop(key)
    objects.change(s, holder, entries)
    return objects.usable(value)


def _dict_view(method: Any, pick: Any) -> None:
    """A view reads each entry when it reaches it, so it sees what has been stored since."""

    @handles(method)
    def view(s: Specialiser, holder: Any, /) -> Any:
        if not hashing.table_of(s, holder):
            objects.entries(s, holder)
        return s.new(map, Adapter(dict, (holder,), Method(pick, (holder,))))


def _key(holder: Any, key: Any) -> Any:
    return key


def _value(holder: Any, key: Any) -> Any:
    return holder[key]


def _entry(holder: Any, key: Any) -> Any:
    return key, holder[key]


_dict_view(dict.keys, _key)
_dict_view(dict.values, _value)
_dict_view(dict.items, _entry)


@handles(dict.get)
def _get(s: Specialiser, holder: Any, key: Any, default: Any = None, /) -> Any:
    if is_looked_up(holder, key):
        return objects.usable(holder.entry(key) if holder.has(key) else default)
    if table := hashing.for_key(s, holder, key):
        return hashing.get(s, table, key, default)
    return objects.usable(objects.entries(s, holder).get(objects.key(key), default))


@handles(set)
def _set(s: Specialiser, iterable: Any = (), /) -> Any:
    found = s.new(set, hashing.empty_table(s))
    iteration.for_each(s, iterable, lambda item: bool(_add(s, found, item)))
    return found


@handles(set.add)
def _add(s: Specialiser, holder: Any, item: Any, /) -> None:
    if not (table := hashing.table_of(s, holder)):
        raise NotStaticError("a set that the function did not make is changed")
    hashing.store(s, table, item)
