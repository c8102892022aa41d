"""Reading and writing attributes, and making instances."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator as op
import types
from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_xform.core.form import Var
from ast_xform.core.records import lookup
from ast_xform.core.transforms import Transform
from ast_xform.core.types import FaultyCallError, NotStaticError, Opaque, is_number, sample
from ast_xform.frontend.quoting import constant
from ast_xform.frontend.signatures import signature_of
from ast_xform.runtime.pairs import paired
from ast_xform.specialise.containers import labelled
from ast_xform.specialise.objects import (
    change,
    contents,
    is_deque,
    is_instance,
    kind,
    present,
    usable,
)
from ast_xform.specialise.outside import is_plain_tuple
from ast_xform.specialise.policy import is_library
from ast_xform.specialise.values import (
    Callback,
    Flat,
    Labelled,
    Method,
    Outside,
    Range,
    Super,
)

if TYPE_CHECKING:
    from ast_xform.specialise.specialiser import Specialiser

_PLAIN_DATA = (np.dtype, np.finfo, np.iinfo, np.ufunc, str, slice, types.SimpleNamespace)


def _conjugate(number: Any) -> Any:
    """It keeps the number's class, which `np.conjugate` does not."""
    return paired(np.real(number), -np.imag(number)) if np.iscomplexobj(number) else number


def _array_attribute(s: Specialiser, value: Var, attribute: str) -> Any:
    type_ = value.type
    if isinstance(type_, Opaque) or not hasattr(sample(type_), attribute):
        raise NotStaticError(f"a run-time value has no attribute {attribute!r}")
    if attribute == "shape":
        return s.shape(value)
    if attribute == "ndim":
        return len(type_.shape)
    if attribute == "dtype":
        return type_.dtype
    if attribute in ("itemsize", "nbytes"):
        count = s.call(np.size, value) if attribute == "nbytes" else 1
        return s.call(op.mul, count, type_.dtype.itemsize)
    if attribute == "flat" and type_.shape:
        return Flat(value)
    if attribute in ("bit_length", "bit_count") and getattr(type_, "size", None):
        return Method(getattr(int, attribute), (value,))
    if attribute == "flags" and s.frame.hidden:  # templates allow for a cautious answer
        return types.SimpleNamespace(c_contiguous=type_.contiguous)
    if attribute == "conjugate" and not value.is_array:
        return Method(_conjugate, (value,))
    descriptor = getattr(np.ndarray, attribute, None)
    if descriptor is None:
        raise NotStaticError(f"nothing is known about the attribute {attribute!r}")
    return Method(descriptor, (value,)) if callable(descriptor) else s.call(descriptor, value)


def _class_attribute(s: Specialiser, value: Any, cls: type, attribute: str) -> Any:
    found = inspect.getattr_static(cls, attribute, None)
    if found is None and not hasattr(cls, attribute):
        raise NotStaticError(f"a {cls.__name__} has no attribute {attribute!r}")
    member = s.reader.member(cls, attribute)
    if isinstance(found, property):
        return s.call(s.reader.accessor(cls, attribute, "fget"), value)
    if isinstance(found, (types.FunctionType, types.MethodDescriptorType, Transform)):
        return Method(member, (value,))
    if hasattr(found, "__get__") and not isinstance(found, (staticmethod, classmethod)):
        raise NotStaticError(f"{cls.__name__}.{attribute} is a descriptor")
    return member


def _inherited(s: Specialiser, proxy: Super, attribute: str) -> Any:
    order = (kind(proxy.instance) or object).__mro__ if is_instance(proxy.instance) else ()
    later = order[order.index(proxy.cls) + 1 :] if proxy.cls in order else ()
    owner = next((cls for cls in later if attribute in vars(cls)), None)
    if owner is object and attribute == "__init__":
        return Callback(_nothing_to_initialise)
    if not isinstance(owner and vars(owner)[attribute], (types.FunctionType, property)):
        raise NotStaticError(f"{attribute!r} is not an inherited method or property")
    assert owner
    return _class_attribute(s, proxy.instance, owner, attribute)


