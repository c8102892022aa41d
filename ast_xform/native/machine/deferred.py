"""Code that is compiled when a kernel first reaches it, so that small calls never pay for it."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types

from ast_xform.caching.digests import digest
from ast_xform.native.loader.linking import Cell, Later, Unit

from .arrays import OBJECT, python_api
from .control import address_of, compile_subroutine, require_memory, subroutine, when
from .datatypes import Type, llvm_type
from .memory import as_pointer, null
from .values import Operand, Value, builder, value


def later(make: Callable[..., Unit], subject: Any, identity: str, *parameters: Type) -> Later:
    """`make(subject, *parameters)`, when it is wanted. `identity` tells the subject from others."""
    key = digest(make.__name__, identity, list(map(str, parameters)))
    return Later(key, pickle.dumps(functools.partial(make, subject, *parameters)))


def read(cell: Cell) -> Value:
    """A cell's word. If Python raises, the function leaves with that exception set."""
    word = _read(as_pointer(address_of(cell), types.int64))
    require_memory(word != 0)
    return word


def compiled_address(code: Later) -> Value:
    return read(Cell(f"ast_xform.cell.{code.key}", code))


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
    """A subroutine that is compiled on its first call. The pool's workers must not make that.

    It must be a global of its module, which is how another process finds it.
    """

    @functools.wraps(body)
    def invoke(*operands: Operand) -> Value:
        name, parameters = f"{body.__module__}.{body.__name__}", [value(x).type for x in operands]
        code = later(_compile_wrapped, invoke, name, *parameters)
        return call_address(compiled_address(code), *operands)

    return invoke


def _compile_wrapped(invoke: Any, *parameters: Type) -> Unit:
    return compile_subroutine(invoke.__wrapped__, *parameters)
