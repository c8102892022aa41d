"""What an outlined function calls at its edges. The specialiser has a form for each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Unset:
    """Is passed in place of a variable that has no value."""


def maybe(read: Callable[[], Any]) -> tuple[bool, Any]:
    """Whether the variable that `read` returns has a value, and if so, which."""
    try:
        return True, read()
    except NameError:
        return False, None


class Held:
    """Carries a list to a region that only appends to it, and so need not read its items."""

    def __init__(self, value: Any) -> None:
        self.value = value


def borrowed(owner: Any, attribute: str) -> Any:
    """An attribute that the region keeps in a variable, and that its caller stores again."""
    return getattr(owner, attribute)


def entry(table: Any, key: str) -> Any:
    """An item of a dict that the region's caller will assign."""
    return table[key]


def shared(value: Any, identifier: str) -> Any:
    """The value of a global variable that the region's caller will assign."""
    return value


def extension(owner: Any, attribute: str) -> list[Any]:
    """A new list, whose items the region's caller adds to the list in that attribute."""
    return []


def leaving(values: tuple[Any, ...], captured: tuple[str, ...]) -> tuple[Any, ...]:
    """The results of a region, which has assigned the `captured` variables of its caller."""
    return values
