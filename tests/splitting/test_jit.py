"""`jit` of functions that one kernel cannot run: the same behaviour, with native loops."""

import copy
import gc
import inspect
import logging
import math
import random
import traceback
import warnings
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import ast_xform as ax
from tests.optimise.behaviour import observe

X = np.arange(200) / 8  # its sums are exact


def places(g, mark):
    """Where the lines run that end in a comment with that word."""
    return {p.place for p in g.placements((), {}) if p.origin.text.endswith(f"# {mark}")}


def check(f, *args, calls=2):
    g = ax.jit(f)
    for _ in range(calls):
        assert observe(g, copy.deepcopy(args)) == observe(f, copy.deepcopy(args))
    assert places(g, "native") <= {"native"}
    assert places(g, "python") <= {"python"}
    assert places(g, "native") or places(g, "python") or "# native" not in inspect.getsource(f)
    return g


def total(x):
    s = 0.0
    for v in x:  # native
        s += v * v
    return s


def noisy_total(x):
    print("inside")  # python
    return total(x) + 1


def around(x):
    print("before")  # python
    s = 0.0
    for i in range(len(x)):  # native
        s += x[i] * i
    print("after", s, i)  # python
    return s


def in_an_outer_loop(x):
    rng, history = random.Random(0), []
    for step in range(4):  # python
        kick = rng.randrange(5)  # python
        for i in range(1, len(x)):  # native
            x[i] = max(x[i - 1], x[i] - kick)
        if step == 1:
            continue
        history.append(x[-1])
        print(step)
    return history


def through_callees(x):
    print(noisy_total(x), [noisy_total(x[k:]) for k in range(2)])
    print(sum(v * v for v in x))  # native
    annotated: float = noisy_total(x) * 2
    return annotated


def early_return(x):
    print()
    for i in range(len(x)):  # native
        if x[i] > 20:
            return i, x[i]
        last = i
    print(last)


def maybe_unbound(x):
    for limit in (100, 3, 100):
        print(limit)
        for i in range(len(x)):  # native
            if x[i] > limit:
                found = i
        try:
            print(found)
        except UnboundLocalError:
            print("not yet")
    return found


def half_done_when_it_raises(x):
    s = 0.0
    try:
        print("start")
        for i in range(len(x) + 1):
            s += 1
            x[i] = -x[i]
    except IndexError:
        print(i, s)
    finally:
        x[0] = s
    return s


def generator(x):
    def partial_sums():
        for k in range(3):
            print(k)
            s = 0.0
            for v in x:  # native
                s += v * k
            yield s

    return list(partial_sums())


def aliased(x):
    y = x[1:]
    print()
    for i in range(len(y)):
        y[i] += x[i]
    return y


def views_come_out(x):
    grid = x.reshape(100, 2)
    print()
    for i in range(len(grid)):
        row = grid[i]
        row[0] += row[1]
    print()
    row[0] = -1
    return grid


def closure_sees_the_loop(x):
    s = 0.0

    def peek():
        return s

    print()
    for v in x:
        s = peek() + v
    return s, peek()


def closure_is_called(x, scale=2.0):
    def term(v):
        return scale * v

    print()
    s = 0.0
    for v in x:  # native
        s += term(v)
    scale = 3.0
    return s, term(s)


def grows_a_list(x):
    out = [0.5]
    alias = out
    for _ in range(2):
        print(len(alias))
        for v in x:  # native
            out.append(float(v) * 2)
    return alias


def reads_the_list_that_it_grows(x):
    out = [1.0]
    alias = out
    print()
    for v in x:
        out.append(alias[-1] + v)
    return out


def two_names_for_a_new_list(x):
    print()
    a = b = [0.0]
    for v in x:
        a[0] += v
    print()
    a.append(1)
    return b


def overflows(x):
    print()
    n = 1
    for _ in range(len(x)):
        n = n * 3 + 1
    return n


def gives_up_within_a_row(x):
    grid = np.outer(np.arange(30), x)
    for t in (0, 5, -2, 29):
        print(t)
        stop = len(x) + (t == 5)
        try:
            for i in range(stop):  # native
                grid[t + 1, i] += grid[t, i]
        except IndexError:
            print(i)
    return grid


def reports_now_and_then(x):
    s, snapshots = 0.0, []
    for i in range(len(x) - 1, 3, -2):  # native
        s += x[i]  # native
        if i % 64 == 1:
            print(i, s)  # python
            if s > 1000:
                continue
        s -= 1
        if i % 100 == 99:
            snapshots.append(repr(x[:2]))
    while s > 1:  # native
        s = s / 2
        if s < 3:
            print("converged", s)  # python
            break
    return i, s, snapshots


def assigns_items_of_a_list(x):
    sums = x.tolist()
    alias = sums
    print()
    for i in range(1, len(sums)):  # native
        sums[i] += sums[i - 1]
    print(alias[-1])
    for i in range(1, len(sums)):
        sums[i] -= alias[i - 1]
    return alias


def array_statements(x):
    print()
    y = (x * 2 + 1) * x - 3  # native
    z = y * y + x  # native
    print(z[3])
    return y, z


def tiny_body(x):
    s = 0.0
    for v in x[:60].tolist():
        s = s * 0.5 + v * v - 1  # python
        print(s)
    return s


def reads_its_frame(x):
    print()
    s = 0.0
    for v in x:
        s += v
    return sorted(locals())


