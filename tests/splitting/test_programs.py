"""Seeded random programs behave the same through each way of taking them apart."""

import contextlib
import io
import random
import re

import numpy as np
import pytest

import ast_xform as ax
from ast_xform import toolkit
from ast_xform.api.split import regions, work
from ast_xform.testing.programs import Program, program
from tests.compiler.checks import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def observed(fn, case):
    """The result or the class of the exception, what was printed, and the arrays afterwards."""
    args, printed = case.args(), io.StringIO()
    with contextlib.redirect_stdout(printed):
        try:
            outcome = fn(*args)
        except Exception as error:
            outcome = type(error)
    return outcome, printed.getvalue(), args[3:]


def generated(seed, size=14, wild=True):
    return program(random.Random(seed).choice, size, wild)


class RandomSupport(toolkit.OperatorSupport):
    def __init__(self, seed):
        super().__init__()
        self.random = random.Random(seed)

    def is_node_supported(self, node):
        return self.random.random() < 0.92


def sprinkled(case):
    """The program, with a print before some statements."""
    chance, lines = random.Random(case.seed), []
    for number, line in enumerate(case.source.splitlines()):
        margin, word = re.match(r"( *)(\w*)", line).groups()
        may_precede = word not in ("elif", "else", "except", "finally", "case", "nonlocal")
        if number == 1 or (number and may_precede and chance.random() < 0.2):
            lines.append(f"{margin}print({number})")
        lines.append(line)
    return Program("\n".join(lines) + "\n", case.seed)


@pytest.fixture
def every_region_pays(monkeypatch):
    monkeypatch.setattr(regions, "NATIVE_CALL", 0)
    monkeypatch.setattr(regions, "DISPATCHED_CALL", 0)
    monkeypatch.setattr(work, "NATIVE_CALL", 0)


@pytest.mark.parametrize("seed", range(40))
def test_the_toolkit_keeps_behaviour(seed):
    case = generated(seed)
    want = observed(case.fn, case)
    versions = [toolkit.Interpreter(case.fn).run, toolkit.Transformer(case.fn).transform()]
    if not isinstance(want[0], type):
        with contextlib.redirect_stdout(io.StringIO()):
            versions.append(toolkit.split(case.fn, RandomSupport(seed), *case.args()))
    for fn in versions:
        assert repr(observed(fn, case)) == repr(want), case


@pytest.mark.parametrize("seed", range(6))
def test_jit_keeps_behaviour(seed, every_region_pays):
    case = sprinkled(generated(seed, 9, wild=seed % 2))
    native, (want, text, arrays) = ax.jit(case.fn), observed(case.fn, case)
    for _ in range(2):
        got, printed, written = observed(native, case)
        assert got is want or got == pytest.approx(want, nan_ok=True), case
        assert printed.count("\n") == text.count("\n")
        assert_same(written, arrays)


@pytest.mark.parametrize("seed", range(3))
def test_jit_keeps_derivatives(seed, every_region_pays):
    case = sprinkled(generated(seed, 8, wild=False))
    gradient = ax.value_and_grad(case.fn, case.wrt)
    want, got = observed(gradient.dispatched, case), observed(ax.jit(gradient), case)
    assert got[1] == want[1]
    assert_same(got[0], want[0])
    seeds = [case.args()[k] for k in case.wrt]
    forward = ax.jit(ax.autodiff(case.fn, case.wrt, mode="forward"))
    along = sum(np.sum(d * seed) for d, seed in zip(want[0][1], seeds))
    assert observed(lambda *args: forward(*args, *seeds), case)[0] == pytest.approx(along)
