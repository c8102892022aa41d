"""The callable that every transform returns, and its cache of specialisations."""

from __future__ import annotations

import contextlib
import copy
import functools
import operator as op
import sys
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

from ast_xform.api.specialisations import Entry, Specialisation
from ast_xform.core.records import registry
from ast_xform.core.transforms import Request, Transform
from ast_xform.core.types import NotStaticError, OnDeviceError
from ast_xform.frontend.collector import collector_paused
from ast_xform.frontend.exclusion import compiling
from ast_xform.frontend.interrupts import safely_interruptible
from ast_xform.frontend.origins import SOURCE_MAP
from ast_xform.frontend.progress import progress
from ast_xform.frontend.recursion import deep_recursion
from ast_xform.frontend.tracebacks import show_user_lines
from ast_xform.frontend.warning import ERROR_STATE, USUAL_ERROR_STATE
from ast_xform.specialise.policy import MISS, Policy, TextIsWalked

if TYPE_CHECKING:
    from ast_xform.api.compiling import Compilation
    from ast_xform.caching.calls import StoredCall

_MOST_SPECIALISATIONS, _MOST_COMPILATIONS = 32, 128
_LONGEST_UNROLLED_TEXT, _MOST_UNROLLED_TEXTS = 16, 8
_LINE_EFFORT = 6  # variables that are made in the time that a line of a kernel takes to compile
_MOST_SEPARATE = 2  # objects for one function that compile it for themselves
_Named = tuple[str | None, Specialisation]  # with its name on disk, if it is there


@dataclass
class _Family:
    """The objects that apply the same transforms to the same code."""

    members: int = 0
    relay: Any = None


@functools.lru_cache(maxsize=256)
def _family(requests: Hashable, code: Hashable) -> _Family:
    return _Family()


@functools.lru_cache(maxsize=256)
def _copies(recipe: Hashable) -> list[Transformed]:
    return []


def _named_recipe(value: Any) -> Hashable:
    """Equal for the same transforms of one function that has a global name, or else None."""
    from ast_xform.frontend.references import found_by_name

    if not isinstance(value, Transformed):
        return value if isinstance(value, types.FunctionType) and found_by_name(value) else None
    inner = _named_recipe(value.fn)
    return inner and (type(value), value.request, value._may_fall_back, inner)


def _code_of(fn: Any, depth: int = 3) -> Any:
    """What tells a function from others: its code, and that of the functions that it wraps."""
    held = []
    if isinstance(fn, Transform):
        held = [fn.fn]
    elif isinstance(fn, functools.partial):
        held = [fn.func, *fn.args, *fn.keywords.values()]
    elif isinstance(fn, types.FunctionType):
        for cell in fn.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                held.append(cell.cell_contents)
    inner = [_code_of(item, depth - 1) for item in held if depth and callable(item)]
    return getattr(fn, "__code__", type(fn)), *inner


