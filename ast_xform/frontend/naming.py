"""Fresh identifiers."""

from __future__ import annotations

import keyword
import unicodedata
from collections.abc import Iterable


class Names:
    """Hands out identifiers that differ from `taken` and from each other."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = {*taken, *keyword.kwlist, "__debug__"}
        self._suffixes: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.taken

    def fresh(self, hint: str) -> str:
        """The first of `hint`, `hint_1`, `hint_2`, ... that is free."""
        name = stem = _identifier(hint)
        while name in self.taken:
            suffix = self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}_{suffix}"
        self.taken.add(name)
        return name


def _identifier(hint: str) -> str:
    hint = unicodedata.normalize("NFKC", hint)  # as the parser does
    if hint.isidentifier():
        return hint
    hint = "".join(c if f"_{c}".isidentifier() else "_" for c in hint).strip("_")
    return hint if hint.isidentifier() else f"v{hint}"
