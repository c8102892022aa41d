"""Print trees as tidy source, through astor."""

from __future__ import annotations

import ast
import math
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import gast
from astor.code_gen import SourceGenerator, set_precedence
from astor.op_util import Precedence, get_op_precedence, get_op_symbol

from ast_xform.errors import Origin
from ast_xform.frontend.origins import SourceMap
from ast_xform.frontend.references import References, is_literal, is_singleton
from ast_xform.frontend.trees import node_to_ast, rebuild

_COMPOUND = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# Places where astor puts brackets around any operation, though only a tuple needs them.
_OPERANDS = {
    ast.Assert: ("test", "msg"),
    ast.Raise: ("exc", "cause"),
    ast.For: ("iter",),
    ast.AsyncFor: ("iter",),
    ast.withitem: ("context_expr",),
    ast.ListComp: ("elt",),
    ast.SetComp: ("elt",),
    ast.DictComp: ("key", "value"),
    ast.Slice: ("lower", "upper", "step"),
}


def to_source(tree: gast.AST | list[gast.AST]) -> str:
    """The source of a node or a list of statements, with no final newline.

    A statement's `comment` attribute is printed above it, and `spaced` asks for a blank line.
    Live objects appear as they would in a loaded module, without the imports.
    """
    return render(tree, None).text.rstrip("\n")


def render(tree: gast.AST | list[gast.AST], references: References | None) -> SourceMap:
    """The source with its origins. Given references, it is a module that starts with them."""
    speller = _Speller(references or References(), standalone=references is None)
    nodes = rebuild(tree if isinstance(tree, list) else [tree], speller.convert)
    printer = _Printer()
    if references and (header := references.header()):
        printer.write(header)
    for node in nodes:
        if isinstance(node, ast.expr):
            set_precedence(Precedence.Comma, node)
            printer.newline()
        printer.visit(node)
    pieces = printer.result
    if pieces and not pieces[0].strip("\n"):
        pieces[0] = ""
    offsets = [0, *accumulate(map(len, pieces))]
    spans = [(offsets[start], offsets[end], origin) for start, end, origin in printer.spans]
    return SourceMap("".join(pieces) + "\n", spans)


class _Speller:
    """Converts gast to ast, leaving no constants but literals."""

    def __init__(self, references: References, standalone: bool) -> None:
        self.references, self.standalone = references, standalone
        self.indices: set[ast.AST] = set()  # tuples that stand directly in square brackets

    def convert(self, node: Any, parent: Any, field: str) -> ast.AST:
        if type(node) is gast.Constant:
            node = self.spell(node, parent, field)
        new = node_to_ast(node, parent, field)
        if field == "slice":
            self.indices.add(new)
        return new

    def spell(self, node: gast.Constant, parent: Any, field: str) -> gast.expr:
        value, references = node.value, self.references
        if self.standalone:
            if type(value) is float and (is_literal(value) or math.isnan(value)):
                return node
        elif hasattr(node, "is_pinned"):
            return references.pinned(value)
        elif _tests_identity(parent) and not is_singleton(value):
            return references.reference(value, getattr(node, "label", None))
        spelt = references.expression(node, field == "slice" or parent in self.indices)
        if type(spelt) is gast.Name and type(parent) in (ast.MatchValue, ast.MatchMapping):
            holder = references.reference(SimpleNamespace(value=value), spelt.id)
            return gast.Attribute(holder, "value", gast.Load())  # a bare name would capture
        return spelt


def _tests_identity(node: Any) -> bool:
    return type(node) is ast.Compare and any(type(op).__name__[:2] == "Is" for op in node.ops)


