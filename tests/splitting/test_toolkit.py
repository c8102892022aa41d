"""The graph, its interpreters, and the public splitter."""

import inspect
import math
import operator as op
import weakref

import numpy as np
import pytest

import ast_xform as ax
from ast_xform import toolkit
from tests.optimise.behaviour import exactly, observe

X = np.array([0.5, 1.0, 2.0])
SCALE = 2.0
count = 0


def straight(x, k=3):
    y = np.sin(x) * SCALE
    return y.sum(axis=0) + k


def looping(x, n):
    total = 0.0
    for i in range(n):
        if i == 1:
            continue
        total += x[i] ** 2
    return total


def every_construct(x, *rest, flag=True, **options):
    """Statements and expressions of each kind."""
    global count
    count += 1
    old, x = x, x[::-1]
    (a, b), [c], *others = (1, 2), "c", 3, 4
    p, q = divmod(7, 2)
    table: dict = {"a": [a, b], c: x[None, :2], **options}
    table["a"][0] += -(1**b)
    while p > 0:
        p -= 1
        if p == 5:
            break
    else:
        q = (w := q + 1) + w
    for k in range(3):
        try:
            if k == 0:
                continue
            if k == 2:
                break
        finally:
            others.append(k)
    else:
        others = None
    squares = [v * v for v in x]
    return old, squares, table, f"{q:>3}", 0 < a < b not in rest, flag and max(*others), q


class Base:
    def size(self):
        return 2


class Child(Base):
    def size(self):
        self.seen = super().size()
        self.seen *= 3
        return self.seen


def test_nodes_have_arguments_and_users():
    graph = toolkit.graph(straight)
    assert [(node.op, node.target) for node in graph.nodes] == [
        *(("placeholder", "x"), ("placeholder", "k"), ("call_function", np.sin)),
        *(("get_attr", "SCALE"), ("call_function", op.mul), ("call_method", "sum")),
        *(("call_function", op.add), ("output", None)),
    ]
    (total,) = graph["y"].users
    assert (total.args, total.kwargs) == ((graph["y"],), {"axis": 0})
    assert total.origin.text == "return y.sum(axis=0) + k"
    loop = next(node for node in toolkit.graph(looping) if node.op == "for")
    assert [node.op for node in loop.blocks[0]][:3] == ["item", "call_function", "if"]


def test_each_construct_is_interpreted_and_written_back():
    want = observe(every_construct, (X, 2))
    before = count
    assert observe(toolkit.Interpreter(every_construct).run, (X, 2)) == want
    assert observe(toolkit.Transformer(every_construct).transform(), (X, 2)) == want
    assert count == before + 2
    assert (
        toolkit.Interpreter(Child().size).run() == toolkit.Transformer(Child().size).transform()()
    )


def test_an_initial_environment_replaces_nodes():
    graph = toolkit.graph(straight)
    interpreter = toolkit.Interpreter(graph)
    assert interpreter.run(None, initial_env={graph["y"]: X, graph["sin"]: X}) == 6.5
    assert interpreter.run(k=0, initial_env={graph["x"]: X}) == straight(X, 0)
    assert toolkit.Interpreter(straight).run(X, initial_env={graph["y"]: X}) == 6.5
    with pytest.raises(ax.UnsupportedError, match="not a node of this graph"):
        interpreter.run(X, initial_env={toolkit.graph(looping)["x"]: X})


@pytest.mark.parametrize("frees", [True, False])
def test_values_are_freed_after_their_last_use(frees):
    class Watch(toolkit.Interpreter):
        def call_function(self, target, args, kwargs):
            value = super().call_function(target, args, kwargs)
            self.sine = weakref.ref(value) if target is np.sin else self.sine
            return value

        def call_method(self, target, args, kwargs):
            assert (self.sine() is None) == frees
            return super().call_method(target, args, kwargs)

    assert Watch(straight, garbage_collect_values=frees).run(X) == straight(X)


def test_an_error_keeps_its_class_and_names_the_line():
    with pytest.raises(IndexError) as caught:
        toolkit.Interpreter(looping).run(X, 4)
    assert "total += x[i] ** 2" in caught.value.__notes__[0]


