"""The public transforms, when they are called by code that is being specialised."""

from __future__ import annotations

from typing import Any

from ast_xform.api import controls, derivatives, matrices
from ast_xform.api.jit import jit
from ast_xform.api.vmap import vmap
from ast_xform.core.transforms import Request, Transform
from ast_xform.core.types import FaultyCallError, NotStaticError
from ast_xform.errors import Error
from ast_xform.specialise import objects
from ast_xform.specialise.builtins import handles
from ast_xform.specialise.specialiser import Specialiser
from ast_xform.specialise.values import Derived, Outside


def _anything(*args: Any, **kwargs: Any) -> None: ...


def _maker(transform: Any) -> None:
    @handles(transform)
    def make(s: Specialiser, fn: Any, /, *args: Any, **options: Any) -> Derived:
        """The real transform, applied to a stand-in, says what is asked for."""
        model = (
            fn.value
            if isinstance(fn, Outside)
            else fn.model()
            if isinstance(fn, Derived)
            else _anything
        )
        try:
            made = transform(model, *objects.key(args), **objects.key(options))
        except (Error, TypeError) as error:
            raise FaultyCallError(f"{transform.__name__} refuses its arguments") from error
        if not isinstance(made, Transform):
            raise NotStaticError("a split derivative is made")
        return Derived(made.request, fn, lambda: model)


for _transform in (
    *(derivatives.grad, derivatives.value_and_grad, derivatives.autodiff),
    *(matrices.jacobian, matrices.hessian, matrices.hvp, controls.checkpoint, jit, vmap),
):
    _maker(_transform)


@handles(derivatives.jvp)
def _jvp(s: Specialiser, fn: Any, primals: Any, tangents: Any) -> Any:
    primals, tangents = s.items(primals), s.items(tangents)
    if len(primals) != len(tangents):
        raise FaultyCallError("jvp needs a tangent for each primal")
    request = Request("pushforward", tuple(range(len(primals))), preserve_result=True)
    return s.call(Derived(request, fn, lambda: _anything), *primals, *tangents)
