"""A stand-in for CuPy that is as strict as it about mixing memory, and runs kernels on the host."""

import ctypes
import re
import sys
import types

import numpy as np
from llvmlite import binding

from ast_xform.native.machine import ptx

transfers = []  # the size of each array that has left the device


def _host(value, takes_host_arrays=False):
    if type(value) in (list, tuple):
        return type(value)(_host(item, takes_host_arrays) for item in value)
    if isinstance(value, np.ndarray) and not takes_host_arrays:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value._array if isinstance(value, ndarray) else value


def _device(value):
    if isinstance(value, tuple):
        return tuple(map(_device, value))
    return ndarray(np.asarray(value)) if isinstance(value, (np.ndarray, np.generic)) else value


def _twin(fn, takes_host_arrays=False):
    def twin(*args, **kwargs):
        if fn in (np.broadcast_to, np.reshape, np.where, np.copy, np.zeros_like):
            assert isinstance(args[0], ndarray)
        return _device(fn(*_host(args, takes_host_arrays), **kwargs))

    twin.__name__ = twin.__qualname__ = fn.__name__
    if isinstance(fn, np.ufunc):
        twin.at = _twin(fn.at)
    return twin


class ndarray:
    __hash__ = None

    def __init__(self, array):
        self._array = array
        self.data = types.SimpleNamespace(ptr=array.ctypes.data)
        self.flags = types.SimpleNamespace(c_contiguous=array.flags.c_contiguous)
        for name in ("shape", "strides", "ndim", "size", "dtype"):
            setattr(self, name, getattr(array, name))

    def get(self):
        transfers.append(self.size)
        return self._array.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_function__(self, fn, kinds, args, kwargs):
        return _twin(fn)(*args, **kwargs)

    def __array_ufunc__(self, fn, method, *args, **kwargs):
        return _twin(getattr(fn, method))(*args, **kwargs)

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        return _device(self._array[_host(index if ... in map(_plain, index) else (*index, ...))])

    def __bool__(self):
        return bool(self.get())

    def __len__(self):
        return len(self._array)

    T = property(lambda self: ndarray(self._array.T))


def _plain(item):
    return item if item is ... else None


_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor".split()
for _name in (
    *(f"__{side}{name}__" for name in _BINARY for side in ("", "r", "i")),
    *(f"__{name}__" for name in "lt le gt ge eq ne neg pos abs invert setitem".split()),
    *"astype copy sum max min reshape".split(),
):
    setattr(ndarray, _name, _twin(getattr(np.ndarray, _name)))


def _module(name, model):
    module = types.ModuleType(name)
    for key, member in vars(model).items():
        is_function = callable(member) and not isinstance(member, type) and key[0] != "_"
        if is_function and hasattr(member, "__name__"):
            setattr(module, key, _twin(member, key in ("array", "asarray")))
    return module


def install(monkeypatch):
    cupy = _module("cupy", np)
    cupy.ndarray, cupy.linalg = ndarray, _module("cupy.linalg", np.linalg)
    cupy.get_array_module = lambda x: cupy if isinstance(x, ndarray) else np
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupy.linalg", cupy.linalg)
    monkeypatch.setattr("ast_xform.native.gpu.launches._loaded", on_the_host)
    transfers.clear()
    modules.clear()
    return cupy


modules = []  # each that has been loaded


def on_the_host(text):
    """The same LLVM module, with a loop in place of the grid."""
    modules.append(text)
    registers = "".join(
        f"@{name} = global i32 0\n"
        f"define i32 @read.{name}() {{\n%x = load i32, ptr @{name}\nret i32 %x\n}}\n"
        for name in ("ctaid", "ntid", "tid")
    )
    text = re.sub(r"declare .*llvm\.nvvm.*", "", text).replace("ptx_kernel", "")
    text = re.sub(r"llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x", r"read.\1", text)
    target = binding.Target.from_default_triple().create_target_machine(opt=0, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(text + registers), target)
    engine.finalize_object()
    ctaid, ntid, tid = (
        ctypes.c_int32.from_address(engine.get_global_value_address(name))
        for name in ("ctaid", "ntid", "tid")
    )

    def launch(grid, block, args):
        kinds = [np.ctypeslib.as_ctypes_type(arg.dtype) for arg in args]
        kernel = ctypes.CFUNCTYPE(None, *kinds)(engine.get_function_address(ptx.KERNEL))
        ntid.value = block[0]
        for ctaid.value, tid.value in np.ndindex(*grid, *block):
            kernel(*[arg.item() for arg in args])

    return launch
