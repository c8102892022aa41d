"""Breaking the long lines of a module, without changing its tree."""

from __future__ import annotations

import io
import keyword
import re
import textwrap
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass, field

WIDTH = 100
_INDENT = " " * 4
# From the loosest to the tightest. A line is broken before each operator of one level.
_LEVELS = ["for", "if else", "or", "and", "< > <= >= == != is", "|", "^", "&", "+ -", "* / // % @"]
_ASSIGNMENT = re.compile(r"(\*\*|//|<<|>>|[-+*/%@&|^])?=")
_HEADS = ("return", "if", "elif", "while")


@dataclass
class _Piece:
    """A token, or a pair of brackets with the pieces between them."""

    text: str
    spaced: bool  # whether a space comes before it
    inside: list[_Piece] = field(default_factory=list)


def wrapped(module: str) -> str:
    """The text must have each statement on one line, unless it holds a string of several."""
    lines = module.split("\n")
    for row, tokens in _long_lines(module, lines):
        line = lines[row]
        indent = line[: len(line) - len(line.lstrip())]
        if tokens[0].type == tokenize.COMMENT:
            lines[row] = _filled(line.lstrip("# "), f"{indent}# ")
        else:
            lines[row] = "\n".join(_statement(_pieces(tokens, line), indent))
    return "\n".join(lines)


def _filled(text: str, indent: str) -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _long_lines(module: str, lines: list[str]) -> Iterator[tuple[int, list[tokenize.TokenInfo]]]:
    tokens: list[tokenize.TokenInfo] = []
    for token in tokenize.generate_tokens(io.StringIO(module).readline):
        if token.type in (tokenize.NEWLINE, tokenize.NL):
            row = token.start[0]
            if tokens and tokens[0].start[0] == row and len(lines[row - 1]) > WIDTH:
                yield row - 1, tokens
            tokens = []
        elif token.type not in (tokenize.INDENT, tokenize.DEDENT):
            tokens.append(token)


def _pieces(tokens: list[tokenize.TokenInfo], line: str) -> list[_Piece]:
    pieces: list[_Piece] = []
    opened: list[tuple[int, list[_Piece]]] = []
    strings = 0  # from Python 3.12, an f-string is many tokens
    for token in tokens:
        kind, start = tokenize.tok_name[token.type], token.start[1]
        opens = kind.endswith("STRING_START") or (kind == "OP" and token.string in "([{")
        closes = kind.endswith("STRING_END") or (kind == "OP" and token.string in ")]}")
        strings += kind.endswith("STRING_START") - kind.endswith("STRING_END")
        if opens:
            opened.append((start, pieces))
            pieces = []
            continue
        inside: list[_Piece] = []
        if closes:
            inside = pieces if kind == "OP" and not strings else []
            start, pieces = opened.pop()
        pieces.append(_Piece(line[start : token.end[1]], line[start - 1 : start] == " ", inside))
    return pieces


def _text(pieces: list[_Piece]) -> str:
    return "".join(" " * piece.spaced + piece.text for piece in pieces).lstrip()


def _statement(pieces: list[_Piece], indent: str) -> list[str]:
    """A value that has operators gets brackets, in which it can be broken."""
    texts = [piece.text for piece in pieces]
    signs = [k for k, text in enumerate(texts) if _ASSIGNMENT.fullmatch(text)]
    start = 1 if texts[0] in _HEADS else signs[0] + 1 if len(signs) == 1 else 0
    colon = ":" * (texts[-1] == ":")
    value = pieces[start : len(pieces) - len(colon)]
    is_bare = _at_commas(value)[1:] or _at_operators(value)[1:] or len(value) == 1
    if start and is_bare and not (len(value) == 1 and value[0].inside):
        head = f"{indent}{_text(pieces[:start])} ("
        return [head, *_contents(value, indent + _INDENT), f"{indent}){colon}"]
    if texts[:1] == ["from"] and "import" in texts:
        start = texts.index("import") + 1
        head = f"{indent}{_text(pieces[:start])} ("
        return [head, *_contents(pieces[start:], indent + _INDENT), f"{indent})"]
    return _opened(pieces, indent)


def _contents(pieces: list[_Piece], indent: str) -> list[str]:
    """What stands between two brackets."""
    if len(indent + (text := _text(pieces))) <= WIDTH:
        return [indent + text]
    has_own_commas = any(piece.text in ("for", "lambda", "yield") for piece in pieces)
    if has_own_commas or len(items := _at_commas(pieces)) == 1:
        return _expression(pieces, indent)
    if not re.search(r"[\"'(\[]", text):  # names and numbers
        return [_filled(text, indent)]
    items[-1] += [_Piece(",", False)] * (pieces[-1].text != ",")
    return [line for item in items for line in _expression(item, indent)]


def _expression(pieces: list[_Piece], indent: str) -> list[str]:
    """An item in brackets, perhaps with an operator before it or a comma after it."""
    if len(indent + (text := _text(pieces))) <= WIDTH:
        return [indent + text]
    if len(parts := _at_operators(pieces)) > 1:
        return [line for part in parts for line in _expression(part, indent)]
    if string := re.fullmatch(r"""(["'])((?:(?!\1)[^\\])*)\1(,?)""", text):
        mark, words, comma = string.groups()
        lines = [""]
        for word in re.findall(r"[^ ]+ *| +", words):
            if lines[-1] and len(indent + lines[-1] + word) > WIDTH - 3:
                lines.append("")
            lines[-1] += word
        *first, last = [f"{indent}{mark}{line}{mark}" for line in lines]
        return [*first, last + comma]
    return _opened(pieces, indent)


def _opened(pieces: list[_Piece], indent: str) -> list[str]:
    """Break inside the longest brackets that open within the width."""
    room = WIDTH - len(indent)
    candidates: list[int] = []
    for k, piece in enumerate(pieces):
        if piece.inside and (not candidates or room > 0):
            candidates.append(k)
        room -= len(piece.text) + piece.spaced
    if not candidates or room >= -pieces[0].spaced:
        return [indent + _text(pieces)]
    k = max(candidates, key=lambda k: len(pieces[k].text))
    group = pieces[k]
    head = _text([*pieces[:k], _Piece(group.text[0], group.spaced)])
    rest = [_Piece(group.text[-1], False), *pieces[k + 1 :]]
    return [indent + head, *_contents(group.inside, indent + _INDENT), *_opened(rest, indent)]


def _at_commas(pieces: list[_Piece]) -> list[list[_Piece]]:
    items: list[list[_Piece]] = [[]]
    for piece in pieces:
        items[-1].append(piece)
        if piece.text == ",":
            items.append([])
    return [item for item in items if item]


def _at_operators(pieces: list[_Piece]) -> list[list[_Piece]]:
    def follows_operand(k: int) -> bool:
        text = pieces[k - 1].text
        return (text[-1].isalnum() or text[-1] in "_)]}\"'") and not keyword.iskeyword(text)

    for level in map(str.split, _LEVELS):
        cuts = [k for k in range(1, len(pieces)) if pieces[k].text in level and follows_operand(k)]
        if cuts:
            return [pieces[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    return [pieces]
