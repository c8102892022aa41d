"""The report of `explain`, as data, as text and as HTML."""

from __future__ import annotations

import ast
import contextlib
import html
import itertools
import linecache
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

from ast_xform.errors import Origin
from ast_xform.frontend.bytecode import quietly
from ast_xform.highlighting import as_html

# Where a line can run, and what that means unless the line has a reason of its own.
PLACES = {
    "native": "machine code",
    "SIMD": "machine code that works on several elements at once",
    "threads": "shared among threads, once the arrays are large enough",
    "call-out": "machine code calls NumPy or SciPy, through Python",
    "generated Python": "every value has a known type; ax.jit would make machine code of it",
    "dispatched": "each operation on an active value is recorded on the tape as it runs",
    "plain Python": "the interpreter runs it as it is written",
    "compiled away": "it is constant, is not needed, or has become part of other lines",
}
_FAST = ("native", "SIMD", "threads")


@dataclass
class Line:
    """One line of source. What is known of a statement stands on its first line."""

    file: str
    function: str
    number: int
    text: str
    types: dict[str, str] = field(default_factory=dict)  # of the variables that it sets
    active: list[str] = field(default_factory=list)  # those that carry a derivative
    tape: list[str] = field(default_factory=list)  # what is saved for its backward code
    kept: list[str] = field(default_factory=list)  # its results that the backward sweep reads
    places: list[str] = field(default_factory=list)  # keys of PLACES; none if it never runs
    reasons: list[str] = field(default_factory=list)

    def notes(self) -> Iterator[tuple[str, str]]:
        types = [f"{name}: {kind}" for name, kind in self.types.items()]
        found = {"types": types, "active": self.active, "tape": self.tape, "kept": self.kept}
        yield from ((title, ", ".join(items)) for title, items in found.items() if items)
        yield from (("why", reason) for reason in self.reasons)

    def add_type(self, name: str, kind: str, is_active: bool) -> None:
        if name == "_":
            return
        kinds = self.types[name].split(" | ") if name in self.types else []
        self.types[name] = " | ".join(dict.fromkeys([*kinds, kind]))
        if is_active and name not in self.active:
            self.active.append(name)

    def add_place(self, place: str, reason: str | None = None) -> None:
        places = {*self.places, place}
        self.places = [known for known in PLACES if known in places]
        if self.places[1:] and "compiled away" in places:
            self.places.remove("compiled away")
        if reason and reason not in self.reasons:
            self.reasons.append(reason)


