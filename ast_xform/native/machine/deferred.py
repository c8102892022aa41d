"""Code that is compiled when a kernel first reaches it, so that small calls never pay for it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

from llvmlite import ir
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock

from .arrays import OBJECT, python_api
from .control import compile_subroutine, require_memory, subroutine, when
from .datatypes import Type, llvm_type
from .library import address_of
from .memory import as_pointer, null
from .values import Operand, Value, builder, value


class Cell:
    """A word, not zero, that Python works out when native code first asks for it.

    Machine code holds its address, so its owner must keep it for good.
    """

    def __init__(self, find: Callable[[], int]) -> None:
        self.words = words = (ctypes.c_int64 * 2)()

        @global_compiler_lock
        def fill() -> None:
            words[0] = words[0] or find()

        self._fill, words[1] = fill, id(fill)

    def clear(self) -> None:
        self.words[0] = 0

    def read(self) -> Value:
        """The word. If Python raises, the function leaves with that exception set."""
        word = _read(as_pointer(ctypes.addressof(self.words), types.int64))
        require_memory(word != 0)
        return word


@subroutine
def _read(words: Value) -> Operand:
    with when(words[0] == 0, likely=False):
        state = python_api("PyGILState_Ensure", types.int32)
        fill = as_pointer(words[1], types.uint8)
        result = python_api("PyObject_CallObject", OBJECT, fill, null(types.uint8))
        python_api("Py_DecRef", types.none, result)
        python_api("PyGILState_Release", types.none, state)
    return words[0]


def call_address(address: Value, *operands: Operand) -> Value:
    """Call the function at that address, which returns an int64."""
    arguments = [value(x).ir for x in operands]
    prototype = ir.FunctionType(llvm_type(types.int64), [x.type for x in arguments])
    function = builder().inttoptr(address.ir, prototype.as_pointer())
    return Value(builder().call(function, arguments), types.int64)


def deferred(body: Callable[..., Operand]) -> Callable[..., Value]:
    """A subroutine that is compiled on its first call. The pool's workers must not make that."""

    @functools.cache
    def cell(*parameters: Type) -> Cell:
        return Cell(lambda: address_of(compile_subroutine(body, *parameters)))

    @functools.wraps(body)
    def invoke(*operands: Operand) -> Value:
        return call_address(cell(*(value(x).type for x in operands)).read(), *operands)

    return invoke
