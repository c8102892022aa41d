"""Prove that code which is not converted has no effect that tracing it once would lose.

The proof reads bytecode, and follows every value that the code can reach by the names that it uses.
"""

from __future__ import annotations

import collections
import dis
import functools
import inspect
import itertools
import re
import types
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from ast_xform.staging.library import has_effect, name_of_function
from ast_xform.staging.objects import is_users, is_users_object
from ast_xform.staging.session import refuse, running
from ast_xform.staging.values import NUMBERS, Staged, is_traced

_INERT = (*NUMBERS, str, bytes, range, slice, np.generic, np.dtype, types.NoneType, type(...))
_COLLECTIONS = (tuple, frozenset, list, set, dict, collections.deque)
_WRITING_NAMES = frozenset(
    """
    append appendleft extend extendleft insert pop popleft popitem remove discard clear add update
    setdefault sort reverse rotate move_to_end subtract difference_update intersection_update
    symmetric_difference_update fill put partition resize setfield setflags byteswap at out
    __setitem__ __delitem__ __setattr__ __delattr__ __iadd__ __isub__ __imul__ __itruediv__
    """.split()  # noqa: SIM905
)
_UNSAFE_NAMES = frozenset({"tofile", "dump", "rvs", "__globals__"})
_UNSAFE_BUILTINS = frozenset(
    "print open input exec eval breakpoint setattr delattr getattr globals __import__".split()  # noqa: SIM905
)
_PURE_PACKAGES = frozenset(
    """
    builtins numpy scipy math cmath itertools functools _functools collections copy typing
    dataclasses reprlib enum numbers fractions statistics abc
    """.split()  # noqa: SIM905
)
_STORES = ("STORE_ATTR", "DELETE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")
_UNWRITABLE = re.compile("read-only|writeable|output array is not acceptable")
_CACHED: Any = type(functools.cache(id))
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
# The special methods that a library may call on an object that it only reads.
_READERS = [
    f"__{name}__"
    for name in """
    add radd sub rsub mul rmul truediv rtruediv floordiv mod pow matmul rmatmul and or xor neg pos
    abs invert lt le gt ge eq ne hash bool int float complex index round len iter next reversed
    contains getitem missing getattr getattribute get str repr format array copy deepcopy
    """.split()  # noqa: SIM905
]


class _Proof:
    def __init__(self) -> None:
        self.names = set(_READERS)  # the attributes that the code may read
        self.seen: dict[int, Any] = {}
        self.holders: list[Any] = []  # the modules, classes and objects that it reaches
        self.arrays: list[Any] = []  # the writable ones that it reaches
        self.writes = self.reaches_mutable = False

    def holds(self, *values: Any) -> bool:
        pending = list(values)
        while pending:
            for value in pending:
                if not self._admits(value):
                    return False
            pending = [
                member
                for holder in self.holders
                for member in _members(holder, self.names)
                if id(member) not in self.seen
            ]
        return not (self.writes and self.reaches_mutable)

    def _admits(self, value: Any) -> bool:
        if id(value) in self.seen:
            return True
        self.seen[id(value)] = value
        if type(value) is Staged or isinstance(value, _INERT) or is_traced(value):
            return True  # a write to a staged array is followed, whatever code makes it
        if isinstance(value, np.ndarray):
            self.arrays += [value] * value.flags.writeable
            self.reaches_mutable |= value.flags.writeable
            return value.dtype != object
        if is_users(value):
            return self._admits_function(value)
        if (parts := _wrapped(value)) is not None:
            return all(map(self._admits, parts))
        if isinstance(value, _COLLECTIONS) or is_users_object(value):
            return self._admits_object(value)
        if isinstance(value, types.ModuleType):
            self.holders.append(value)
            return True
        return self._admits_library(value)

    def _admits_object(self, value: Any) -> bool:
        if not isinstance(value, (tuple, frozenset)):
            self.reaches_mutable |= running.session.predates_region(value)
        if is_users_object(value):
            self.holders.append(value)
            self.names.update(("__call__", "__enter__", "__exit__"))
        items = value.values() if isinstance(value, dict) else value
        return not isinstance(value, _COLLECTIONS) or all(map(self._admits, items))

    def _admits_library(self, value: Any) -> bool:
        from ast_xform.staging.calls import is_library

        if type(value) is np.ufunc or inspect.isdatadescriptor(value):
            return True
        if isinstance(value, Iterator):
            return not running.session.predates_region(value)
        module = str(getattr(value, "__module__", None) or type(value).__module__)
        if type(value) is types.FunctionType:  # a wrapper takes the name of what it wraps
            module = str(value.__globals__.get("__name__"))
        if isinstance(value, type) and not is_library(module):
            self.holders.append(value)
            return True
        owner = getattr(value, "__self__", None)
        if not isinstance(owner, types.ModuleType | None):  # a compiled method
            self.writes |= name_of_function(value) in _WRITING_NAMES
            return self._admits(owner)
        if module == "builtins" and name_of_function(value) in _UNSAFE_BUILTINS:
            return False
        package = module.partition(".")[0]
        if package in running.session.backend.modules:
            return True
        is_random = module.startswith("numpy.random")
        return package in _PURE_PACKAGES and not is_random and not has_effect(value)

    def _admits_function(self, fn: Any) -> bool:
        reached = [fn.__defaults__, *(fn.__kwdefaults__ or {}).values()]
        reached += [cell.cell_contents for cell in fn.__closure__ or () if cell != types.CellType()]
        self.holders.append(fn)
        for code in _codes(fn.__code__):
            new = code.co_varnames[:1] if code.co_name in _CONSTRUCTORS else ()
            for before, step in itertools.pairwise(dis.get_instructions(code)):
                if _rebinds_outside(step, fn) or step.opname == "IMPORT_NAME":
                    return False
                if step.opname == "LOAD_GLOBAL":
                    reached.append(
                        fn.__globals__.get(step.argval, fn.__builtins__.get(step.argval))
                    )
                elif step.opname in _STORES:
                    loaded = before.argval  # a pair, where one instruction loads two variables
                    target = loaded[-1] if type(loaded) is tuple and loaded else loaded
                    self.writes |= step.opname != "STORE_ATTR" or target not in new
                elif step.opname == "BINARY_OP":
                    self.writes |= step.argrepr.endswith("=")
            keywords = (k for names in code.co_consts if type(names) is tuple for k in names)
            self.writes |= "out" in keywords or not _WRITING_NAMES.isdisjoint(code.co_names)
            self.names.update(code.co_names)
        return self.names.isdisjoint(_UNSAFE_NAMES) and all(map(self._admits, reached))


