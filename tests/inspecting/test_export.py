"""Exported modules, run where ast_xform cannot be imported, against the functions themselves."""

import ast
import dataclasses
import functools
import math
import pickle
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import ast_xform as ax
from benchmarks import workloads
from tests.compiler.checks import assert_same, differences
from tests.corpus import derivatives

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

RUNNER = """
import pickle, sys
jobs, barred = pickle.load(sys.stdin.buffer)
sys.modules.update(dict.fromkeys(barred))
answers, sys.stdout = sys.stdout.buffer, sys.stderr
results = []
for text, name, calls in jobs:
    exec(text, module := {"__name__": "__main__"})
    results.append([module[name](*args) for args in calls])
pickle.dump(results, answers)
"""
X = np.array([0.7, -1.3, 0.4])
LONGER = np.linspace(0.2, 1.9, 9)


def run_alone(jobs, barred=("ast_xform", "numba", "scipy")):
    """Each job is a transformed function and some calls, of which the first is the example."""
    sent = [(str(ax.export(g, *calls[0])), g.__name__, calls) for g, calls in jobs]
    done = subprocess.run(
        [sys.executable, "-c", RUNNER],
        input=pickle.dumps((sent, barred)),
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
        check=True,
    )
    return pickle.loads(done.stdout)


def loaded(g, *args, **kwargs):
    exec(text := ax.export(g, *args, **kwargs), module := {"__name__": "__main__"})
    assert "ast_xform" not in text
    return module[g.__name__]


def kernel_only(g, *args):
    """An exported `jit` that fails rather than fall back on its NumPy code."""
    text = ax.export(ax.jit(g, strict=True), *args)
    exec(text.replace("# The code below", "raise  #"), module := {"__name__": "unlisted"})
    return module[g.__name__]


def workload_jobs(names, transform):
    for workload in map(workloads.load, names):
        calls = [workload.make_args("small", np.random.default_rng(seed)) for seed in (1, 2)]
        yield transform(ax.grad(workload.f, workload.WRT)), calls


def test_the_workloads_need_only_numpy():
    names = workloads.STANDARD
    jobs = list(workload_jobs(names, lambda g: g))
    for (g, calls), results in zip(jobs, run_alone(jobs), strict=True):
        assert_same(results, [g(*args) for args in calls])


def test_a_jit_needs_only_numba():
    jobs = list(workload_jobs(["gauss_seidel", "lennard_jones"], ax.jit))
    for (g, calls), results in zip(jobs, run_alone(jobs, ["ast_xform", "scipy"]), strict=True):
        assert_same(results, [g.fn(*args) for args in calls])


def test_the_corpus():
    untyped = {"try_except_fallback", "seeded_random_draws"}
    cases = [case for case in derivatives.CASES if case.fn.__name__ not in untyped]
    jobs = [(ax.value_and_grad(case.fn, case.wrt), [case.args()]) for case in cases]
    for case, (g, _), (result,) in zip(cases, jobs, run_alone(jobs), strict=True):
        assert_same(result, g.dispatched(*case.args()))


def rosenbrock(x: np.ndarray, b: float = 100.0, *, a=1.0) -> float:
    return np.sum(b * (x[1:] - x[:-1] ** 2) ** 2 + (a - x[:-1]) ** 2)


@pytest.mark.parametrize("size", [1, 2, 3, 40])
def test_other_sizes_and_defaults(size):
    g, x = loaded(ax.grad(rosenbrock), X), np.cos(np.arange(2.0 * size))[::2]
    np.testing.assert_allclose(g(x), differences(rosenbrock, x), atol=1e-5)
    changed = functools.partial(rosenbrock, b=3.0, a=2.0)
    np.testing.assert_allclose(g(x=x, b=3.0, a=2.0), differences(changed, x), atol=1e-5)


def test_the_signature_is_the_functions_own():
    text = ax.export(ax.grad(rosenbrock), X)
    assert "def rosenbrock(x: np.ndarray, b: float = 100.0, *, a=1.0):" in text