def test_a_transformer_may_compute_with_proxies():
    class Rewrite(toolkit.Transformer):
        def call_function(self, target, args, kwargs):
            if target is np.sin:
                return 1 - np.cos(args[0].T).clip(0, 0.7)
            return super().call_function(target, args, kwargs)

    new = Rewrite(straight).transform()
    assert inspect.signature(new) == inspect.signature(straight)
    assert new(X) == (2 * (1 - np.cos(X).clip(0, 0.7))).sum() + 3
    np.testing.assert_allclose(ax.grad(new)(X), [0, 2 * math.sin(1), 0])

    class Peek(toolkit.Transformer):
        def call_method(self, target, args, kwargs):
            return 1 if args[0] else 0

    with pytest.raises(ax.UnsupportedError, match="y has no value"):
        Peek(straight).transform()


def test_shapes_and_dtypes():
    def f(x):
        for k in range(1, 3):
            head = x[:k] * 2
            print(head)

    shapes = toolkit.ShapeProp(f)
    shapes.propagate(np.ones((3, 4), np.float32))
    assert shapes.graph["head"].meta == {"type": np.ndarray, "shape": (None, 4), "dtype": "f4"}


def test_a_generator_has_no_graph():
    def f():
        yield 1

    with pytest.raises(ax.UnsupportedError, match="yield 1"):
        toolkit.graph(f)


def mixed(x):
    y = np.sin(x) * x
    kind = np.result_type(y)
    print(kind)
    z = np.sort(y)
    return np.cos(z)


SUPPORT = toolkit.OperatorSupport([np.sin, np.cos, np.result_type, op.mul])


def test_split_demotes_and_drops_with_reasons():
    new = toolkit.split(mixed, SUPPORT, X)
    assert observe(new, (X,)) == observe(mixed, (X,))
    (part,) = new.parts
    assert exactly(part(X)) == exactly((np.sin(X) * X,))
    first, last = new.tracker["kind"]
    assert (first.place, last.place, last.cause.target) == ("native", "python", print)
    assert "cannot leave" in last.reason
    assert [event.node.name for event in new.tracker.causes("kind")] == ["kind", "print_1"]
    assert "1 of the 2 calls" in new.tracker[new.graph["cos"]][-1].reason


def test_parts_hold_loops_and_go_to_a_backend():
    arithmetic = toolkit.OperatorSupport([op.eq, op.getitem, op.pow, op.iadd])
    new = toolkit.split(looping, arithmetic, X, 3, backend=ax.jit(strict=True))
    assert len(new.parts) == 1
    assert new(X, 3) == looping(X, 3)


def test_support_by_dtype():
    singles = toolkit.OperatorSupport({np.sin: [np.float32], op.mul: None})
    assert toolkit.split(mixed, singles, X.astype(np.float32)).parts
    assert not toolkit.split(mixed, singles, X).parts


@pytest.mark.parametrize("from_environment", [False, True])
@pytest.mark.parametrize(
    "mode, chains", [(0, None), (1, []), (2, ["z"]), (3, ["z", "kind", "cos"])]
)
def test_dump_modes(mode, chains, from_environment, tmp_path, monkeypatch):
    path = tmp_path / "events.txt"
    if from_environment:
        for key, value in {"": mode, "_PATH": path, "_NODES": "z"}.items():
            monkeypatch.setenv(f"AST_XFORM_SPLIT_DUMP{key}", str(value))
    tracker = None if from_environment else toolkit.EventTracker(mode, path, ["z"])
    toolkit.split(mixed, SUPPORT, X, tracker=tracker)
    assert path.exists() == bool(mode)
    if mode:
        events, *sections = path.read_text().split("Causes of ")
        assert "sort is unsupported" in events
        assert [section.partition(":")[0] for section in sections] == chains


def test_an_unknown_dump_mode():
    with pytest.raises(ax.UnsupportedError, match="no dump mode 7"):
        toolkit.EventTracker(7)
