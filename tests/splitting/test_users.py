"""Untidy programs under `jit` and the toolkit, against the plain functions."""

import contextlib
import csv
import functools
import io
import logging
import math
import random
import time

import numpy as np
import pytest

import ast_xform as ax
from ast_xform import toolkit
from tests.optimise.behaviour import observe
from tests.splitting.test_jit import X, check, places

steps = 0


def reports_and_ends(x, limit):
    s = 0.0
    for i in range(len(x)):
        s += x[i]  # native
        if i % 50 == 49:
            print(s)
        if s > limit:
            break
    else:
        print("all of", i)
    return s


def searches(x, limit):
    for v in x:
        if v > limit:  # native
            break
    else:
        print("none", v)
    return v


@pytest.mark.parametrize("f", [reports_and_ends, searches])
@pytest.mark.parametrize("limit", [20.0, 1e9])
def test_an_unsupported_else_clause_leaves_its_loop_native(f, limit):
    check(f, X, limit)


def counts(x):
    global steps
    steps, s = 0, 0.0
    for v in x:
        steps += 1  # native
        s += v * steps
    return s, steps


def steps_so_far():
    return steps


def counts_and_asks(x):
    global steps
    steps, s = 0, 0.0
    for v in x:
        steps += 1  # python
        s += v * steps_so_far()
    return s, steps


def test_a_loop_may_assign_a_global():
    check(counts, X)
    check(counts_and_asks, X)
    gradient = ax.jit(ax.grad(counts, has_aux=True))(X)[0]
    assert list(gradient) == list(range(1, len(X) + 1)) and steps == len(X)


def keeps_state(x, state, other):
    for v in x:
        state["sum"] += v * other["sum"] / 1024  # native
        state["n"] += 1
    return state["sum"]


def test_a_loop_may_assign_the_items_of_a_dict():
    g = check(keeps_state, X, {"sum": 1, "n": 0}, {"sum": 2.0, "n": 0})
    for start in ({"sum": 1.0, "n": 0}, {"sum": 1, "n": 0}, {"sum": 1.0}):
        ours, plain = dict(start), dict(start)
        assert observe(g, (X, ours, ours)) == observe(keeps_state, (X, plain, plain))
        assert ours == plain
    fresh = ax.jit(ax.grad(keeps_state))(X, {"sum": 1.0, "n": 0}, {"sum": 2.0})
    np.testing.assert_allclose(fresh, 2 / 1024)


def draws(count):
    rng, total = random.Random(0), 0.0
    for _ in range(count):
        v = rng.random()
        while v < 1.5:  # native
            v = math.exp(v / 2) * 1.01
        total += v
    return total


def test_no_clock_decides_what_is_native(monkeypatch):
    found = []
    for period in (1e-9, 1.0):
        ticks = iter(np.arange(10**5) * period)
        monkeypatch.setattr(time, "perf_counter", ticks.__next__)
        found.append((g := ax.jit(draws))(300))
        assert places(g, "native") == {"native"}
    assert found[0] == found[1] == pytest.approx(draws(300))


def test_a_gradient_may_write_rows_of_text(tmp_path):
    def logs(x, file):
        writer = csv.writer(file)
        for k in range(4):
            writer.writerow([k, f"{x[k]:.2f}"])
        return x @ x

    def reads_back(x, file):
        csv.writer(file).writerow([x[1]])
        return float(file.getvalue()) * x[2]

    with open(tmp_path / "log.csv", "w", newline="") as file:
        np.testing.assert_allclose(ax.jit(ax.grad(logs))(X, file), 2 * X)
    assert (tmp_path / "log.csv").read_text().split()[2] == "2,0.25"
    with pytest.raises(ax.NoDerivativeError):
        ax.grad(reads_back)(X, io.StringIO())


def traces(x, log):
    s = 0.0
    for v in x:
        log.debug("at %s", v)
        s += v * v
    return s


def test_a_record_that_nobody_hears_is_native(caplog):
    log = logging.getLogger("traces")
    log.setLevel(logging.INFO)
    np.testing.assert_allclose(ax.jit(ax.grad(traces), strict=True)(X, log), 2 * X)
    assert (g := ax.jit(traces))(X, log) == X @ X
    with caplog.at_level(logging.DEBUG, "traces"):
        assert g(X, log) == X @ X
    assert g(X, log) == X @ X
    assert len(caplog.records) == len(X)


def trajectory(y, count):
    ys, vs = [y], []
    print("start")
    for _ in range(count):
        y = y + np.array([y[1], -y[0]]) / 8  # native
        ys.append(y)
        vs.append(y * 2)
    return ys, vs


def with_shared_items(y, count, how):
    ys, others = [y * 1], []
    for k in range(count):
        if how != "kept" or k % 2 == 0:
            y = y + 1
        ys.append(y)
        if how == "twice":
            others.append(y)
    if how == "copied":
        others = ys[1:]
        others.append(y * 2)
    return ys, others, y if how == "last" else ys[-1] if how == "item" else None


def test_a_loop_may_record_arrays():
    ys, _ = check(trajectory, X[:2], 60)(start := X[:2], 60)
    assert ys[0] is start


@pytest.mark.parametrize("how", ["new", "kept", "twice", "copied", "last", "item"])
def test_the_arrays_in_a_list_keep_their_identities(how):
    def sharing(f):
        ys, others, last = f(X[:2], 40, how)
        return [[a is b for b in [*ys, *others, last]] for a in ys], np.array(ys).tolist()

    assert sharing(ax.jit(with_shared_items, strict=how == "new")) == sharing(with_shared_items)


