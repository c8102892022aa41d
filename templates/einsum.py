"""Einstein sums, as diagonals, sums and matrix products."""

from __future__ import annotations

import functools
import itertools
import string
from typing import Any

import numpy as np

from ast_xform.core.records import definition

from .support import as_matrices, of_dtype, permuted, unwrapped, volume

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_BROADCAST_LABELS = "".join(map(chr, range(0x100, 0x140)))  # for the axes under an ellipsis


@functools.cache
def _parsed(subscripts: str, ranks: tuple[int, ...]) -> tuple[tuple[str, ...], str]:
    """A label for every axis of each operand, and of the result."""
    np.einsum(subscripts, *[np.ones((1,) * rank) for rank in ranks])  # raises if it is malformed
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    widths = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    if not arrow:
        output = "..." + "".join(c for c in _LETTERS if inputs.count(c) == 1)

    def spelled(term: str, width: int) -> str:
        return term.replace("...", _BROADCAST_LABELS[:width][::-1])

    return tuple(map(spelled, terms, widths)), spelled(output, max(widths))


@functools.cache
def _from_sublists(lists: tuple[tuple[Any, ...], ...], has_output: bool) -> str:
    terms = ["".join("..." if k is ... else _LETTERS[k] for k in labels) for labels in lists]
    return f"{','.join(terms[:-1])}->{terms[-1]}" if has_output else ",".join(terms)


@functools.cache
def _among(labels: str, others: str, *, wanted: bool = True) -> str:
    return "".join(c for c in labels if (c in others) == wanted)


@functools.cache
def _axes(labels: str, chosen: str) -> tuple[int, ...]:
    return tuple(labels.index(c) for c in chosen if c in labels)


@functools.cache
def _repeated(labels: str) -> str:
    return next((c for c in labels if labels.count(c) > 1), "")


@functools.cache
def _next_pair(terms: tuple[str, ...], output: str) -> tuple[int, int]:
    """Which two terms to multiply: of those that sum a label away, the ones that leave fewest."""

    def cost(pair: tuple[int, int]) -> tuple[bool, bool, int]:
        first, second = (set(terms[k]) for k in pair)
        needed = set(output).union(*(term for k, term in enumerate(terms) if k not in pair))
        shared = first & second
        return shared <= needed, not shared, len((first | second) & needed)

    return min(itertools.combinations(range(len(terms)), 2), key=cost)


def _reduced(a: Any, labels: str, needed: str) -> Any:
    """One operand with its diagonals taken, and summed over the labels that nothing else has."""
    while _repeated(labels):
        label = _repeated(labels)
        first, second = labels.index(label), labels.rindex(label)
        if a.shape[first] != a.shape[second]:
            raise ValueError("the dimensions of a repeated subscript do not match")
        a = np.diagonal(a, 0, first, second)
        labels = labels[:first] + labels[first + 1 : second] + labels[second + 1 :] + label
    alone = _among(labels, needed, wanted=False)
    if alone:
        a = of_dtype(np.sum(a, _axes(labels, alone)), a.dtype)
    return a, _among(labels, needed)


def _aligned(a: Any, labels: str, order: str) -> Any:
    """The operand with its axes in that order, and an axis of length one for each that it lacks."""
    if not labels:
        return a
    a = permuted(a, _axes(labels, order))
    index = tuple([slice(None) if c in labels else None for c in order])
    return a if len(order) == len(labels) else a[index]


def _product(a: Any, first: str, b: Any, second: str, needed: str) -> Any:
    shared = _among(first, second)
    batch, inner = _among(shared, needed), _among(shared, needed, wanted=False)
    left, right = _among(first, shared, wanted=False), _among(second, shared, wanted=False)
    labels = batch + left + right
    if not inner or (batch and not (left and right)):
        order = first + right
        return _reduced(_aligned(a, first, order) * _aligned(b, second, order), order, needed)
    a, b = _aligned(a, first, batch + left + inner), _aligned(b, second, batch + inner + right)
    lead, split = len(batch), len(batch + inner)
    rows, columns = a.shape[lead : len(batch + left)], b.shape[split:]
    own, other = a.shape[len(batch + left) :], b.shape[lead:split]
    if any(n == 1 for n in own + other):  # such an axis stretches
        sizes = [m if n == 1 else n for n, m in zip(own, other)]
        a = np.broadcast_to(a, (*a.shape[:lead], *rows, *sizes)).copy()
        b = np.broadcast_to(b, (*b.shape[:lead], *sizes, *columns)).copy()
    elif len(inner) > 1 and own != other:
        raise ValueError("operands could not be broadcast together")
    depth = volume(b.shape[lead:split])
    if left and len(left + inner) > 2:
        a = as_matrices(a, lead, lead + len(left), is_turned=first[-1] in left)
    elif len(inner) > 1:
        a = np.reshape(a, (depth,))
    if right and len(inner + right) > 2:
        b = as_matrices(b, lead, split, is_turned=second[-1] in inner)
    elif len(inner) > 1:
        b = np.reshape(b, (depth,))
    c = a @ b
    return c if c.ndim == len(labels) else np.reshape(c, (*c.shape[:lead], *rows, *columns)), labels


@definition(np.einsum)
def _einsum(*operands: Any, optimize: Any = False, dtype: Any = None) -> Any:
    """`optimize` only picks an order of products, and this has its own."""
    if isinstance(operands[0], str):
        subscripts, given = operands[0], operands[1:]
    else:
        given, has_output = operands[:-1:2], len(operands) % 2 == 1
        lists = operands[1::2] + (operands[-1:] if has_output else ())
        subscripts = _from_sublists(tuple([tuple(labels) for labels in lists]), has_output)
    arrays = [np.asarray(a) for a in given]
    if dtype is None:
        dtype = np.result_type(*arrays)
    elif not np.can_cast(np.result_type(*arrays), dtype):
        raise TypeError("the operands cannot be cast to that dtype according to the rule 'safe'")
    arrays = [of_dtype(a, dtype) for a in arrays]
    terms, output = _parsed(subscripts, tuple([a.ndim for a in arrays]))
    for _ in tuple(range(len(terms) - 1)):
        i, j = _next_pair(terms, output)
        needed = output + "".join(terms[:i] + terms[i + 1 : j] + terms[j + 1 :])
        a, first = _reduced(arrays[i], terms[i], needed + terms[j])
        b, second = _reduced(arrays.pop(j), terms[j], needed + first)
        arrays[i], labels = _product(a, first, b, second, needed)
        terms = (*terms[:i], labels, *terms[i + 1 : j], *terms[j + 1 :])
    total, labels = _reduced(arrays[0], terms[0], output)
    return unwrapped(_aligned(total, labels, output))
