"""What a compilation leaves, which is all that a later call needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ast_xform.core.types import NotStaticError
from ast_xform.specialise.policy import Policy

Entry = Callable[..., Any]


@dataclass(frozen=True)
class Specialisation:
    """`entry(args, kwargs)` makes the call, or returns `MISS` if an assumption no longer holds.

    `entry(args, kwargs, True)` only checks. The disk cache keeps all the fields, so a field that
    `caching/freezing` cannot pickle keeps the call out of it.
    """

    entry: Entry
    function: Callable[..., Any]  # takes the user's arguments, and checks nothing
    source: str | None  # None if the call is not specialised
    failure: NotStaticError | None = None
    policy: Policy | None = None  # under which it was compiled
    effort: int = 0  # stands for the time that that took, and is the same in each run
