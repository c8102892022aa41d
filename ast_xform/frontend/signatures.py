"""Signatures and annotations of users' functions, without evaluating the annotations.

From Python 3.14 they are evaluated when first read, and may name what only a type checker imports.
"""

from __future__ import annotations

import inspect
import sys
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    ANNOTATIONS = "__annotate__"  # the attribute that passes them on to another function
    _OPTIONS = {"annotation_format": Format.FORWARDREF}
else:
    ANNOTATIONS = "__annotations__"
    _OPTIONS: dict[str, Any] = {}


def signature_of(fn: Any, follow_wrapped: bool = True) -> inspect.Signature:
    return inspect.signature(fn, follow_wrapped=follow_wrapped, **_OPTIONS)
