"""Whether a derivative compares values with an array that it stores them in, as a cache does."""

from __future__ import annotations

import math
import operator as op

import numpy as np

from ast_xform.core.form import Program, Var, ops, variables

_COMPARISONS = (
    *(op.eq, op.ne, op.sub, np.equal, np.not_equal, np.subtract),
    *(np.array_equal, np.allclose, np.isclose, math.isclose),
)


def keeps_key(program: Program, arrays: set[Var]) -> bool:
    """`arrays` are the inputs that may hold a key. A part of an array counts as that array."""
    wholes: dict[Var, Var] = {}
    compared, stored = set(), set()
    for step in ops(program.body):
        operands = [wholes.get(var, var) for var in variables(step.args)]
        if step.fn is op.getitem and operands and step.targets:
            wholes[step.target] = operands[0]
        elif step.fn is op.setitem and operands[0] in arrays:
            stored.add(frozenset([operands[0], operands[-1]]))
        elif len(set(operands)) == 2 and not step.derived and step.fn in _COMPARISONS:
            compared.add(frozenset(operands))
    return not compared.isdisjoint(stored) and any(step.derived for step in ops(program.body))