@pytest.mark.parametrize(
    "f",
    [
        *(around, in_an_outer_loop, through_callees, early_return, maybe_unbound),
        *(half_done_when_it_raises, generator, aliased, views_come_out, closure_sees_the_loop),
        *(closure_is_called, grows_a_list, reads_the_list_that_it_grows, two_names_for_a_new_list),
        *(
            reports_now_and_then,
            assigns_items_of_a_list,
            overflows,
            gives_up_within_a_row,
            array_statements,
            tiny_body,
            reads_its_frame,
        ),
    ],
)
def test_behaviour_and_placement(f):
    check(f, X)


class Counter:
    def __init__(self):
        self.total, self.weights, self.seen = 0.0, np.full(200, 0.5), []

    def add(self, x):
        print("adding")
        for i in range(len(x)):  # native
            self.total += x[i] * self.weights[i]
            self.seen.append(i)
        self.last = self.total

    def doubled(self):
        return 2 * self.total

    def add_through_a_method(self, x):
        for v in x:
            self.total = min(self.doubled(), 5.0) + v

    def add_other(self, other, x):
        for v in x:  # native
            self.total = min(other.total, 5.0) + v


def test_attributes_that_a_loop_assigns():
    check(Counter.add, Counter(), X)
    check(Counter.add_through_a_method, Counter(), X)
    g, same, plain = check(Counter.add_other, Counter(), Counter(), X), Counter(), Counter()
    g(same, same, X), plain.add_other(plain, X)
    assert same.total == plain.total


def test_an_object_keeps_its_identity():
    @dataclass
    class Settings:
        rate: float

    def f(settings, x):
        print()
        mine, s = settings, 0.0
        for v in x:
            s += mine.rate * v
        print()
        mine.rate = s

    check(f, Settings(2.0), X)


def test_tracebacks_and_logs_name_the_users_lines(caplog):
    def f(x):
        logging.getLogger("model").warning("start")
        s = 0.0
        for v in x.tolist():
            s += math.log(10 - v)
        return s

    frames = []
    for fn in (f, ax.jit(f)):
        with pytest.raises(ValueError) as caught:
            fn(X)
        frames.append(traceback.extract_tb(caught.tb)[-1])
    assert frames[0] == frames[1]
    assert len({(r.pathname, r.lineno, r.funcName) for r in caplog.records}) == 1


def test_short_loops_are_not_compiled_until_they_are_long():
    g = ax.jit(around)
    for _ in range(100):
        observe(g, (X[:3],))
    assert places(g, "native") == {"python"}
    assert observe(g, (X,)) == observe(around, (X,))
    assert places(g, "native") == {"native"}


def test_a_loop_that_grows_becomes_native():
    def f(x):
        s = 0.0
        for n in range(400):
            print(n)
            for i in range(n // 8):  # native
                s += x[i]
        return s

    check(f, X, calls=1)


def test_a_kernel_that_keeps_giving_up_is_split():
    def f(x):
        if x[0] == 0:
            warnings.warn("starts at zero", stacklevel=1)
        return total(x)

    g = ax.jit(f)
    for _ in range(2):
        with pytest.warns(UserWarning, match="starts at zero"):
            assert g(X) == total(X)
    assert any(region.has_run for region in (g._wary or g)._split.session(f).regions())


def test_a_scalar_body_is_left_as_written_until_it_meets_arrays():
    def f(s):
        for _ in range(100):
            print()
            s = (s * s - s) * 0.25 + 0.5  # native
        return s

    g = ax.jit(f)
    observe(g, (1.0,))
    assert places(g, "native") == {"python"}
    assert observe(g, (X / 32,)) == observe(f, (X / 32,))
    assert places(g, "native") == {"native"}


def test_a_batch_that_prints_splits_each_member(capsys):
    batch = np.stack([X, 2 * X])
    assert ax.jit(ax.vmap(noisy_total))(batch).tolist() == [total(x) + 1 for x in batch]
    assert capsys.readouterr().out == "inside\n" * 2


def test_arguments_are_not_kept():
    g, x = ax.jit(around), X.copy()
    kept = weakref.ref(x)
    observe(g, (x,))
    del x
    gc.collect()
    assert kept() is None


def test_a_run_is_split_again_at_its_cause():
    def f(x, label):
        print()
        y = (x * 2 + 1) * x - 3  # native
        text = label + "!" * int(y[1])  # python
        return (y * y + x) * y - 1, text  # native

    check(f, X, "a", calls=3)


def test_source_shows_the_split():
    text = ax.source(check(around, X))
    assert 'print("before")' in text
    assert ".run(x)" in text
    assert "_kernel(" in text


def test_strict_gives_the_chain_of_causes(capsys):
    def f(x):
        for _ in range(3):
            x[0] = noisy_total(x)

    chain = r"(?s)print.*noisy_total\(x\).*inside.*the call at line \d+, and so the loop at line"
    with pytest.raises(ax.NotNativeError, match=chain):
        ax.jit(f, strict=True)(X)
    assert not capsys.readouterr().out


def test_the_environment_asks_for_a_dump(monkeypatch, tmp_path):
    monkeypatch.setenv("AST_XFORM_SPLIT_DUMP", "1")
    monkeypatch.setenv("AST_XFORM_SPLIT_DUMP_PATH", str(path := tmp_path / "split.txt"))
    check(early_return, X[:100])
    assert "python: print has no native form" in path.read_text()
    assert "native: in the region" in path.read_text()
