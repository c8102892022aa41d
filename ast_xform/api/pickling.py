"""Sending a transformed function to another process, which makes it again from its recipe."""

from __future__ import annotations

import io
import linecache
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

from ast_xform.core.transforms import Transform
from ast_xform.frontend.references import found_by_name
from ast_xform.frontend.source import receive

Recipe = tuple[tuple[Any, ...], dict[str, Any]]  # the arguments of a transform's class
Sources = dict[str, list[str]]


def reduced(transform: Any, protocol: int) -> Any:
    """What `__reduce_ex__` returns.

    The caller's pickler gets the recipe if plain pickle can take it, so that it treats
    `__main__` in its own way. Otherwise the recipe travels as cloudpickle's bytes.
    """
    if _is_importable(transform):
        return transform.__qualname__
    packer = _Packer(protocol)
    if found_by_name(transform) and protocol >= 4:  # older ones cannot spell a dotted name
        recipe = transform._recipe_by_name
    else:
        recipe = transform._recipe if _pickles_plainly(transform._recipe) else None
    try:
        packer.dump(transform._recipe)
    except (pickle.PicklingError, TypeError):
        if recipe is None:
            raise
    return _reduction(transform, packer.file.getvalue() if recipe is None else recipe, packer.found)


def restore(transform: Any, recipe: Recipe | bytes | Callable[[], Recipe], found: Sources) -> None:
    for file, lines in found.items():
        receive(file, lines)
    if isinstance(recipe, bytes):
        recipe = pickle.loads(recipe)
    args, kwargs = transform._recipe = recipe() if callable(recipe) else recipe
    transform.__init__(*args, **kwargs)


def _reduction(transform: Transform, recipe: Any, sources: Sources) -> tuple[Any, ...]:
    """The recipe is the state, since a recursive function refers to its own transform."""
    return object.__new__, (type(transform),), (recipe, sources)


def _is_importable(value: Any) -> bool:
    main = sys.modules.get("__main__")
    return found_by_name(value) and sys.modules[value.__module__] is not main


class _Packer(cloudpickle.Pickler):
    """Also gathers the source of the functions that it sends by value."""

    def __init__(self, protocol: int) -> None:
        self.file = io.BytesIO()
        self.found: Sources = {}
        super().__init__(self.file, protocol)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Transform) and not _is_importable(value):
            return _reduction(value, vars(value)["_recipe"], {})
        if isinstance(value, types.CodeType) and (lines := linecache.getlines(value.co_filename)):
            self.found[value.co_filename] = lines
        return super().reducer_override(value)


class _Trial(pickle.Pickler):
    def persistent_id(self, value: Any) -> int | None:
        return 0 if isinstance(value, Transform) else None


def _pickles_plainly(value: Any) -> bool:
    try:
        _Trial(io.BytesIO(), 5, buffer_callback=lambda buffer: None).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True
