"""The public names, and converted code on Python values."""

import asyncio
import contextlib
import dataclasses
import inspect
import sys

import numpy as np
import pytest

import ast_xform as ax
from ast_xform.staging import allowed_modules
from ast_xform.staging.conversion import converted
from ast_xform.testing.recording import RecordingBackend
from tests.corpus import semantics
from tests.optimise.behaviour import observe
from tests.staging import programs


def record(fn, *args):
    return RecordingBackend().record(fn, *args)


@pytest.fixture(params=["plain", "staged"])
def mode(request):
    """With a back end that is tracing, Python values pass through the operators."""
    with RecordingBackend().registered() if request.param == "staged" else contextlib.nullcontext():
        yield


@pytest.mark.parametrize("case", semantics.CASES, ids=lambda case: case.fn.__name__)
def test_corpus(case, mode):
    assert observe(ax.to_graph(case.fn), case.args()) == observe(case.fn, case.args())


def clipped(x, /, limit: float = 1.0, *rest, scale=1.0, **options) -> float:
    """At most the limit."""
    if x > limit:
        x = limit
    return scale * x + len(rest) + len(options)


def test_metadata_and_every_kind_of_parameter(mode):
    fn = ax.to_graph(clipped)
    assert inspect.isfunction(fn) and inspect.signature(fn) == inspect.signature(clipped)
    assert (fn.__name__, fn.__doc__, fn.__module__) == ("clipped", clipped.__doc__, __name__)
    assert fn(5.0, 2.0, "a", scale=3.0, x=None) == 8.0


def test_source_is_the_converted_code(capsys):
    text = ax.source(ax.to_graph(clipped, verbose=True))
    assert 'stage.if_(stage.binary(x, "gt", limit), if_true' in text
    assert text == ax.to_code(clipped) and text.strip() == capsys.readouterr().err.strip()
    assert inspect.getsource(ax.to_graph(clipped)) in text
    assert "def force(self, x):" in ax.to_code(programs.Spring)


def test_code_grows_in_step_with_nesting():
    def nested(x):
        for i in range(x):
            if i:
                while x:
                    if x > i:
                        for j in range(i):
                            if j:
                                x -= 12345

    assert ax.to_code(nested).count("12345") == 1


def test_callees_are_converted_once():
    def make(k):
        return lambda x: x if x > k else k

    first, second = converted(make(1)), converted(make(2))
    assert first.__code__ is second.__code__ and (first(0), second(0)) == (1, 2)
    assert record(ax.to_graph(make(3)), 0)(1) == 3


def test_globals_and_cells_stay_live(mode):
    level = 1
    fn = ax.to_graph(lambda x: x if x > level else level)
    level = 5
    assert fn(3) == 5


def test_class():
    cls = ax.to_graph(programs.Damped)
    assert cls is not programs.Damped and cls.__name__ == "Damped"
    assert isinstance(cls(2.0), programs.Spring)
    for method in ("__call__", "force"):
        graph = record(getattr(cls(2.0), method), 1.0)
        for x in (1.5, 0.0, -1.0):
            assert graph(x) == getattr(programs.Damped(2.0), method)(x)


def test_members_of_every_kind():
    @ax.to_graph
    @dataclasses.dataclass(frozen=True)
    class Ramp:
        x: float

        @property
        def height(self):
            return self.x if self.x > 0 else 0.0

        @staticmethod
        def sign(x):
            return 1 if x > 0 else -1

        @classmethod
        def of(cls, x):
            return cls(x if x < 9 else 9.0).height

    assert Ramp(1.0) == Ramp(1.0) and len({Ramp(1.0), Ramp(1.0)}) == 1
    graph = record(lambda x: (Ramp.of(x), Ramp.sign(x)), 1.0)
    assert [graph(x) for x in (-1.0, 20.0)] == [(0.0, -1), (9.0, 1)]


def test_bad_entities():
    with pytest.raises(ax.UnsupportedError, match="no methods"):
        ax.to_graph(programs.Tally)
    with pytest.raises(TypeError):
        ax.to_graph(3)
    with pytest.raises(ax.SourceNotFoundError):
        ax.to_graph(eval("lambda x: x"))
    with pytest.raises(TypeError):
        ax.convert(recursiv=False)


def relu(x):
    return x if x > 0 else 0.0