class _Printer(SourceGenerator):
    """astor's generator, with comments, origins, newer syntax and ruff's layout."""

    def __init__(self) -> None:
        super().__init__(" " * 4)
        self.spans: list[tuple[int, int, Origin]] = []  # ranges of `self.result`
        self.opens_block = True

    def visit(self, node: Any) -> None:
        if isinstance(node, ast.stmt):
            self.preamble(node)
        for field in _OPERANDS.get(type(node), ()):
            set_precedence(Precedence.Comma, getattr(node, field, None))
        start = len(self.result)
        getattr(self, f"visit_{type(node).__name__}", self.unparse)(node)
        self.record(node, start)

    def record(self, node: Any, start: int) -> None:
        if origin := node.__dict__.get("origin"):
            self.spans.append((start, len(self.result), origin))

    def preamble(self, node: ast.stmt) -> None:
        blank_lines = int(getattr(node, "spaced", False))
        if isinstance(node, _COMPOUND):
            blank_lines = 1 if self.indentation else 2
        self.newline(extra=0 if self.opens_block and self.indentation else blank_lines)
        self.opens_block = False
        if comment := getattr(node, "comment", None):
            self.write(_comment(comment, first_lines=len(self.result) < 8), self.newline)

    def unparse(self, node: ast.AST) -> None:
        self.write(ast.unparse(node))

    def body(self, statements: list[ast.stmt]) -> None:
        self.opens_block = True
        super().body(statements or [ast.Pass()])

    def decorators(self, node: Any, extra: int) -> None:
        set_precedence(Precedence.Comma, node.decorator_list)
        super().decorators(node, 0)

    def type_parameters(self, node: Any) -> str:
        parameters = ", ".join(map(ast.unparse, getattr(node, "type_params", None) or ()))
        return parameters and f"[{parameters}]"

    def visit_FunctionDef(self, node: Any, is_async: bool = False) -> None:
        self.decorators(node, 0)
        keyword = "async def" if is_async else "def"
        self.statement(node, f"{keyword} {node.name}{self.type_parameters(node)}(", node.args, ")")
        self.conditional_write(" -> ", node.returns)
        self.write(":")
        self.body(node.body)
        self.newline(extra=1 if self.indentation else 2)

    def visit_arguments(self, node: Any) -> None:
        self.annotated: list[int] = []
        super().visit_arguments(node)
        for end in self.annotated:
            if self.result[end : end + 1] == ["="]:
                self.result[end] = " = "

    def visit_arg(self, node: Any) -> None:
        super().visit_arg(node)
        self.annotated += [len(self.result)] * bool(node.annotation)

    def visit_ClassDef(self, node: Any) -> None:
        node.name += self.type_parameters(node)
        super().visit_ClassDef(node)

    def visit_If(self, node: Any) -> None:
        keyword = "if "
        while True:
            start = len(self.result)
            set_precedence(Precedence.Comma, node.test)
            self.statement(node, keyword, node.test, ":")
            self.record(node, start)
            self.body(node.body)
            if len(node.orelse) != 1 or type(node.orelse[0]) is not ast.If:
                return self.else_body(node.orelse)
            node, keyword = node.orelse[0], "elif "
            self.opens_block = False
            self.preamble(node)

    def visit_Match(self, node: Any) -> None:
        set_precedence(Precedence.Return, node.subject)
        self.statement(node, "match ", node.subject, ":")
        self.body(node.cases)

    def visit_match_case(self, node: Any) -> None:
        set_precedence(Precedence.Comma, node.guard)
        self.statement(node, "case ", ast.unparse(node.pattern))
        self.conditional_write(" if ", node.guard)
        self.write(":")
        self.body(node.body)

    def visit_TryStar(self, node: Any) -> None:
        for handler in node.handlers:
            handler.keyword = "except*"
        self.visit_Try(node)

    def visit_ExceptHandler(self, node: Any) -> None:
        self.statement(node, getattr(node, "keyword", "except"))
        if self.conditional_write(" ", node.type):
            self.conditional_write(" as ", node.name)
        self.write(":")
        self.body(node.body)

    def visit_Constant(self, node: Any) -> None:
        value = node.value
        if isinstance(value, str | bytes):
            text = repr(value)
            if '"' not in text:
                text = text.replace("'", '"')
        elif isinstance(value, float) and math.isnan(value):
            text = "(1e999 - 1e999)"
        else:
            text = "..." if value is ... else repr(value).replace("inf", "1e999")
        self.write(text)

    def visit_JoinedStr(self, node: Any) -> None:
        text = ast.unparse(node)
        self.write(text.replace("'", '"') if text.count("'") == 2 and '"' not in text else text)

    def visit_Attribute(self, node: Any) -> None:
        if type(node.value) is ast.Constant and type(node.value.value) is int:
            self.write("(", node.value, ").", node.attr)
        else:
            super().visit_Attribute(node)

    def visit_Tuple(self, node: Any) -> None:
        if len(node.elts) == 1 and type(node.elts[0]) is not ast.Slice:
            set_precedence(Precedence.highest, node)
        super().visit_Tuple(node)

    def visit_Dict(self, node: Any) -> None:
        self.write("{")
        for index, (key, value) in enumerate(zip(node.keys, node.values)):
            set_precedence(Precedence.Comma if key else Precedence.BitOr, key, value)
            self.write(", " if index else "", *((key, ": ") if key else ("**",)), value)
        self.write("}")

    def visit_BinOp(self, node: Any) -> None:
        if type(node.op) is ast.Pow and _is_simple(node.left) and _is_simple(node.right):
            with self.delimit(node, node.op):
                self.write(node.left, "**", node.right)
        elif type(node.op) is ast.Pow:
            super().visit_BinOp(node)
        else:
            self.left_chain(node)

    def left_chain(self, node: Any) -> None:
        """Print `a + b - c ...` in a loop, since a sum may have thousands of terms."""
        level, chain = get_op_precedence(node.op), [node]
        while type(left := chain[-1].left) is ast.BinOp and get_op_precedence(left.op) == level:
            chain.append(left)
        with self.delimit(node, node.op):
            start = len(self.result)
            set_precedence(level, left)
            self.write(left)
            for link in reversed(chain):
                set_precedence(level + 1, link.right)
                self.write(get_op_symbol(link.op, " %s "), link.right)
                self.record(link, start)

    def visit_Slice(self, node: Any) -> None:
        parts = [node.lower, node.upper, *([node.step] if node.step else [])]
        bare = (_is_simple(getattr(part, "operand", part)) for part in parts if part)
        gap = "" if all(bare) else " "
        for index, part in enumerate(parts):
            if index:
                self.write(gap if parts[index - 1] else "", ":", gap if part else "")
            self.conditional_write(part)

    def visit_Lambda(self, node: Any) -> None:
        args = node.args
        takes_any = args.posonlyargs or args.args or args.vararg or args.kwonlyargs or args.kwarg
        with self.delimit(node) as delimiters:
            set_precedence(delimiters.p, node.body)
            self.write("lambda " if takes_any else "lambda", args, ": ", node.body)


def _is_simple(node: ast.AST) -> bool:
    return type(node) in (ast.Name, ast.Constant)


def _comment(text: str, first_lines: bool) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    if first_lines:  # there it could declare the file's encoding
        text = text.replace("coding:", "coding :").replace("coding=", "coding =")
    return f"# {text}".rstrip()
