"""All that converted code calls. It knows this module as `stage`."""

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
    not_,
    or_,
    subject,
    while_,
)
from ast_xform.staging.printing import text
from ast_xform.staging.stores import (
    attributes,
    items,
    own,
    rebinding,
    rebinding_global,
    sharing,
    store,
    updating,
)

__all__ = [
    "and_",
    "attributes",
    "both",
    "callee",
    "choose",
    "either",
    "for_",
    "handled",
    "handling",
    "holds",
    "if_",
    "is_",
    "items",
    "not_",
    "or_",
    "own",
    "rebinding",
    "rebinding_global",
    "sharing",
    "store",
    "subject",
    "text",
    "updating",
    "while_",
]