def _nothing_to_initialise(*args: Any, **kwargs: Any) -> None:
    if args or kwargs:
        raise FaultyCallError("object.__init__ takes no arguments")


def special_method(s: Specialiser, value: Any, hook: str) -> Any:
    if not is_instance(value):
        raise NotStaticError(f"{hook} of this kind of value is not known")
    return _class_attribute(s, value, kind(value) or object, hook)


def is_stored(instance: Any, attribute: str) -> bool:
    """Whether reading the attribute of a real object runs none of the user's code."""
    found = inspect.getattr_static(type(instance), attribute, None)
    if type(instance) is types.FunctionType and isinstance(found, types.GetSetDescriptorType):
        return True
    if isinstance(found, types.MemberDescriptorType):
        return hasattr(instance, attribute)
    return not isinstance(found, property) and attribute in getattr(instance, "__dict__", ())


def _is_plain_attribute(value: Any, attribute: str) -> bool:
    """Whether it can be read now: the value is a constant, and no record covers the attribute."""
    is_data = is_number(value) or isinstance(value, _PLAIN_DATA)
    descriptor = inspect.getattr_static(type(value), attribute, None)
    return is_data and hasattr(value, attribute) and (is_number(value) or not lookup(descriptor))


def _replace(original: Any, /, **changes: Any) -> Any:
    if not changes.keys() <= set(original._fields):
        raise FaultyCallError("a named tuple has no such field")
    return tuple.__new__(type(original), map(changes.get, original._fields, original))


def get_attribute(s: Specialiser, value: Any, attribute: str) -> Any:
    value = present(s, value)
    if is_deque(value):
        if not callable(method := getattr(deque, attribute, None)):
            raise NotStaticError(f"nothing is known about a deque's {attribute!r}")
        return Method(method, (value,))
    replacer = getattr(type(value), "_replace", None) if attribute == "_replace" else None
    if isinstance(value, tuple) and replacer and replacer.__module__ == "collections":
        return Callback(functools.partial(_replace, value))
    if isinstance(value, Var):
        return _array_attribute(s, value, attribute)
    if isinstance(value, types.ModuleType) and not s.frame.hidden:
        s.reader.require_unpatched(value, attribute)
    if isinstance(value, (types.ModuleType, type)):
        return s.reader.member(value, attribute)
    if isinstance(value, tuple) and attribute in getattr(value, "_fields", ()):
        return usable(value[value._fields.index(attribute)])  # type: ignore[attr-defined]
    if isinstance(value, (Range, slice)) and attribute in ("start", "stop", "step"):
        return getattr(value, attribute)
    if isinstance(value, Labelled):
        return labelled.attribute(s, value, attribute)
    if labelled.is_frame(value):
        return labelled.frame_attribute(s, value, attribute)
    if isinstance(value, Super):
        return _inherited(s, value, attribute)
    cls: Any = kind(value) or type(value)
    if isinstance(value, Outside):
        if cls.__getattribute__ is not object.__getattribute__ and not is_library(cls.__module__):
            raise NotStaticError(f"{cls.__name__} defines __getattribute__")
        if is_stored(value.value, attribute):
            return usable(s.reader.field(value, attribute))
        s.reader.require_inherited(value, attribute)
    elif is_instance(value) and attribute in contents(s, value):
        return usable(contents(s, value)[attribute])
    elif _is_plain_attribute(value, attribute):
        return getattr(value, attribute)
    return usable(_class_attribute(s, value, cls, attribute))


def has_attribute(s: Specialiser, instance: Any, attribute: str) -> bool:
    cls: Any = kind(instance)
    found = inspect.getattr_static(cls, attribute, None)
    runs_code = hasattr(found, "__get__") and not isinstance(found, types.FunctionType)
    if (
        runs_code
        or hasattr(cls, "__getattr__")
        or cls.__getattribute__ is not object.__getattribute__
    ):
        raise NotStaticError("whether an object has an attribute is decided by its own code")
    is_outside = isinstance(instance, Outside)
    if not is_outside and attribute in contents(s, instance):
        return True
    asked, path = (instance.value, instance.path) if is_outside else (cls, constant(cls))
    if not is_outside and hasattr(type(cls), attribute):
        raise NotStaticError(f"{attribute!r} may belong to the class alone")
    return guarded_hasattr(s, asked, path, attribute)


