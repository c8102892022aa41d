"""The corpus through generated Python and native code, against the dispatcher and Python itself."""

import contextlib
import io

import pytest

import ast_xform as ax
from ast_xform.dispatch.tape.trees import map_leaves
from tests.compiler.checks import assert_same, specialised
from tests.corpus import derivatives, semantics

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

UNTYPED = {"try_except_fallback", "seeded_random_draws"}
NOT_NATIVE = {"with_assert_print"}
TYPED = [case for case in derivatives.CASES if case.fn.__name__ not in UNTYPED]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.fn.__name__)


def tangents(case):
    return [map_leaves(lambda leaf: 0.5 + leaf * leaf, case.args()[k]) for k in case.wrt]


@each(TYPED)
def test_gradient(case):
    g = ax.value_and_grad(case.fn, case.wrt)
    want = g.dispatched(*case.args())
    assert_same(specialised(g, *case.args()), want)
    native = ax.jit(g, strict=case.fn.__name__ not in NOT_NATIVE)
    assert_same(native(*case.args()), want)


@each(TYPED)
def test_forward_mode(case):
    g = ax.autodiff(case.fn, case.wrt, mode="forward")
    want = g.dispatched(*case.args(), *tangents(case))
    assert_same(specialised(g, *case.args(), *tangents(case)), want)


@each([case for case in TYPED if case.expect is None])
def test_forward_over_reverse(case):
    g = ax.autodiff(ax.grad(case.fn, case.wrt), case.wrt, mode="forward")
    assert_same(g(*case.args(), *tangents(case)), g.dispatched(*case.args(), *tangents(case)))


@each(TYPED)
def test_a_split_derivative_can_be_pulled_back_twice(case):
    forward, backward = ax.autodiff(case.fn, case.wrt, motion="split")
    _, tape = forward(*case.args())
    backward(tape, 3.0)
    assert_same(backward(tape, 1.0), ax.grad(case.fn, case.wrt).dispatched(*case.args()))


@each(TYPED)
def test_a_checkpoint_changes_nothing(case):
    got = specialised(ax.grad(ax.checkpoint(case.fn), case.wrt), *case.args())
    assert_same(got, ax.grad(case.fn, case.wrt).dispatched(*case.args()))


def behaviour(fn, case):
    args, printed = case.args(), io.StringIO()
    with contextlib.redirect_stdout(printed):
        try:
            outcome = fn(*args)
        except Exception as error:
            outcome = type(error)
    state = [vars(arg) if hasattr(arg, "__dict__") else arg for arg in args]
    return repr(outcome), repr(state), printed.getvalue()


@each(semantics.CASES)
def test_jit_keeps_behaviour(case):
    assert behaviour(ax.jit(case.fn), case) == behaviour(case.fn, case)