def _rebinds_outside(step: dis.Instruction, fn: Any) -> bool:
    if step.opname in ("STORE_DEREF", "DELETE_DEREF"):
        return step.argval in fn.__code__.co_freevars
    return step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from _codes(constant)


def _wrapped(value: Any) -> list[Any] | None:
    """What a method, a property or a partial passes a call on to."""
    if type(value) is types.MethodType:
        return [value.__func__, value.__self__]
    if type(value) is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if type(value) is _CACHED:
        return [value.__wrapped__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    return [value.fget, value.fset] if isinstance(value, property) else None


def _members(holder: Any, names: set[str]) -> Iterator[Any]:
    is_class = isinstance(holder, type)
    bases = (holder if is_class else type(holder)).__mro__[:-1]
    wanted = {*names, *_CONSTRUCTORS} if is_class else names
    for owner in bases if is_class else (holder, *bases):
        members = getattr(owner, "__dict__", {})
        for name in wanted & members.keys():
            member = members[name]
            if type(member) is types.MemberDescriptorType and not is_class:
                yield getattr(holder, name, None)
            elif not inspect.ismethoddescriptor(member) or _wrapped(member) or owner is bases[0]:
                yield member
    if isinstance(holder, types.ModuleType) and "random" in names and hasattr(holder, "random"):
        yield holder.random  # NumPy loads it on first use


def _refuse_effect(fn: Any) -> NoReturn:
    refuse(
        f"{name_of_function(fn)} is not converted, and may have a side effect under a traced "
        "condition or loop",
        "It would happen once, while tracing. Let to_graph convert it, give it an "
        "@ax.definition, or call it outside.",
    )


def require_pure(fn: Any, *args: Any) -> None:
    """Refuse to call `fn` unconverted under traced control flow, unless that loses nothing.

    Bytecode does not show an output array that is given by position. So the arrays that the call
    can reach are read-only until the block has been traced.
    """
    proof = _Proof()
    if running.session.region is not None and not proof.holds(fn, *args):
        _refuse_effect(fn)
    running.session.frozen += proof.arrays
    for array in proof.arrays:
        array.flags.writeable = False


class KeptPure:
    """Surrounds such a call, so that its arrays are read-only for no longer than it lasts."""

    def __init__(self, fn: Any, *args: Any) -> None:
        self.fn, self.session, self.count = fn, running.session, len(running.session.frozen)
        require_pure(fn, *args)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        is_guarding = bool(self.session.frozen)
        self.session.thaw(self.count)
        if is_guarding and kind is ValueError and _UNWRITABLE.search(str(error)):
            _refuse_effect(self.fn)


def vouched(value: Any) -> Any:
    """A value whose special methods, or those of its items, are about to be called unconverted."""
    if running.session is None or running.session.region is None:
        return value
    for item in value if type(value) in (list, tuple) else [value]:
        if is_users_object(item):
            for method in filter(is_users, _members(item, set(_READERS))):
                require_pure(method, item)
    return value
