"""The same few random programs in each run. `python -m tests.fuzz` runs many."""

import dataclasses

import pytest
from hypothesis import given, settings

import ast_xform as ax
from ast_xform.testing import programs
from tests.fuzz.cases import of_arrays, of_nests, of_the_language
from tests.fuzz.checks import CHECKS, GROUPS
from tests.fuzz.running import Failure, case_for, outcome, shrunk
from tests.optimise.behaviour import observe

COUNTS = {
    **dict.fromkeys(GROUPS["python"], 32),
    **dict.fromkeys(GROUPS["stacked"], 6),
    **dict.fromkeys(GROUPS["native"], 2),
    **{"jit": 12, "jit-grad": 12},
}


def assert_right(check, case):
    found = outcome(check, case)
    assert not isinstance(found, Failure), f"{case.source}\n{found.report}"
    return found == "right"


@pytest.mark.parametrize("check", CHECKS)
def test_random_programs(check):
    seeds = range(0, 5 * COUNTS[check], 5)  # which visit every family and size
    assert sum(assert_right(check, case_for(check, seed)) for seed in seeds) >= len(seeds) / 2


@pytest.mark.parametrize("check", ["grad", "jit", "jit-grad"])
@pytest.mark.parametrize("seed", [8, 22, 65, 297])
def test_delicate_programs_of_arrays(check, seed):
    assert assert_right(check, of_arrays(seed, is_small=False))


@pytest.mark.parametrize("seed", range(12))
def test_nests_of_products(seed):
    assert assert_right(("jit", "jit-grad", "jit-grad-alone")[seed % 3], of_nests(seed))


SHRUNK = {
    "jit-grad": """def f(x, y, n, a, b):
    u, v, fuel = a, np.cos(a), 2
    while fuel > 0:
        fuel -= 1
        u, v = v, u
    return np.sum(u)
""",
    "vmap": """def f(x, y, n, a, b):
    k = 2
    if a[0] < -0.1291:
        a[1:] = a[:-1]
    elif not (k == 0 or n > 1):
        x += y
    return x
""",
    "vmap-grad": """def f(x, y, n, a, b):
    while a[0] < -0.1291:
        return -1.25
    return np.sum(b - b[::-1])
""",
}


@pytest.mark.parametrize(("check", "seed"), list(zip(SHRUNK, (0, 1099, 1080))))
def test_shrunk_failures(check, seed):
    case = dataclasses.replace(of_the_language(seed, wild=False), source=SHRUNK[check])
    assert assert_right(check, case)


def test_the_results_of_native_regions_are_no_bracket_of_a_search():
    assert assert_right("jit-second", case_for("jit-second", 2023))


def test_a_fault_is_found_and_shrunk(monkeypatch):
    case = of_the_language(3, wild=False)
    head, *body = case.source.splitlines(keepends=True)
    case = dataclasses.replace(case, source="".join([head, "    x = abs(x) + 3\n", *body]))
    monkeypatch.setattr(
        ax,
        "optimize",
        lambda fn, **hints: (lambda *args: 0) if "abs" in fn.__code__.co_names else fn,
    )
    small, _ = shrunk("optimize", case, outcome("optimize", case))
    assert len(small.source.splitlines()) == 2 and "abs" in small.source


@settings(max_examples=10, derandomize=True, database=None, deadline=None)
@given(programs(6, wild=True))
def test_the_strategy_for_hypothesis(program):
    assert observe(ax.optimize(program.fn), program.args()) == observe(program.fn, program.args())
