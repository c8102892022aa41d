"""The parameters of an exported function, and the call that it is compiled for."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from inspect import Parameter
from typing import Any

import gast
import numpy as np

from ast_xform.core.form import Block
from ast_xform.core.transforms import Transform
from ast_xform.core.types import is_number
from ast_xform.core.wrt import resolve_wrt
from ast_xform.dispatch.tape.trees import leaves, map_leaves
from ast_xform.errors import UnsupportedError
from ast_xform.exporting.assumptions import refusal
from ast_xform.exporting.linking import is_available
from ast_xform.frontend.naming import Names
from ast_xform.frontend.quoting import constant, quote_expr
from ast_xform.frontend.signatures import signature_of
from ast_xform.frontend.source import function_origin

_SEEDED = ("pullback", "pushforward")
_DERIVATIVES = ("grad", "jacobian", "hessian", "hvp")
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def transforms_of(g: Any) -> Iterator[Any]:
    """Outermost first."""
    while isinstance(g := getattr(g, "__func__", g), Transform):
        yield g
        g = g.fn


def _parameters(g: Any, count: int) -> list[Parameter]:
    """Those of a call with `count` positional arguments, with one for each that `*args` takes."""
    if isinstance(g, types.MethodType) and isinstance(g.__func__, Transform):
        return _parameters(g.__func__, count + 1)[1:]
    if not isinstance(g, Transform):
        return _spread(list(_signature(g).parameters.values()), count)
    kind, wrt = g.request.kind, g.request.wrt
    if kind not in (*_SEEDED, "hvp"):
        return _parameters(g.fn, count)
    added = len(wrt) if kind == "pushforward" and isinstance(wrt, tuple) else 1
    own = _parameters(g.fn, count - added)
    names, at = Names(p.name for p in own), 1 if kind == "hvp" else max(count - added, 0)
    titles = ["v" if kind == "hvp" else "cotangent"]
    if kind == "pushforward":
        _, _, keys = resolve_wrt(g.fn, wrt, [None] * at, {p.name: None for p in own[at:]})
        titles = [f"d{own[key].name if isinstance(key, int) else key}" for key in keys]
    before = [p.replace(default=p.empty) for p in own[:at]]
    style = before[-1].kind if before else Parameter.POSITIONAL_OR_KEYWORD
    after = own[at:] if kind == "hvp" else [_by_keyword(p) for p in own[at:]]
    return [*before, *[Parameter(names.fresh(title), style) for title in titles], *after]


def _by_keyword(parameter: Parameter) -> Parameter:
    return parameter.replace(kind=max(parameter.kind, Parameter.KEYWORD_ONLY))


def _signature(fn: Any) -> inspect.Signature:
    try:
        return signature_of(fn)
    except ValueError:  # compiled functions may have none
        return inspect.signature(lambda *args, **kwargs: None)


def _spread(parameters: list[Parameter], count: int) -> list[Parameter]:
    names, spread = Names(p.name for p in parameters), []
    for k, parameter in enumerate(parameters):
        if parameter.kind is not Parameter.VAR_POSITIONAL:
            spread.append(parameter)
        elif count > k:
            spread = [p.replace(default=p.empty) for p in spread]
            titles = [names.fresh(f"{parameter.name}_{j}") for j in range(count - k)]
            spread += [Parameter(title, Parameter.POSITIONAL_OR_KEYWORD) for title in titles]
    return spread


class Example:
    """A call in which each parameter that can be an input is given, its default if need be."""

    def __init__(self, g: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.g, self.args, self.kwargs = g, list(args), dict(kwargs)
        declared = _parameters(g, len(args))
        try:
            given = inspect.Signature(declared).bind(*args, **kwargs).arguments
        except TypeError as error:
            cause = f"the example arguments do not fit the function: {error}"
            advice = "Write ax.export(g, *args) with the arguments of a call."
            raise UnsupportedError(cause, function_origin(g), advice) from None
        self.parameters = [p for p in declared if p.kind not in _VARIADIC]
        self.positional = [p.name for p in self.parameters[: len(args)]]
        left = [p for p in self.parameters if p.name not in given]
        known = {p.name for p in self.parameters}
        extra = [key for key in kwargs if key not in known and Names().fresh(key) == key]
        self.parameters += [Parameter(key, Parameter.KEYWORD_ONLY) for key in extra]
        is_batched = any(transform.request.kind == "vmap" for transform in transforms_of(g))
        self.fixed = [p for p in left if not _can_be_given(p, is_batched)]
        self.kwargs |= {p.name: p.default for p in left if p not in self.fixed}
        self.differentiated = self._take_as_floats()

    def _take_as_floats(self) -> set[str]:
        """Convert the integers among the arguments in `wrt`, and give the names of all of them."""
        first = next(
            (t for t in transforms_of(self.g) if t.request.kind not in ("call", "vmap")), None
        )
        if not (first and first.request.kind in _DERIVATIVES and isinstance(self.g, Transform)):
            return set()
        names = set()
        for key in resolve_wrt(first.fn, first.request.wrt, self.args, self.kwargs)[2]:
            holder: Any = self.args if isinstance(key, int) else self.kwargs
            names.add(self.positional[key] if isinstance(key, int) else key)
            if key in (range(len(holder)) if holder is self.args else holder):
                holder[key] = _with_floats(holder[key])
        return names

    def checks(self, title: str) -> Block:
        """Refuse other values for the parameters that were compiled at their defaults."""
        block = []
        for p in self.fixed:
            template = "p != x" if is_number(p.default) or type(p.default) is str else "p is not x"
            test = quote_expr(template, p=p.name, x=constant(p.default))
            block += refusal(test, ValueError, f"{title} was exported for the default of {p.name}")
        return block

    def arguments(self) -> gast.arguments:
        namespace = getattr(inspect.unwrap(self.g), "__globals__", {})

        def nodes(kind: Any) -> list[Any]:
            return [
                gast.Name(p.name, gast.Param(), annotation(p.annotation, namespace), None)
                for p in self.parameters
                if p.kind is kind
            ]

        defaults = [None if p.default is p.empty else constant(p.default) for p in self.parameters]
        first, both = nodes(Parameter.POSITIONAL_ONLY), nodes(Parameter.POSITIONAL_OR_KEYWORD)
        count, named = len(first) + len(both), nodes(Parameter.KEYWORD_ONLY)
        optional = [default for default in defaults[:count] if default]
        return gast.arguments(both, first, None, named, defaults[count:], None, optional)


def _with_floats(value: Any) -> Any:
    if not any(type(leaf) is int for leaf in leaves(value)):
        return value
    return map_leaves(lambda leaf: float(leaf) if type(leaf) is int else leaf, value)


def _can_be_given(parameter: Parameter, is_batched: bool) -> bool:
    """Whether its default can be passed by keyword, where a batch would divide an array."""
    value = parameter.default
    is_data = is_number(value) or value is None or type(value) in (str, tuple)
    is_data |= type(value) is np.ndarray and not is_batched
    return is_data and parameter.kind is not Parameter.POSITIONAL_ONLY


def annotation(hint: Any, namespace: dict[str, Any]) -> Any:
    """The expression of an annotation, if it needs nothing but the libraries; or else None."""
    if isinstance(hint, str):
        try:
            hint = eval(hint, dict(namespace))  # as `inspect.get_annotations` does
        except (NameError, AttributeError, SyntaxError, TypeError):
            return None
    origin = typing.get_origin(hint)
    if origin is None or origin is np.ndarray:
        hint = None if hint is types.NoneType else origin or hint
        is_class = inspect.isclass(hint) and hint is not Parameter.empty and is_available(hint)
        return constant(hint) if is_class or hint is None or hint is ... else None
    parts = [annotation(part, namespace) for part in typing.get_args(hint)]
    if not (parts and all(parts)):
        return annotation(origin, namespace) if origin in (list, tuple, dict) else None
    if origin in (typing.Union, types.UnionType):
        whole, *rest = parts
        for part in rest:
            whole = gast.BinOp(whole, gast.BitOr(), part)
        return whole
    holder = annotation(origin, namespace)
    return holder and quote_expr("kind[parts]", kind=holder, parts=parts if parts[1:] else parts[0])
