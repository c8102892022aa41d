"""The corpus through the dispatcher: derivatives are right, and rewriting changes nothing."""

import contextlib
import io
import pickle
import warnings

import numpy as np
import pytest

import ast_xform as ax
from ast_xform.dispatch.tape.boxes import call
from ast_xform.dispatch.tape.trees import leaves, map_leaves
from ast_xform.testing import check_grads
from tests.corpus import derivatives, semantics


def cases(found):
    return pytest.mark.parametrize("case", found, ids=lambda case: case.fn.__name__)


@cases([case for case in derivatives.CASES if case.expect is None])
def test_both_modes_to_second_order(case):
    def of_wrt(*varied):
        args = list(case.args())
        for position, value in zip(case.wrt, varied):
            args[position] = value
        return case.fn(*args)

    check_grads(of_wrt, [case.args()[position] for position in case.wrt])


@cases([case for case in derivatives.CASES if case.expect is not None])
def test_exact_gradients(case):
    got = leaves(ax.grad(case.fn, case.wrt).dispatched(*case.args()))
    for mine, exact in zip(got, leaves(case.expect), strict=True):
        np.testing.assert_allclose(mine, exact, strict=True)

    ones = [map_leaves(np.ones_like, case.args()[position]) for position in case.wrt]
    forward = ax.autodiff(case.fn, case.wrt, mode="forward").dispatched(*case.args(), *ones)
    assert forward == pytest.approx(sum(map(np.sum, leaves(case.expect))))


def observed(run, case):
    args, printed = case.args(), io.StringIO()
    with contextlib.redirect_stdout(printed), warnings.catch_warnings(action="ignore"):
        try:
            outcome = run(case.fn, args)
        except Exception as error:
            outcome = type(error)
    found = [repr(leaf) if type(leaf) is float else leaf for leaf in leaves((outcome, args))]
    return list(map(pickle.dumps, found)), printed.getvalue()


def rewritten(fn, args):
    return ax.vjp(lambda x: (x, call(fn, *args)), 1.0, has_aux=True)[2]


def with_active_floats(fn, args):
    def run(floats):
        return 0.0, fn(*[floats.get(k, value) for k, value in enumerate(args)])

    floats = {k: value for k, value in enumerate(args) if type(value) is float}
    return ax.vjp(run, floats, has_aux=True)[2]


@cases(semantics.CASES)
@pytest.mark.parametrize("run", [rewritten, with_active_floats])
def test_behaviour_is_kept(case, run):
    assert observed(run, case) == observed(lambda fn, args: fn(*args), case)
