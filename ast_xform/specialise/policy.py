"""What compiled code may assume. A start from the disk cache needs no more of this package."""

from __future__ import annotations

from dataclasses import dataclass

MISS = object()  # what an entry returns when a guard fails
_LIBRARIES = frozenset({"numpy", "scipy", "math", "cmath", "operator", "functools", "itertools"})


def is_library(module: str | None) -> bool:
    """Whether nobody rebinds the names of this module, so that reading them needs no guard."""
    package = (module or "").partition(".")[0]
    return package in _LIBRARIES or package in ("builtins", "ast_xform", "warnings")


class TextIsWalked(Exception):
    """A compilation must start again, with the string that has this label as data."""

    def __init__(self, label: str, length: int) -> None:
        self.label, self.length = label, length


@dataclass(frozen=True)
class Policy:
    """How much to assume. A function that keeps being specialised again assumes less."""

    native: bool = False
    strict: bool = False  # native code must not spend its time in calls to Python
    # Native code may give up on what is rare, such as broadcasting an extent that is not a
    # constant, because code that does not speculate stands behind it.
    speculates: bool = False
    exact_extents: int = 4  # extents up to this are constants
    equal_sizes: bool = False  # sizes that are equal now are taken to stay so
    constant_globals: bool = True  # numbers in global variables are constants
    constant_integers: bool = False  # so are all Python ints
    # The labels of the strings that are data. With None, a string is a constant even if walked.
    texts: tuple[str, ...] | None = None
    device: bool = False  # arrays may be CuPy's
    launches: bool = False  # a batch of those runs as a kernel
    describes: bool = False  # temporaries are named after what they hold