def guarded_hasattr(s: Specialiser, asked: Any, path: Any, attribute: str) -> bool:
    """Whether the object at `path` has an attribute, which each later call checks again."""
    answer = hasattr(asked, attribute)
    parts = {"hasattr": hasattr, "path": path, "key": constant(attribute)}
    s.reader.require(f"hasattr(path, key) is {answer}", **parts)
    return answer


def is_plainly_held(s: Specialiser, holder: Any, attribute: str) -> bool:
    """Whether assigning an attribute the object that was read from it would do nothing."""
    if isinstance(holder, Var):
        return attribute in ("real", "imag") and holder.type.dtype.kind == "c"
    cls: Any = kind(holder)
    if not is_instance(holder) or isinstance(cls.__setattr__, types.FunctionType):
        return False
    if isinstance(holder, Outside):
        return is_stored(holder.value, attribute)
    return attribute in contents(s, holder)


def set_attribute(s: Specialiser, holder: Any, attribute: str, value: Any) -> None:
    cls: Any = kind(holder)
    if not is_instance(holder) or cls.__setattr__ is not object.__setattr__:
        raise NotStaticError("an attribute of this kind of object is assigned")
    found = inspect.getattr_static(cls, attribute, None)
    if isinstance(found, property) and found.fset:
        s.call(s.reader.accessor(cls, attribute, "fset"), holder, value)
    elif isinstance(holder, Outside) or (
        hasattr(found, "__set__") and not isinstance(found, types.MemberDescriptorType)
    ):
        raise NotStaticError("an attribute of an object that outlives the call is assigned")
    else:
        if isinstance(value, Var):
            value.label = value.label or attribute
        change(s, holder, {**contents(s, holder), attribute: value})


def _fields(s: Specialiser, cls: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The arguments of a generated constructor, by name, with its defaults."""
    signature = signature_of(cls)
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise NotStaticError(f"the call of {cls.__name__}: {error}") from error
    fields = {}
    for name, parameter in signature.parameters.items():
        default = parameter.default
        if name not in given and not (is_number(default) or isinstance(default, (str, type(None)))):
            raise NotStaticError(f"the default of {cls.__name__}.{name} is an object")
        fields[name] = given.get(name, default)
    return fields


def _is_generated(function: Any) -> bool:
    return bool(getattr(getattr(function, "__code__", None), "co_filename", "") == "<string>")


def instantiate(s: Specialiser, cls: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    s.reader.require_same_members(cls)
    # A generated constructor is not inlined, yet it may be replaced.
    s.reader.member(cls, "__new__" if issubclass(cls, tuple) else "__init__")
    if issubclass(cls, tuple) and is_plain_tuple(cls) and _is_generated(cls.__new__):
        return tuple.__new__(cls, _fields(s, cls, args, kwargs).values())
    is_plain = cls.__new__ is object.__new__ and cls.__getattribute__ is object.__getattribute__
    if not is_plain or type(cls).__call__ is not type.__call__ or inspect.isabstract(cls):
        raise NotStaticError(f"a {cls.__name__} is not made in the usual way")
    if hasattr(cls, "__dataclass_fields__") and _is_generated(cls.__init__):
        fields = _fields(s, cls, args, kwargs)
        if list(fields) != [field.name for field in dataclasses.fields(cls)]:
            raise NotStaticError(f"{cls} has fields that are not plain arguments")
        instance = s.new(cls, fields)
        if hasattr(cls, "__post_init__"):
            s.call(special_method(s, instance, "__post_init__"))
        return instance
    instance = s.new(cls, {})
    if cls.__init__ is not object.__init__ or args or kwargs:
        s.call(special_method(s, instance, "__init__"), *args, **kwargs)
    return instance
