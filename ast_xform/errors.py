"""Places in the user's code, and the errors that point at them."""

from __future__ import annotations

import linecache
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Origin:
    """A span of source. Columns count UTF-8 bytes, as the parser's do."""

    file: str
    function: str
    line: int
    column: int = 0
    end_line: int | None = None
    end_column: int | None = None
    caller: Origin | None = None  # the call that this code was inlined into

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def chain(self) -> list[Origin]:
        """This place and the calls that led to it, outermost first."""
        return [*(self.caller.chain() if self.caller else ()), self]

    def show(self) -> str:
        """The place as a traceback would print it."""
        lines = [f'  File "{self.file}", line {self.line}, in {self.function}']
        if self.text:
            lines.append(f"    {self.text}")
        if self.text and self.end_line == self.line and self.end_column is not None:
            raw = linecache.getline(self.file, self.line).encode()
            before = raw[: self.column].decode(errors="replace").lstrip()
            marked = raw[self.column : self.end_column].decode(errors="replace")
            lines.append(f"    {' ' * len(before)}{'^' * len(marked)}")
        return "\n".join(lines)


class Error(Exception):
    """A refusal: its cause, the user's line, and a way on."""

    def __init__(self, cause: str, origin: Origin | None = None, advice: str = "") -> None:
        super().__init__(cause, origin, advice)
        self.cause, self.origin, self.advice = cause, origin, advice

    def __str__(self) -> str:
        places = [place.show() for place in self.origin.chain()] if self.origin else []
        return "\n".join(filter(None, [self.cause, *places, self.advice]))


class SourceNotFoundError(Error):
    """A function has no source, or its source is not the code that is running."""


class UnsupportedError(Error):
    """The code or the arguments cannot be transformed as asked."""


class BatchError(UnsupportedError, ValueError):
    """The arguments, the axes or the results of a `vmap` do not make a batch."""


class NoDerivativeError(Error):
    """The result depends on something whose derivative is unknown."""


class NotNativeError(Error):
    """`jit(strict=True)` would have to leave numeric work in Python."""
