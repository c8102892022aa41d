"""All that converted code calls. It knows this module as `stage`."""

from ast_xform.staging.arithmetic import not_
from ast_xform.staging.calls import callee
from ast_xform.staging.control import (
    and_,
    both,
    choose,
    either,
    for_,
    handled,
    handling,
    holds,
    if_,
    is_,
    or_,
    subject,
    sum_if,
    while_,
)
from ast_xform.staging.printing import text
from ast_xform.staging.protocols import (
    Chain,
    binary,
    contains,
    fields,
    in_place,
    iterable,
    managing,
    unary,
)
from ast_xform.staging.purity import vouched
from ast_xform.staging.stores import (
    attributes,
    items,
    own,
    rebinding,
    rebinding_global,
    sharing,
    store,
)

__all__ = [
    "Chain",
    "and_",
    "attributes",
    "binary",
    "both",
    "callee",
    "choose",
    "contains",
    "either",
    "fields",
    "for_",
    "handled",
    "handling",
    "holds",
    "if_",
    "in_place",
    "is_",
    "items",
    "iterable",
    "managing",
    "not_",
    "or_",
    "own",
    "rebinding",
    "rebinding_global",
    "sharing",
    "store",
    "subject",
    "sum_if",
    "text",
    "unary",
    "vouched",
    "while_",
]
