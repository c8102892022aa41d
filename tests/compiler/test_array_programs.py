import numpy as np
import pytest

import ast_xform as ax
from tests.compiler.array_programs import FIRST_ON_ELEMENTS, arguments, program
from tests.compiler.checks import assert_same

WRT = (0, 1, 2)
ON_ELEMENTS = range(FIRST_ON_ELEMENTS, FIRST_ON_ELEMENTS + 12)
ONCE_WRONG = [8, 22, 65, 297]


@pytest.mark.parametrize("seed", [*range(100, 160), *ONCE_WRONG])
def test_generated_python(seed, module_from):
    g = ax.value_and_grad(module_from(program(seed)).f, WRT)
    ours, theirs = arguments(seed), arguments(seed)
    assert_same(g(*ours), g.dispatched(*theirs))
    assert_same(ours, theirs)


@pytest.mark.parametrize("seed", [*range(200, 220), *ON_ELEMENTS, *ONCE_WRONG])
def test_native_code(seed, module_from):
    f = module_from(program(seed)).f
    g = ax.grad(f, WRT)
    assert_same(ax.jit(g)(*arguments(seed)), g.dispatched(*arguments(seed)))
    ours, theirs = arguments(seed), arguments(seed)
    np.testing.assert_allclose(ax.jit(f)(*ours), f(*theirs), rtol=1e-9, atol=1e-12)
    assert_same(ours, theirs)
