"""Runs one check on one program, and shrinks a program that fails."""

import ast
import dataclasses
import traceback
import warnings
from typing import NamedTuple

from tests.compiler.array_programs import FIRST_ON_ELEMENTS
from tests.fuzz.cases import of_arrays, of_the_language
from tests.fuzz.checks import CHECKS, TAKE_WILD, Undecided


class Failure(NamedTuple):
    kind: tuple  # what a smaller program must keep
    report: str


def case_for(check, seed):
    """Half of the programs are of the whole language, and half are about arrays."""
    family = seed // 4 % 4
    if family % 2 == 0:
        return of_the_language(seed, wild=check in TAKE_WILD)
    return of_arrays(seed + FIRST_ON_ELEMENTS * (family == 3), is_small="jit" not in check)


def outcome(check, case):
    """A `Failure`, or a word for what happened."""
    try:
        with warnings.catch_warnings(action="ignore"):
            CHECKS[check](case)
    except Undecided as reason:
        return str(reason)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1].name
        return Failure((type(error).__name__, place), traceback.format_exc(-6))
    return "right"


def _simpler(node):
    """What could stand in a node's place, leaving the program bounded."""
    if isinstance(node, ast.stmt):
        blocks = [getattr(node, "body", None), getattr(node, "orelse", None)]
        return [[], *filter(None, blocks)]
    if isinstance(node, ast.BinOp) and not isinstance(node.op, (ast.Mod, ast.Pow)):
        return [[node.left], [node.right]]
    if isinstance(node, ast.IfExp):
        return [[node.body], [node.orelse]]
    return [[arg] for arg in node.args] if isinstance(node, ast.Call) else []


def _places(tree):
    """Each (holder, field, position) of a node, but for what makes a `while` loop end."""
    for holder in ast.walk(tree.body[0]):
        for field, value in ast.iter_fields(holder):
            skips = isinstance(holder, ast.While) and field in ("test", "body")
            if isinstance(value, list):
                yield from ((holder, field, k) for k in reversed(range(skips, len(value))))
            elif isinstance(value, ast.expr) and not skips:
                yield holder, field, None


def _smaller(source, first):
    """Each source that is one change away, with the number of the place that was changed."""
    tree = ast.parse(source)
    for number, (holder, field, k) in list(enumerate(_places(tree)))[first:]:
        old = getattr(holder, field)
        for new in _simpler(old if k is None else old[k]):
            setattr(holder, field, new[0] if k is None else [*old[:k], *new, *old[k + 1 :]])
            text = ast.unparse(tree) + "\n"
            setattr(holder, field, old)
            try:
                with warnings.catch_warnings(action="ignore"):
                    compile(text, "<smaller>", "exec")
            except SyntaxError:
                continue
            yield number, text


def shrunk(check, case, failure, tries=300):
    """A smaller program that fails in the same way, and its failure."""
    first, has_changed = 0, False
    while tries > 0:
        for first, text in _smaller(case.source, first):
            tries -= 1
            found = outcome(check, smaller := dataclasses.replace(case, source=text))
            if isinstance(found, Failure) and found.kind == failure.kind:
                case, failure, has_changed = smaller, found, True
                break
            if not tries:
                break
        else:
            if not has_changed:
                break
            first, has_changed = 0, False
    return case, failure