def test_what_is_left_unconverted():
    @ax.do_not_convert
    def opted_out(x):
        return x if x > 0 else 0.0

    assert record(ax.to_graph(lambda x: relu(x)), 1.0)(-1.0) == 0.0
    for fn in (
        ax.to_graph(lambda x: relu(x), recursive=False),
        ax.to_graph(lambda x: opted_out(x)),
    ):
        with pytest.raises(ax.UnsupportedError, match="not converted"):
            record(fn, 1.0)
    allowed_modules.add("tests.staging.programs")
    try:
        with pytest.raises(ax.UnsupportedError, match="not converted"):
            record(ax.to_graph(lambda x: programs.ladder(x)), 1.0)
    finally:
        allowed_modules.clear()


def test_an_unconverted_callee_still_writes_to_its_callers_array():
    def fn(x):
        y = x.copy()
        for _ in range(3):
            programs._scale_tail(y, 2.0)
        return y

    graph = record(ax.to_graph(fn, recursive=False), programs.V)
    np.testing.assert_equal(graph(programs.V), fn(programs.V))


def test_only_a_function_that_reads_its_frame_keeps_its_code():
    def named_like_a_builtin(x):
        eval = 2 * x
        return eval if eval > 0 else 0.0

    def reads_its_frame(x):
        if x is not None:
            return len(locals())

    assert record(ax.to_graph(named_like_a_builtin), 1.0)(-1.0) == 0.0
    assert record(ax.to_graph(reads_its_frame), 1.0)(1.0) == 1


def test_convert_is_lazy_and_converted_call_is_one_call():
    assert ax.convert(eval("lambda x: x + 1"))(1) == 2
    for fn in (ax.convert()(relu), ax.convert(relu), lambda x: ax.converted_call(relu, (x,), {})):
        assert [record(fn, 1.0)(x) for x in (2.0, -2.0)] == [fn(2.0), fn(-2.0)] == [2.0, 0.0]


def test_passes_and_hints():
    def power(x, n):
        unused = 2 + 3
        y = 1.0
        for _ in range(n):
            y = y * x if y < 100 else y
        return y

    fn = ax.to_graph(power, passes=None, arg_values={"n": 3})
    assert "unused" not in inspect.getsource(fn)
    assert (fn(2.0, 3), fn(2.0, 4)) == (8.0, 16.0)
    assert record(lambda x: fn(x, 3), 1.0)(2.0) == 8.0
    assert record(fn, 1.0, 1)(2.0, 4) == 16.0


def test_print_happens_each_time_the_graph_gets_there(compiled, capsys):
    def report(x):
        print("start")
        for i in range(3):
            if x[i] > 0:
                print(f"x[{i}] = {x[i]:.2f}", [i], x[:2], sep="; ")

    report(programs.V)
    want = capsys.readouterr().out
    graph = compiled(ax.to_graph(report), programs.V)
    assert not capsys.readouterr().out
    graph(programs.V), graph(programs.V)
    assert capsys.readouterr().out == 2 * want


def test_generators_and_coroutines():
    def running_sums(xs):
        total = 0.0
        for x in xs:
            total = total + (x if x > 0 else 0.0)
            yield total

    async def twice(x):
        return 2 * x

    sums = ax.to_graph(running_sums)
    assert inspect.isgeneratorfunction(sums) and asyncio.run(ax.to_graph(twice)(2)) == 4
    graph = record(ax.to_graph(lambda x: list(sums(x))), programs.V)
    assert graph(programs.V) == list(sums(programs.V))
    with pytest.raises(ax.UnsupportedError, match="generator"):
        record(lambda x: list(sums(x)), programs.V)


def test_no_staged_value_outlives_the_call(mode):
    def fill(log, holder):
        made = np.ones(2)
        log.append({"made": made})
        holder.made = made
        return lambda: made

    log, holder = [], programs.Spring(1.0)
    read = ax.to_graph(fill)(log, holder)
    assert type(holder.made) is np.ndarray and holder.made is log[0]["made"] is read()


def test_composes_with_the_other_transforms():
    fn = ax.to_graph(programs.ladder)
    assert ax.grad(fn)(3.0) == ax.jit(ax.grad(fn), strict=True)(3.0) == 6.0
    assert record(ax.to_graph(ax.jit(programs.ladder)), 1.0)(-3.0) == 4.0
    assert record(ax.to_graph(fn), 1.0)(-3.0) == 4.0


def test_a_function_that_looks_for_its_caller_finds_it():
    def caller_name():
        return sys._getframe(1).f_code.co_name

    assert ax.to_graph(caller_name)() == "test_a_function_that_looks_for_its_caller_finds_it"
