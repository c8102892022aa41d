import numpy as np
import pytest

import ast_xform as ax
from ast_xform.dispatch.tape.trees import leaves
from ast_xform.testing.recording import RecordingBackend
from tests.staging import masked, objects, programs  # noqa: F401 (they add to PROGRAMS)
from tests.staging.programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_graph_gives_the_plain_result(name, compiled):
    fn, calls = PROGRAMS[name]
    graph = compiled(ax.to_graph(fn), *calls[0])
    for args in calls:
        with np.errstate(all="ignore"):
            got, want = leaves(graph(*args)), leaves(fn(*args))
        assert len(got) == len(want)
        for mine, theirs in zip(got, want):
            single = np.asarray(theirs).dtype == np.float32
            np.testing.assert_allclose(mine, theirs, rtol=1e-6 if single else 1e-11, atol=1e-13)
            assert np.shape(mine) == np.shape(theirs)
            if isinstance(theirs, np.ndarray | np.generic):
                assert mine.dtype == theirs.dtype


@pytest.mark.parametrize(
    "fn",
    [
        programs.break_continue_else,
        programs.appended_lists_are_stacked,
        programs.callee_writes_to_its_callers_array,
        programs.state_in_objects_and_closures,
    ],
)
def test_counted_loops_are_scans(fn):
    names = RecordingBackend().record(ax.to_graph(fn), programs.V).names()
    assert names.count("scan") == 1 and "while" not in names


def test_graph_does_not_grow_with_the_trip_count():
    def smooth(x):
        out, level = [], 0.0
        for i in range(len(x) - 2):
            level = 0.5 * level + x[i : i + 3].mean()
            out.append(level)
        return np.array(out)

    graphs = [RecordingBackend().record(ax.to_graph(smooth), np.ones(n)) for n in (10, 500)]
    assert graphs[0].names() == graphs[1].names()
    assert "callback" not in graphs[0].names()  # the indices are proved to be in range
    np.testing.assert_allclose(graphs[1](np.arange(500.0)), smooth(np.arange(500.0)))