def test_matrices_and_products():
    hessian = ax.hessian(rosenbrock).dispatched(LONGER)
    assert_same(loaded(ax.hessian(rosenbrock), X)(LONGER), hessian)
    assert_same(loaded(ax.jacobian(ax.grad(rosenbrock)), X)(LONGER), hessian)
    assert_same(loaded(ax.hvp(rosenbrock), X, X)(LONGER, LONGER**2), hessian @ LONGER**2)
    forward = loaded(ax.autodiff(rosenbrock, mode="forward"), X, X)
    assert forward(LONGER, LONGER) == pytest.approx(ax.grad(rosenbrock)(LONGER) @ LONGER)
    with pytest.raises(ValueError, match="tangent"):
        forward(LONGER, X)


@pytest.mark.parametrize("bad", [[1.0, 2.0], X.astype(np.float32), np.ones((2, 2)), 1.0, None])
def test_other_types_are_refused(bad):
    with pytest.raises(TypeError, match="x must be a 1-d array of float64"):
        loaded(ax.grad(rosenbrock), X)(bad)


def along(x, axis, squared=True):
    return np.sum(np.cos(np.sum(x * x if squared else x, axis)))


def test_what_was_compiled_in_is_checked():
    g, x = loaded(ax.grad(along), np.ones((2, 3)), 1), np.arange(20.0).reshape(4, 5) / 9
    np.testing.assert_allclose(g(x, 1), differences(along, x, 1), atol=1e-6)
    with pytest.raises(ValueError, match="axis == 1"):
        g(x, 0)
    with pytest.raises(ValueError, match="squared is True"):
        g(x, 1, False)


def accumulate(x, out):
    out += x**2
    return np.sum(out * x)


def test_written_arguments_must_not_overlap():
    g, out = loaded(ax.grad(accumulate), X, np.zeros(3)), np.ones(9)
    assert_same(g(LONGER, out), 1 + 3 * LONGER**2)
    assert_same(out, 1 + LONGER**2)
    with pytest.raises(ValueError, match="x and out must not share memory"):
        g(out, out[::-1])


@dataclasses.dataclass
class Spring:
    stiffness: float
    rest: np.ndarray

    def energy(self, x):
        return self.stiffness * np.sum((x - self.rest) ** 2)


class Pair(typing.NamedTuple):
    total: float
    count: int


def test_structures_keep_their_classes():
    g = loaded(ax.grad(Spring.energy), Spring(2.0, X), X)
    found = g(Spring(3.0, LONGER), 2 * LONGER)
    assert type(found) is Spring
    assert_same(found, Spring(float(LONGER @ LONGER), -6 * LONGER))
    with pytest.raises(TypeError, match="Spring"):
        g(Pair(1.0, 2), X)


WEIGHTS = np.array([1.0, np.inf, -2.5], np.float32)
RATE, UNUSED = 0.25, np.arange(4)


def softened(x):
    return scipy.special.expit(RATE * x)


@ax.elementwise(softened)
def _(y, x):
    return RATE * y * (1 - y)


def weighted(x):
    return np.sum(softened(x) / WEIGHTS)


def test_it_holds_what_it_needs_and_no_more():
    text = ax.export(ax.grad(weighted), X)
    tree = ast.parse(text)
    defined = [s.name for s in tree.body if isinstance(s, ast.FunctionDef)]
    defined += [s.targets[0].id for s in tree.body if isinstance(s, ast.Assign)]
    read = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and type(n.ctx) is ast.Load}
    assert {"WEIGHTS", "RATE", "softened"} <= set(defined) <= {*read, "weighted"}
    assert defined.count("RATE") == 1 and "RATE_1" not in text
    ((found,),) = run_alone([(ax.grad(weighted), [(X,)])], ["ast_xform", "numba", "tests"])
    np.testing.assert_allclose(found, differences(weighted, X), atol=1e-8)


def test_closures_methods_and_lambdas():
    spring = Spring(2.0, X)
    assert_same(loaded(ax.grad(spring.energy), X)(2 * X), 4 * X)
    assert loaded(ax.grad(lambda x: spring.stiffness * x**2), 1)(3) == 12.0


START, BUFFER = np.array([1.0, 2.0]), np.zeros(2)


def relax(k, steps):
    y = START
    for _ in range(steps):
        y = y * k
    BUFFER[...] += 1.0
    return (y[0] + BUFFER[0]) * k


def test_constants_are_not_rebound():
    g = loaded(ax.grad(relax), 1.0, 2)
    assert [g(2.0, 3), g(2.0, 3)] == [33.0, 34.0]
    assert not BUFFER.any()