class Explanation:
    """`lines` holds a `Line` for each line of the function and of its callees."""

    def __init__(self, title: str) -> None:
        self.title, self.summary = title, ""
        self._lines: dict[tuple[str, int], Line] = {}
        self._starts: dict[tuple[str, int], int] = {}
        self._files: dict[str, list[ast.stmt]] = {}

    @property
    def lines(self) -> list[Line]:
        return list(self._lines.values())

    def at(self, origin: Origin) -> Line:
        """The line of the statement at that place. Its function joins the report if need be."""
        key = origin.file, origin.line
        if origin.file.startswith("<ast_xform"):  # generated, and from no line of the user's
            return Line(origin.file, origin.function, origin.line, "")
        if key not in self._starts:
            around = [
                stmt
                for stmt in self._statements(origin.file)
                if _first_line(stmt) <= origin.line <= (stmt.end_lineno or 0)
            ]
            functions = [s for s in around if isinstance(s, ast.FunctionDef | ast.AsyncFunctionDef)]
            first = last = self._starts[key] = origin.line
            if around:
                whole = functions[-1] if functions else around[-1]
                first, last = whole.lineno, whole.end_lineno or whole.lineno
                is_clause = linecache.getline(*key).split()[:1] in (
                    ["except"],
                    ["except:"],
                    ["case"],
                )
                self._starts[key] = origin.line if is_clause else around[-1].lineno
            function = functions[-1].name if functions else origin.function
            for number in range(first, last + 1):
                text = linecache.getline(origin.file, number).rstrip()
                self._lines.setdefault(
                    (origin.file, number), Line(origin.file, function, number, text)
                )
        return self._lines[origin.file, self._starts[key]]

    def _statements(self, file: str) -> list[ast.stmt]:
        """Outer ones first."""
        if file not in self._files:
            self._files[file] = []
            with contextlib.suppress(SyntaxError, ValueError), quietly():
                tree = ast.parse("".join(linecache.getlines(file)))
                self._files[file] = [n for n in ast.walk(tree) if isinstance(n, ast.stmt)]
        return self._files[file]

    def _functions(self) -> Iterator[tuple[str, list[tuple[Line, str]]]]:
        """Each function's heading, and its lines with their text less the common margin."""
        for (file, function), group in itertools.groupby(
            self.lines, lambda x: (x.file, x.function)
        ):
            lines = list(group)
            texts = textwrap.dedent("\n".join(line.text for line in lines)).split("\n")
            yield f'File "{file}", in {function}', list(zip(lines, texts, strict=True))

    def _legend(self) -> dict[str, str]:
        used = {place for line in self.lines for place in line.places}
        return {place: meaning for place, meaning in PLACES.items() if place in used}

    def __str__(self) -> str:
        width = max([len(", ".join(line.places)) for line in self.lines], default=0)
        digits = len(str(max([line.number for line in self.lines], default=0)))
        rows = [f"{self.title}: {self.summary}"]
        for heading, lines in self._functions():
            rows += ["", heading]
            for line, text in lines:
                rows.append(f"{line.number:{digits}}  {', '.join(line.places):{width}} | {text}")
                margin = " " * (digits + 2 + width) + " | " + " " * (len(text) - len(text.lstrip()))
                rows += [f"{margin}  # {title}: {note}" for title, note in line.notes()]
        rows += ["", *(f"{place}: {meaning}" for place, meaning in self._legend().items())]
        return "\n".join(row.rstrip() for row in rows).rstrip()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        titles = ("types", "active", "tape", "kept", "why")
        notes = [dict(_joined(line)) for line in self.lines]
        columns = [title for title in titles if any(title in found for found in notes)]
        rows = [_row("th", ["", "source", "runs as", *columns])]
        for heading, lines in self._functions():
            span = f'colspan="{3 + len(columns)}" style="text-align:left"'
            rows.append(f"<tr><th {span}>{html.escape(heading)}</th></tr>")
            for line, text in lines:
                code = f'<code style="white-space:pre;background:none">{as_html(text)}</code>'
                cells = [html.escape(dict(_joined(line)).get(title, "")) for title in columns]
                places = " ".join(map(_badge, line.places))
                rows.append(_row("td", [str(line.number), code, places, *cells]))
        legend = "<br>".join(f"{_badge(p)} {html.escape(m)}" for p, m in self._legend().items())
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><b>{html.escape(self.title)}</b>: {html.escape(self.summary)}</p>"
            f"<table>{''.join(rows)}</table><p>{legend}</p></div>"
        )


def _first_line(stmt: ast.stmt) -> int:
    return min(node.lineno for node in (stmt, *getattr(stmt, "decorator_list", ())))


def _joined(line: Line) -> Iterator[tuple[str, str]]:
    for title, notes in itertools.groupby(line.notes(), lambda note: note[0]):
        yield title, "; ".join(note for _, note in notes)


def _row(tag: str, cells: list[str]) -> str:
    style = 'style="text-align:left;padding:1px 8px"'
    return f"<tr>{''.join(f'<{tag} {style}>{cell}</{tag}>' for cell in cells)}</tr>"


def _badge(place: str) -> str:
    colour = "#2e9950" if place in _FAST else "#808890" if place == "compiled away" else "#c26a10"
    return f'<span style="color:{colour};white-space:nowrap">{place}</span>'
