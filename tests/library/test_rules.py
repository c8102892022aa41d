"""Every registered function against finite differences: both modes, to second order."""

import numpy as np
import pytest
from scipy import interpolate, sparse

import ast_xform as ax
from ast_xform.core.records import lookup
from ast_xform.testing import check_grads, check_rule
from tests.library.catalogue import EXAMPLES, library_records
from tests.library.listing import PAGE, page

pytestmark = pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional|logm result")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.text)
def test_rule(example, function_of):
    fn, args, keywords, wrt = example.outermost()
    if args and lookup(fn) and not example.is_composite:
        check_rule(fn, *args, wrt=wrt, **keywords)
    else:
        wrt = [example.parameters.index(name) for name in example.varied]
        check_grads(function_of[example], example.arguments(), wrt=wrt)


def test_every_function_has_an_example():
    covered = {id(example.outermost()[0]) for example in EXAMPLES}
    # These build the objects that other examples use.
    builders = sparse.csr_array.__init__, sparse.coo_array.__init__, interpolate.make_interp_spline
    covered |= set(map(id, builders))
    assert [record.name for record in library_records() if id(record.fn) not in covered] == []


def test_the_list_of_functions_is_current():
    assert PAGE.read_text() == page(), "run python -m tests.library.listing"


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) >= "2.5.0", reason="NumPy refuses them")
@pytest.mark.parametrize("other", [np.array([3.0, 1.0]), np.array([3.0, 1.0, 2.0])])
def test_cross_products_of_planar_vectors(other):
    def f(v):
        return np.cross(v, other)

    expected = np.stack([f(unit) for unit in np.eye(2)], axis=-1)
    np.testing.assert_allclose(ax.jacobian(f)(np.ones(2)), expected)
