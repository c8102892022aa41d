"""Tables in globals have few guards, which still see every change that matters."""

import sys

import pytest

import ast_xform as ax

PROGRAM = """
__name__ = "tables"
ROWS, FIXED = [[1.0, 0.0], [2, 3.0]], ((1.0, 2.0), (3.0, 4.0))
FLUIDS = {f"fluid {k}": [float(k), (1.0, 2.0)] for k in range(300)}
FEW, OTHERS = dict.fromkeys("abcdefghij", 1.0), dict.fromkeys("abcdefghij", 2.0)

def f(x):
    density, (_, gain) = FLUIDS["fluid 7"]
    found = FLUIDS.get("steam", [0.5])[0] + ("ice" in FLUIDS)
    found += sum((FEW if x > 0 else OTHERS).values())
    return x * density * gain * FIXED[1][0] + found * x, ROWS[0][1], ROWS[1][0], len(ROWS[0])

def loss(x):
    return f(x)[0]
"""
CHANGES = [
    "ROWS[0][1] = -0.0",
    "ROWS[1][0] = 2.0",
    "ROWS[0].append(1.0)",
    "FIXED = ((1.0, 2.0), (5.0, 4.0))",
    "FLUIDS['fluid 7'][0] = 9.0",
    "FLUIDS['fluid 7'] = [7.0, (1.0, 3.0)]",
    "FLUIDS['steam'] = [4.0]",
    "FLUIDS['ice'] = None",
    "FLUIDS = {'fluid 7': [1.0, (1.0, 1.0)]}",
    "FEW['k'] = OTHERS['k'] = 1.0",
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen(change, module_from, compilations):
    module = module_from(PROGRAM)
    value, slope = ax.jit(module.f, strict=True), ax.grad(module.loss)
    before = repr(value(1.0)), slope(1.0)
    exec(change, vars(module))
    assert repr(value(1.0)) == repr(module.f(1.0)) != before[0]
    assert slope(1.0) == module.loss(1.0)

    compilations.restart()
    later = module_from(f"{PROGRAM}\n{change}\n")
    assert repr(ax.jit(later.f)(1.0)) == repr(module.f(1.0))


def test_entries_that_are_not_read_cost_nothing(module_from, compilations):
    ax.jit(module_from(PROGRAM).f)(1.0)
    compilations.restart()
    g = ax.jit((module := module_from(PROGRAM)).f)
    module.FLUIDS["fluid 8"] = object()
    assert g(1.0) == module.f(1.0)
    assert not compilations
    del module.FLUIDS["fluid 7"]
    with pytest.raises(KeyError):
        g(1.0)


def test_a_row_that_is_also_an_argument(module_from):
    module = module_from("ROWS = [[1.0, 2.0], [3.0, 4.0]]\ndef f(row): return row[0] - ROWS[0][0]")
    g = ax.jit(module.f, strict=True)
    assert [g(module.ROWS[0]), g([5.0, 2.0])] == [0.0, 4.0]


def test_an_import_on_a_rare_path(monkeypatch):
    def f(x):
        if x > 1:
            import colorsys

            return x * colorsys.ONE_THIRD
        return x

    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    g = ax.jit(f, strict=True)
    assert [g(0.5), g(3.0), g(6.0)] == [0.5, 1.0, 2.0]