def test_a_variable_may_have_the_name_of_a_builtin():
    def f(x):
        len = np.sum(x)
        return np.mean(x * len) * len

    for g in (ax.grad(f), loaded(ax.grad(f), X)):
        np.testing.assert_allclose(g(LONGER), differences(f, LONGER), rtol=1e-6)


def test_names_do_not_collide():
    def sum(np, chain, check_array):
        return math.sqrt(np) * chain[0] * len(check_array)

    assert loaded(ax.grad(sum), 1.0, X, X)(4.0, LONGER, LONGER) == pytest.approx(0.25 * 0.2 * 9)


def doubled(word):
    return word * 2


def summary(words, times: int = 2):
    '''Count """letters""", \\ and all.'''
    return Pair(sum(len(doubled(word)) for word in words) * RATE * times, len(doubled(words)))


def test_an_optimised_function_has_no_guard_but_its_hints():
    text = ax.export(ax.optimize(summary))
    assert "original" not in text
    plain, hinted = loaded(ax.optimize(summary)), ax.optimize(summary, arg_values={"times": 2})
    assert plain.__doc__ == summary.__doc__
    for f in (plain, loaded(hinted)):
        assert f(["ab", "c"]) == summary(["ab", "c"])
        assert f(["ab", "c"], 5).total == summary(["ab", "c"], 5).total


def capped(x):
    try:
        return math.exp(x)
    except Exception:
        return 1e300


@pytest.mark.parametrize("g", [ax.grad(capped), ax.jit(capped)], ids=["grad", "jit"])
def test_a_handler_is_left_out(g):
    exported = loaded(g, 1.0)
    assert exported(2.0) == pytest.approx(math.exp(2.0))
    assert "handler" in exported.__doc__
    with pytest.raises(OverflowError):
        exported(1000.0)


def noisy(x):
    return x * np.random.default_rng(0).normal()


def is_spring(thing):
    return isinstance(thing, Spring)


def overwrite(x):
    x[0] = 2.0
    return WEIGHTS[0]


@pytest.mark.parametrize(
    ("g", "args", "cause"),
    [
        (ax.grad(noisy), (1.0,), "run-time dispatch(?s:.*)default_rng"),
        (ax.grad(rosenbrock), (), "missing a required argument"),
        (ax.grad(lambda x, f: f(x)), (1.0, noisy), "f is a function"),
        (ax.optimize(is_spring), (), "class Spring"),
        (ax.optimize(overwrite), (WEIGHTS,), "also reached as a global"),
        (ax.jit(overwrite), (WEIGHTS,), "also reached as a global"),
        (ax.to_graph(along), (), "cannot be exported"),
        (3, (), "only a function"),
    ],
)
def test_refusals(g, args, cause):
    with pytest.raises(ax.UnsupportedError, match=cause):
        ax.export(g, *args)


def arrays(m, i, v):
    m[1:, ::2] = m[:-1, ::2] * 0.5
    np.add.at(v, i, m[i, -1])
    picked = np.where(m > 0, m, 0.1)[:, i].max(axis=0, keepdims=True)
    picked += scipy.special.erf(np.linalg.eigh(m @ m.T)[0][-1] / 9)
    return picked + v[i] @ np.linalg.pinv(m)[i].T[0], (m.astype(np.float32) * 0.1).T.reshape(-1)


def test_a_kernel_does_what_numpy_does():
    def make(n):
        return np.sin(np.arange(n * n * 1.0) ** 2).reshape(n, n), np.array([2, 0, 2]), np.ones(n)

    f, ours, theirs = kernel_only(arrays, *make(3)), make(6), make(6)
    assert_same(f(*ours), arrays(*theirs))
    assert_same(ours, theirs)


def risky(log, n, x, k):
    log[0] += 1
    product = 1
    for i in range(1, n):
        product *= i
    return product, math.log(x) / n, log[k], n**-2


def test_a_kernel_keeps_pythons_results_and_exceptions():
    f = loaded(ax.jit(risky, strict=True), np.zeros(2), 3, 1.0, 0)
    for args in [(5, 2.0, 1), (30, 2.0, -2)]:
        assert f(np.zeros(2), *args) == risky(np.zeros(2), *args)
    failures = {(0, 2.0, 0): ZeroDivisionError, (2, -1.0, 0): ValueError, (2, 1.0, 2): IndexError}
    for args, error in failures.items():
        with pytest.raises(error):
            f(log := np.zeros(2), *args)
        assert log[0] == 1


