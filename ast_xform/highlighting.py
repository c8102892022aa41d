"""Python source in colour, for notebooks and terminals."""

from __future__ import annotations

import html
import keyword
import re
import sys
from collections.abc import Iterator
from typing import Any

# It never fails, so that a single line of a statement can be coloured too.
_TOKEN = re.compile(
    r"""(?P<comment>\#.*)
    | (?P<string>\"\"\"[\s\S]*?\"\"\" | '''[\s\S]*?''' | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*')
    | (?P<definition>(?<=\bdef\ )\w+ | (?<=\bclass\ )\w+)
    | (?P<number>\d[\d_]*\.?\d*(?:e[-+]?\d+)?\w*)
    | (?P<word>\w+)
    | [\s\S]""",
    re.VERBOSE,
)
# A colour that shows on light and on dark pages, and the terminal's code for its like.
_STYLES = {
    "comment": ("#808890", 90),
    "string": ("#2e9950", 32),
    "definition": ("#2f81f7", 34),
    "number": ("#c26a10", 33),
    "keyword": ("#a355d6", 35),
}


def _pieces(text: str) -> Iterator[tuple[str, tuple[str, int] | None]]:
    for token in _TOKEN.finditer(text):
        kind = "keyword" if keyword.iskeyword(token[0]) else token.lastgroup
        yield token[0], _STYLES.get(kind or "")


def as_html(text: str) -> str:
    return "".join(
        f'<span style="color:{style[0]}">{html.escape(piece)}</span>'
        if style
        else html.escape(piece)
        for piece, style in _pieces(text)
    )


def for_terminal(text: str) -> str:
    return "".join(
        f"\x1b[{style[1]}m{piece}\x1b[0m" if style else piece for piece, style in _pieces(text)
    )


class Source(str):
    """Text that IPython and Jupyter display as code."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{as_html(self)}</pre>'

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(for_terminal(self) if sys.stdout.isatty() else str(self))
