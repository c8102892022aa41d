"""Object code, and the symbols that it needs, as data that can be pickled and linked."""

from __future__ import annotations

import ctypes
import functools
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from llvmlite import binding

from ast_xform.caching import folder
from ast_xform.caching.digests import digest
from ast_xform.frontend.exclusion import compiling
from ast_xform.frontend.interrupts import safely_interruptible
from ast_xform.frontend.progress import progress
from ast_xform.native.loader import processor

_addresses: dict[str, int] = {}  # of the symbols that are linked
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@functools.cache
def _engine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return binding.create_mcjit_compiler(binding.parse_assembly(""), target.create_target_machine())


@dataclass(frozen=True)
class Unit:
    """Object code that defines one symbol, which is named after its contents."""

    symbol: str
    code: bytes = field(repr=False)
    needs: tuple[Need, ...] = ()

    def link(self) -> int:
        for need in self.needs:
            address(need)
        _engine().add_object_file(binding.ObjectFileRef.from_data(self.code))
        _engine().finalize_object()
        return int(_engine().get_global_value_address(self.symbol))


@dataclass(frozen=True)
class External:
    """Something in this process, whose address `find` gives."""

    symbol: str
    find: Callable[[], int]

    def link(self) -> int:
        binding.add_symbol(self.symbol, found := self.find())
        return found


@dataclass(frozen=True)
class Cell:
    """A word, not zero, that `find` works out when machine code first asks for it.

    The next word holds the Python function that fills it in.
    """

    symbol: str
    find: Callable[[], int]

    def link(self) -> int:
        words = (ctypes.c_int64 * 2)()

        def fill() -> None:
            with compiling, safely_interruptible():
                words[0] = words[0] or self.find()

        words[1] = id(fill)
        _fillers.append(fill)
        binding.add_symbol(self.symbol, ctypes.addressof(words))
        return ctypes.addressof(words)


Need: TypeAlias = Unit | External | Cell
_fillers: list[Callable[[], None]] = []  # they and their words last as long as the machine code


def address(need: Need) -> int:
    with compiling:
        if need.symbol not in _addresses:
            _addresses[need.symbol] = need.link()
        return _addresses[need.symbol]


def empty_cell(symbol: str) -> None:
    if symbol in _addresses:
        ctypes.c_int64.from_address(_addresses[symbol]).value = 0


def cached(key: str, make: Callable[[], Unit]) -> Unit:
    """The unit that the disk cache has under a key, or else the one that is made and kept."""
    key = digest("unit", key, processor.identity())
    if (contents := folder.read(key)) is not None:
        return pickle.loads(contents)
    unit = make()
    folder.write(key, pickle.dumps(unit))
    return unit


@dataclass(frozen=True)
class Later:
    """A unit that is compiled when it is first wanted, unless the disk cache has it.

    `recipe` is a pickled function that makes it. Unpickling that imports the compiler.
    """

    key: str
    recipe: bytes = field(repr=False)

    def __call__(self) -> int:
        """Its address."""
        with progress("for threads"):
            return address(cached(self.key, lambda: pickle.loads(self.recipe)()))


def builtin(method: Unit, bound: Any) -> Callable[..., Any]:
    """The Python function whose `PyMethodDef` is the unit's symbol. Its code is given `bound`."""
    return _new_function(address(method), Binding(method, bound), None)


class Binding(tuple[Unit, Any]):
    """The `__self__` of such a function, from which it can be made again."""

    def __new__(cls, method: Unit, bound: Any) -> Binding:
        return super().__new__(cls, (method, bound))

    def remade(self) -> tuple[Any, ...]:
        return builtin, tuple(self)