def _loaded(stored: StoredCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Named | None:
    for name, known in stored.candidates():
        if known.entry(args, kwargs, True) is not MISS:
            return name, known
    return None


class Transformed(Transform):
    """Keeps the function's name, docstring and signature, and binds as a method does."""

    _recipe: tuple[tuple[Any, ...], dict[str, Any]]  # the arguments that made it
    _is_copy = False  # whether it was unpickled, as it is for each task that a worker gets
    _may_fall_back = True  # whether it may run through a relay that compiles no more

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._recipe = args, kwargs
        return self

    def __init__(self, fn: Callable[..., Any], request: Request) -> None:
        functools.update_wrapper(self, fn, updated=())
        self.fn, self.request = fn, request
        self._known: tuple[Specialisation, ...] = ()  # the newest first
        self._entries: tuple[Entry, ...] = ()
        self._compilations = 0
        self._stored: set[str] = set()  # the names of those among them that are on disk
        self._relay: Transformed | None = None
        self._is_separate = False  # whether it has left a relay that compiles no more
        self._revision = registry.revision

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if self._revision == registry.revision:
                for entry in self._entries:
                    if (result := entry(args, kwargs)) is not MISS:
                        return result
            return self._missed(args, kwargs)
        except Exception as error:
            show_user_lines(error)
            raise

    def _missed(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_copy and (first := self._first_copy()) is not self:
            return first(*args, **kwargs)
        if not (self._known or self._relay):
            with compiling:
                if not (self._known or self._relay) and self._is_made_anew():
                    self._relay = self._family().relay
        if relay := self._relay:
            if relay._compilations >= _MOST_COMPILATIONS:  # a second call shows that it lasts
                self._relay, self._is_separate = None, True
            if self._relay or self._may_fall_back:
                return relay(self._relayed, *args, **kwargs)
        if self._compilations >= _MOST_COMPILATIONS:
            return self._general(NotStaticError("it keeps being compiled again"))(*args, **kwargs)
        known = self._specialised(args, kwargs)
        result = known.entry(args, kwargs)
        return known.function(*args, **kwargs) if result is MISS else result

    # `ax.grad(f)(x)` in a loop makes a new object each time. Those share one set of
    # specialisations, in which the function is guarded as an argument is.

    def once(self, /, *args: Any, **kwargs: Any) -> Any:
        """Make a call of an object that will not be used again."""
        return self._family().relay(self._relayed, *args, **kwargs)

    def _family(self) -> _Family:
        requests = []
        fn: Any = self
        while isinstance(fn, Transform):
            requests.append((fn.request, getattr(fn, "_may_fall_back", None)))
            fn = fn.fn
        family = _family(tuple(requests), _code_of(fn))
        family.relay = family.relay or self._new_relay()
        return family

    def _first_copy(self) -> Transformed:
        """Copies for a named function act as one, which finds the sender's code on disk.

        Those for a closure each have a function of their own, and so share a relay.
        """
        if (key := _named_recipe(self)) is None:
            return self
        if not (held := _copies(key)):
            self._is_copy, self._is_separate = False, True
            held.append(self)
        return held[0]

    def _is_made_anew(self) -> bool:
        if self.fn is op.call or self._is_separate:
            return False
        family = self._family()
        family.members += 1
        return family.members > _MOST_SEPARATE or self._is_copy

    def _new_relay(self) -> Transformed:
        return _Relay(op.call, Request("call"))

    @property
    def _relayed(self) -> Callable[..., Any]:
        return self

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        from ast_xform.api.pickling import reduced

        return reduced(self, op.index(protocol))

    def __setstate__(self, state: tuple[Any, Any]) -> None:
        from ast_xform.api.pickling import restore

        restore(self, *state)
        self._is_copy = True

    @functools.cached_property
    def _recipe_by_name(self) -> Callable[[], Any]:
        """Gives the recipe of a decorated function of `__main__`, whose name this object took.

        As with any function there, pickle sends its name and cloudpickle its contents.
        """
        recipe = self._recipe

        def give() -> Any:
            return recipe

        give.__module__ = self.__module__
        give.__qualname__ = f"{vars(self)['__qualname__']}._recipe_by_name"
        return give

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        args, kwargs = copy.deepcopy(self._recipe, memo)
        return self if args and args[0] is self.fn else type(self)(*args, **kwargs)

    def specialize(self, /, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        """The plain generated function for arguments like these. It does not check them."""
        return self.specialisation(args, kwargs).function

    def specialisation(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Specialisation:
        """What a call with these arguments would run; with none, what was compiled last."""
        if not (args or kwargs) and self._relay and not self._known:
            return self._relay.specialisation((), {})
        if not (args or kwargs) and self._known:
            return self._known[0]
        return self._fitting(args, kwargs) or self._specialised(args, kwargs)

    def _fitting(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Specialisation | None:
        fitting = (known for known in self._known if known.entry(args, kwargs, True) is not MISS)
        return next(fitting, None) if self._revision == registry.revision else None

    @property
    def has_been_called(self) -> bool:
        return bool(self._known or self._relay)

    def general_source(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """The code that runs when a call is not specialised."""
        from ast_xform.dispatch.rewriting.showing import rewritten_source

        return rewritten_source(self.fn)

    @property
    def effort(self) -> int:
        """What it took to compile its specialisations, here or in another process."""
        return sum(known.effort for known in self._known)

    def _policy(self) -> Policy:
        """Each time that the assumptions have failed, fewer are made."""
        count = self._compilations
        return Policy(
            exact_extents=4 if count < 12 else 1,
            constant_globals=count < 3,
        )

    def _specialised(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Specialisation:
        with compiling, safely_interruptible(), deep_recursion(), collector_paused():
            if known := self._fitting(args, kwargs):  # another thread was first
                return known
            revision, stored = registry.revision, self._on_disk(args, kwargs)
            loaded = _loaded(stored, args, kwargs)
            name, new = loaded or self._compiled(stored, args, kwargs)
            self._remember(new)
            self._revision = revision  # another thread may have registered a rule since
            self._compilations += not (loaded and name in self._stored)
            self._stored.update([name] if name else [])
            return new

    def _on_disk(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> StoredCall:
        from ast_xform.caching.calls import StoredCall

        settings: list[Any] = [policy := self._policy()]
        if policy.native:
            from ast_xform.native.loader import processor

            settings.append(processor.identity())
        constants = MISS, ERROR_STATE, USUAL_ERROR_STATE
        return StoredCall(self, args, kwargs, settings, constants, with_place=not policy.native)

    def _compiled(
        self, stored: StoredCall, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Named:
        with progress(str(getattr(self.fn, "__name__", "a function"))):
            new, compilation = self._compile(args, kwargs)
        if new.failure:  # it may be due to something that passes, such as a missing import
            return None, new
        text = f"{new.source}{new.entry.__globals__[SOURCE_MAP].text}"
        return stored.keep(new, text, compilation.reader, compilation.parameters), new

    def _remember(self, new: Specialisation) -> None:
        kept = self._known if self._revision == registry.revision else ()
        self._known = (new, *[old for old in kept if old is not new][: _MOST_SPECIALISATIONS - 1])
        self._entries = tuple(known.entry for known in self._known)
        self._revision = registry.revision

    def _compile(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Specialisation, Compilation]:
        """Strings that are taken apart are data. If that fails, short ones may be constants."""
        from ast_xform.core.form import next_serial

        policy, walked, start = self._policy(), dict[str, int](), next_serial()
        while True:
            try:
                found = self._compile_under(replace(policy, texts=(*walked,)), args, kwargs)
                break
            except TextIsWalked as text:
                walked[text.label] = text.length
        is_short = 0 < max(walked.values(), default=0) <= _LONGEST_UNROLLED_TEXT
        if found[0].failure and is_short and self._compilations < _MOST_UNROLLED_TEXTS:
            found = self._compile_under(policy, args, kwargs)
        effort = next_serial() - start + _LINE_EFFORT * (found[0].source or "").count("\n")
        return replace(found[0], effort=effort), found[1]

    def _compile_under(
        self, policy: Policy, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Specialisation, Compilation]:
        from ast_xform.api.compiling import Compilation

        compilation = Compilation(self, args, kwargs, policy)
        try:
            chosen = self._leanest(compilation)
            return replace(self._finish(chosen), policy=chosen.reader.policy), chosen
        except OnDeviceError:
            from ast_xform.api.devices import compiled_for_device

            return compiled_for_device(self, args, kwargs, self._general)
        except NotStaticError as error:
            failure = error
        except RecursionError:
            too_deep = NotStaticError("the code is nested too deeply")
            return compilation.unspecialised(self._general(too_deep), too_deep), compilation
        # An integer argument may be an axis, or a position in a tuple.
        stricter = [replace(policy, constant_integers=True)] * compilation.reader.has_integers
        # A size may settle the depth of a recursion, or the shapes in a list. It takes long to
        # compile those written out, which only a derivative repays: plain code is split instead.
        if policy.native and isinstance(self.fn, Transform) and self.fn.request.kind == "grad":
            stricter.append(replace(policy, constant_integers=True, exact_extents=sys.maxsize))
        for other in stricter if self._compilations < _MOST_SPECIALISATIONS // 2 else ():
            with contextlib.suppress(NotStaticError, RecursionError):
                exact = Compilation(self, args, kwargs, other)
                return replace(self._finish(exact), policy=exact.reader.policy), exact
        return compilation.unspecialised(self._general(failure), failure), compilation

    def _leanest(self, compilation: Compilation) -> Compilation:
        return compilation

    def _finish(self, compilation: Compilation) -> Specialisation:
        return compilation.as_python()

    def _general(self, failure: NotStaticError) -> Callable[..., Any]:
        """What runs when a call cannot be specialised."""
        return self.dispatched


class _Relay(Transformed):
    """Calls its first argument, which is a derivative."""

    def dispatched(self, derivative: Transform, /, *args: Any, **kwargs: Any) -> Any:
        return derivative.dispatched(*args, **kwargs)
