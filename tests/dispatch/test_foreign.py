"""Kinds of code that other packages are made of, against finite differences."""

import numba
import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.transform import Rotation

import ast_xform as ax
from ast_xform.testing import check_grads

X = np.array([0.3, 0.55, 0.8])


def cube(v, scale=1.0):
    return scale * v**3


def generated(text):
    namespace = {"cube": cube}
    exec(text, namespace)
    return namespace["wrapper"]


FORWARDS = generated(
    "def wrapper(v, *rest, scale=2.0, **more): return cube(v, *rest, scale=scale, **more)"
)
UNPACKS = generated("def wrapper(v): return cube(*v)")


@numba.vectorize
def soft_step(a, b):
    return a * b if a > 0.5 else b


class Signal(np.ndarray):
    def __array_finalize__(self, source):
        self.unit = getattr(source, "unit", None)


class Metres(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        plain = [np.asarray(value) for value in inputs]
        return super().__array_ufunc__(ufunc, method, *plain, **options).view(Metres)

    def __mul__(self, other):
        return super().__mul__(other)


def array_with_units(x):
    return (x.view(Metres) * x).view(np.ndarray)


def vectorized_over_objects(x):
    return np.vectorize(lambda table, v: table["law"](v))({"law": cube}, x)


def polynomial_objects(x):
    return np.polymul(np.poly1d(x), np.poly1d(x[:2])).coeffs, np.sin.__call__(x)


def present_values(x):
    def discounted(rate, flows):
        return np.sum(flows / (1 + rate) ** np.arange(0, len(flows)))

    return discounted(0.1, x * 2) / discounted(x[0], x * 3)


def generated_wrapper(x):
    return FORWARDS(x, scale=x[0])


def numba_ufunc(x):
    return soft_step(x, x[0]) + soft_step(x[1], x[2])


def attribute_of_a_fortran_routine(x):
    (routine,) = scipy.linalg.get_lapack_funcs(["gesv"], [x])
    return x * x if routine.typecode == "d" else x


def rotations(x):
    turn = Rotation.from_rotvec(x) * Rotation.from_euler("zyx", x).inv()
    return turn.apply(x), turn.as_matrix(), turn.as_quat()


def matrices(x):
    m = np.matrix(np.outer(x, x) + np.eye(3))
    m[0, 1] = x[2]
    m += m.T * m[0, 0]
    return np.asarray(m.I * m.sum(axis=1)), np.multiply(m, m)[1, 2], np.asarray(np.sin(m)[0])


def array_with_attributes(x):
    signal = (x * x).view(Signal)
    signal.unit = 2.0
    doubled = np.exp(signal) + signal[::-1]
    return sum(doubled) * doubled.unit + float(doubled.mean())


def sums_and_views(x):
    m = np.outer(x, x[:2])
    view = m.T.ravel("F").reshape(2, 3)
    m[0] *= x[1]
    return view.mean(-1), np.sum(m, 0, keepdims=True), np.mean(m.T.ravel()), m.clip(0.1, 0.3)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "fn",
    [
        *(generated_wrapper, numba_ufunc, attribute_of_a_fortran_routine, rotations, matrices),
        *(
            array_with_attributes,
            polynomial_objects,
            array_with_units,
            vectorized_over_objects,
            sums_and_views,
        ),
    ],
)
def test_derivatives(fn):
    if fn is rotations:
        pytest.importorskip("scipy", "1.17")  # before which rotations have no source
    check_grads(fn, [X])
    forward, reverse = [ax.jacobian(fn, mode=mode).dispatched(X) for mode in ("forward", "reverse")]
    for a, b in zip(forward, reverse, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-12)


def test_generated_code_that_reads_an_array_is_refused():
    with pytest.raises(ax.NoDerivativeError):
        ax.grad(lambda x: UNPACKS(x[:2]))(X)


def test_clip_shares_a_tie():
    gradient = ax.grad(lambda x: np.clip(x, 0.3, 0.7).sum()).dispatched(X)
    np.testing.assert_array_equal(gradient, [0.5, 1, 0])


def test_a_forbidden_cast_names_the_operation():
    def fn(x):
        counts = np.zeros(3, int)
        counts += x
        return counts.sum() * x[0]

    with pytest.raises(TypeError, match="ufunc 'add' output"):
        ax.grad(fn)(X)


def test_a_draw_leaves_the_stream_as_numpy_does():
    def fn(x, rng):
        return rng.normal(x[0], x[1]) + rng.uniform(0, x).sum() + rng.random()

    gradient, ours, plain = (
        ax.value_and_grad(fn),
        np.random.default_rng(1),
        np.random.default_rng(1),
    )
    for _ in range(2):
        assert gradient(X, ours)[0] == pytest.approx(fn(X, plain))


def test_pandas():
    pd = pytest.importorskip("pandas")

    class Fit:
        def __init__(self, x):
            self.x = x

        @pd.util.cache_readonly
        def squares(self):
            return self.x**2

    def fn(x):
        frame = pd.DataFrame({"a": x, "b": X}).assign(c=lambda d: d.a * d.b * d.a)
        return frame.mean().sum() + frame.c.pct_change().dropna().std() + Fit(x).squares

    check_grads(fn, [X])


def test_two_ranges_of_one_length():
    x = np.linspace(0.2, 1, 6)
    np.testing.assert_allclose(ax.grad(present_values)(x), ax.grad(present_values).dispatched(x))


def test_a_dtype_by_name_and_a_rebound_array_with_no_axes():
    def fn(x, count):
        count = count * np.ones_like(x[0]) * 1.5
        total = np.asarray(2)
        total = total * x[1]
        return np.sum(x.astype("float64") ** 2) * count + total

    count = np.array(2.0)
    np.testing.assert_allclose(ax.grad(fn)(X, count), 6 * X + [0, 2, 0])
    assert count == 2