def newton(a, tolerance=1e-12):
    x = a
    while abs(x * x - a) > tolerance:
        x = 0.5 * (x + a / x)
    return math.log(x) if a > 1 else x


def test_batches():
    g, want = ax.vmap(ax.grad(newton)), np.where(LONGER > 1, 0.5 / LONGER, 0.5 / LONGER**0.5)
    ((_, found),) = run_alone([(g, [(abs(X),), (LONGER,)])])
    assert_same(found, want)
    assert_same(kernel_only(g, abs(X))(LONGER), want)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_recursion_and_lists_of_any_length():
    assert kernel_only(fibonacci, 3)(20) == 6765
    g = loaded(ax.grad(lambda xs: sum(x * x for x in xs)), [1.0, 2.0])
    assert g([1.0, 2.0, 3.0]) == [2.0, 4.0, 6.0]


def chatty(x):
    print(f"x is {x}")
    return x


def test_what_numba_cannot_run_is_left_to_numpy(capsys):
    assert "numba" not in ax.export(ax.jit(chatty), 1.0)
    assert loaded(ax.jit(chatty), 1.0)(2.0) == 2.0
    assert capsys.readouterr().out == "x is 2.0\n"
    with pytest.raises(ax.NotNativeError, match="print"):
        ax.export(ax.jit(chatty, strict=True), 1.0)


def concentration(rates, dose, t, interval=12.0):
    absorption, elimination, total = rates["absorption"], rates["clearance"] / rates["volume"], 0.0
    while t > 0:
        scale = dose * absorption / (rates["volume"] * (absorption - elimination))
        total += scale * (math.exp(-elimination * t) - math.exp(-absorption * t)) * (1 + 0 * dose)
        t -= interval
    return (math.log(total) - 1) ** 2


RATES = {"absorption": 1.2, "clearance": 3, "volume": 40}


def test_an_int_may_stand_for_a_float():
    g = ax.grad(concentration)
    exported, other = loaded(g, RATES, 100.0, 3.0), {**RATES, "absorption": 2, "volume": 7.5}
    assert_same(exported(other, 50, np.int64(30), 8), g.dispatched(other, 50.0, 30.0, 8.0))
    with pytest.raises(TypeError, match="dose must be of type float, not str"):
        exported(RATES, "50", 3.0)


def trajectory(k, times):
    y, rows = np.ones(2), []
    for start, end in zip(times[:-1], times[1:]):  # noqa: RUF007
        y = y + (end - start) * np.array([-k[0] * y[0] * y[1], k[1] * y[0] - k[2] * y[1]])
        rows.append(y)
    return (np.array(rows) - 1).ravel()


@pytest.mark.parametrize(
    ("g", "args"),
    [
        (ax.grad(concentration), (RATES, 100.0, 30.0)),
        (ax.jit(ax.grad(concentration)), (RATES, 100.0, 30.0)),
        (ax.jacobian(trajectory), (X, LONGER)),
        (ax.hessian(rosenbrock), (X,)),
        (ax.vmap(ax.grad(newton)), (LONGER,)),
    ],
)
def test_it_reads_as_if_written_by_hand(g, args):
    text = ax.export(g, *args)
    assert max(map(len, text.splitlines())) <= 100
    assert "tmp" not in text
    for function in [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]:
        names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
        read = {node.id for node in names if isinstance(node.ctx, ast.Load)}
        assert {node.id for node in names} <= {*read, "_"}
    exec(text, module := {"__name__": "__main__"})
    assert_same(module[g.__name__](*args), g.dispatched(*args))


def test_a_derivative_raises_where_its_function_does():
    with pytest.raises(ValueError, match="domain|positive"):
        loaded(ax.grad(lambda x: math.log(x)), 1.0)(-1.0)


def test_an_array_is_not_computed_again_for_its_length():
    def f(x, y):
        n = len(np.cumsum(y)[y > 0])
        return np.sum(x * n + n) / n

    assert ax.export(ax.grad(f), X, LONGER).count("cumsum") == 1
    assert ax.source(ax.grad(f), X, LONGER).count("np.cumsum(y)[y > 0]") <= 2  # once as a comment