def one_list_twice(count, given):
    items = [k / 2 for k in range(count)]
    given.append(items)
    return items, [[0.0] * 2] * 2


def test_a_result_keeps_two_names_for_one_list():
    items, table = ax.jit(one_list_twice)(3, given := [])
    assert given[0] is items and table[0] is table[1]


# The toolkit


def nested(x, log):
    v, total = "kept", 0.0
    rows = [[np.sin(v) * k for v in x if v > 0] for k in range(2)]
    table = {k: np.sin(v) for k, v in enumerate(x)}
    with np.errstate(all="ignore"), contextlib.suppress(IndexError) as nothing:
        for k in range(len(x) + 1):
            total = total + np.sin(k) * 2
            total = total + x[k] * 2
    for k in range(4):
        try:
            if k == 1:
                continue
            total += np.sin(1 / k)
            if k == 3 and len(x) > 2:
                return rows, table, total, v, nothing, sum(np.sin(v) for v in x)
        except (KeyError, ZeroDivisionError) as error:
            log.append(str(error))
            if len(x) < 2:
                raise
        else:
            log.append({np.sin(v) for v in x})
        finally:
            log.append(total)
            if not len(x):
                break
    return total


class Everything(toolkit.OperatorSupport):
    def is_node_supported(self, node):
        return True


class Cosines(toolkit.Transformer):
    def call_function(self, target, args, kwargs):
        return super().call_function(np.cos if target is np.sin else target, args, kwargs)


def test_graphs_go_into_with_try_and_comprehensions(monkeypatch):
    assert [node.label for node in toolkit.graph(nested) if node.op == "opaque"] == ["raise"]
    forms = [toolkit.Interpreter(nested).run, toolkit.Transformer(nested).transform()]
    forms.append(toolkit.split(nested, Everything(), X[:3], log=[]))
    assert forms[-1].parts
    for size in range(4):
        for form in forms:
            assert observe(form, (X[:size], [])) == observe(nested, (X[:size], []))
    swapped = Cosines(nested).transform()(X[:3], [])
    monkeypatch.setattr(np, "sin", np.cos)
    assert swapped == nested(X[:3], [])


class Model:
    def __call__(self, x, gain=1.0):
        return np.sin(x) * gain


def test_the_toolkit_takes_what_transforms_take():
    for f, gain in [(Model(), 1), (functools.partial(Model(), gain=2), 2), (ax.jit(Model()), 1)]:
        assert Cosines(f).transform()(0.0) == gain
        assert toolkit.Interpreter(f).run(0.0, initial_env={"sin": 3}) == 3 * gain
        split = toolkit.split(f, toolkit.OperatorSupport(["numpy.sin", "operator.mul"]), 1.0)
        assert split(1.0) == f(1.0) and len(split.parts) == 1
    with pytest.raises(ax.UnsupportedError, match="specialize"):
        toolkit.graph(ax.grad(Model()))
    with pytest.raises(TypeError, match="instance of OperatorSupport"):
        toolkit.split(Model(), [np.sin], 1.0)


# Strings as data

PRICES, AXES = {"A": 1.5, "C": 2.0, "G": -1.0, "T": 0.25}, "yx"


def edit_distance(a, b):
    row = list(range(len(b) + 1))
    for i, letter in enumerate(a):
        last, row[0] = row[0], i + 1
        for j in range(len(b)):
            cost = last + (letter != b[j])
            last, row[j + 1] = row[j + 1], min(cost, row[j] + 1, row[j + 1] + 1)
    return row[-1]


def scored(weight, text, mode="sum"):
    total = 0.0
    for before, letter in zip(text, text[1:]):  # noqa: RUF007
        if letter in "GC" and before != "T" and letter != "GC":
            total += weight * PRICES[letter] if mode == "sum" else weight**2
        if "a" <= letter <= "z" or before in text[-2:]:
            total += ord(letter) * PRICES[before]
    return total + (text[-1] == "A")


def by_axis(point):
    return [point[axis] for axis in AXES], AXES.upper()


def test_strings_that_are_taken_apart_are_data():
    g, rng = ax.jit(edit_distance, strict=True), random.Random(0)
    for size in (90, 2, 40, 0, 1, 7):
        a, b = ("".join(rng.choices("ab\u00e9\U0001f600\ud800", k=n)) for n in (size, 30))
        assert g(a, b) == edit_distance(a, b)
    assert g._compilations == 1
    assert "whole call is native" in str(ax.explain(g, "kitten", "sitting"))


def test_characters_keep_their_meaning():
    g = ax.jit(scored, strict=True)
    for text in ("GATTACA" * 9, "TGCGz", "XXGG", ""):
        assert observe(g, (2.0, text)) == observe(scored, (2.0, text))
    for slope in (ax.grad(scored), ax.jit(ax.grad(scored), strict=True)):
        assert slope(2.0, "GGCATC" * 9) == scored(1.0, "GGCATC" * 9) - scored(0.0, "GGCATC" * 9)
        assert slope(2.0, "AGCT", "squares") == 8.0
    assert ax.jit(by_axis)({"x": 1.0, "y": 2.0}) == ([2.0, 1.0], "YX")


def divisors(count):
    rng, total = random.Random(0), 0
    for _ in range(count):
        a, b = rng.randrange(1, 9), 4
        while b:
            a, b = b, a % b
        total += a
    return total


def test_a_while_loop_that_does_little_rests():
    session = (g := check(divisors, 500))._split.session(divisors)
    before = session.gains
    assert g(500) == divisors(500)
    assert 0 < session.gains - before < 100
