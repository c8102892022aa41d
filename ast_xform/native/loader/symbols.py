"""Finding NumPy's C functions and BLAS in this process."""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Callable

from ast_xform.native.loader.linking import External

_NUMPY_API = {"PyArray_Type": 2, "PyArray_New": 93}
_NUMPY_CORE = "numpy._core._multiarray_umath"


def c_function(name: str, *parameters: type) -> Callable[..., int]:
    """A function of Python's C interface that returns a word."""
    return ctypes.PYFUNCTYPE(ctypes.c_ssize_t, *parameters)((name, ctypes.pythonapi))


def _pointer_in(capsule: object) -> int:
    name = c_function("PyCapsule_GetName", ctypes.py_object)(capsule)
    return c_function("PyCapsule_GetPointer", ctypes.py_object, ctypes.c_void_p)(capsule, name)


def _in_numpy_api(name: str) -> int:
    table = _pointer_in(importlib.import_module(_NUMPY_CORE)._ARRAY_API)
    return ctypes.cast(table, ctypes.POINTER(ctypes.c_ssize_t))[_NUMPY_API[name]]


def numpy_api(name: str) -> External:
    return External(f"ast_xform.{name}", functools.partial(_in_numpy_api, name))


def _in_numpy_blas(routine: str) -> int:
    library = ctypes.CDLL(importlib.import_module(_NUMPY_CORE).__file__)
    function = getattr(library, f"scipy_{routine}_64_", None)
    return (function and ctypes.cast(function, ctypes.c_void_p).value) or 0


def _in_scipy_blas(routine: str) -> int:
    return _pointer_in(importlib.import_module("scipy.linalg.cython_blas").__pyx_capi__[routine])


@functools.cache
def blas(routine: str) -> tuple[External, int]:
    """A routine, and the bits of its integers.

    The OpenBLAS in NumPy's wheels comes first: it is loaded already, and a second BLAS would bring
    a second thread pool to compete with it.
    """
    find, bits = (_in_numpy_blas, 64) if _in_numpy_blas(routine) else (_in_scipy_blas, 32)
    return External(f"ast_xform.{routine}.{bits}", functools.partial(find, routine)), bits
