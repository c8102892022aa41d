"""What cannot be staged is refused while tracing; what depends on the data fails when it runs."""

import contextlib
import dataclasses
import functools
import math
import random

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import ast_xform as ax
from ast_xform.testing.recording import RecordingBackend

V = np.array([0.5, -1.5, 2.0])
SHARED, RNG = np.zeros(3), np.random.default_rng(0)
LOG, COUNTS, calls = [], {"n": 0}, 0
REFUSED = {}


def refused(*words):
    """The error has these words, and points at the line that is marked."""

    def register(fn):
        REFUSED[fn.__name__] = fn, words
        return fn

    return register


@refused("`y`", "only one branch")
def one_branch(x):
    if x[0] > 0:  # here
        y = x
    return y


@refused("`y`", "only inside a loop")
def only_in_a_loop(x):
    n = x[0]
    while n < 10:  # here
        n = y = n * 2
    return y


@refused("`x`", "shape (3,)", "shape (6,)")
def shape_changes(x):
    while x.sum() < 10:  # here
        x = np.concatenate([x, x])
    return x


@refused("`x`", "float64", "float32")
def dtype_changes(x):
    while x.sum() < 10:  # here
        x = x.astype(np.float32) * 2
    return x


@refused("the result", "None")
def falls_off_the_end(x):
    if x[0] > 0:  # here
        return x


@refused("`x`", "outside")
def writes_its_argument(x):
    x[0] = 1.0  # here


@refused("`row`", "outside")
def writes_a_view_of_its_argument(x):
    row = x[1:]
    row += 1  # here


@refused("`SHARED`", "outside")
def writes_a_global_array(x):
    SHARED[0] = x[0]  # here


@refused("`y`", "outside")
def writes_what_may_be_its_argument(x):
    y = x if x[0] > 0 else -x
    y[0] = 1.0  # here


@refused("`y`", "shares memory")
def reads_an_uncertain_alias(x):
    a, b = x + 1, x + 2
    y = a if x[0] > 0 else b
    y[0] = 1.0
    return a * 2  # here


@refused("`parts`", "shares memory")
def reads_after_writing_a_split(x):
    a = np.concatenate([x, x])
    parts = np.split(a, 2)
    parts[0][0] = 1.0
    return a + 1  # here


@refused("`out`", "side effect")
def appends_under_a_condition(x):
    out = []
    if x[0] > 0:
        out.append(1)  # here
    return len(out)


@refused("`LOG`", "side effect")
def appends_to_a_global(x):
    if x[0] > 0:
        LOG.append(1)  # here


@refused("`COUNTS['n']`", "side effect")
def counts_in_a_global(x):
    if x[0] > 0:
        COUNTS["n"] += 1  # here


@refused("`calls`", "side effect")
def rebinds_a_global(x):
    global calls
    if x[0] > 0:
        calls += 1  # here


@refused("`SHARED`", "side effect")
def writes_a_constant_to_a_global_array(x):
    if x[0] > 0:
        SHARED[0] = 1.0  # here


@refused("random", "side effect")
def draws_in_a_while_loop(x):
    v = x[0]
    while v < 10:
        v += random.random()  # here


@refused("`RNG`", "side effect")
def draws_from_a_generator(x):
    if x[0] > 0:
        return RNG.normal()  # here
    return 0.0


@refused("earlier loop")
def resumes_an_iterator(x):
    pairs = enumerate(x)
    for _, v in pairs:
        if v < 0:
            break
    return next(pairs)  # here


@refused("iterator", "side effect")
def advances_an_iterator(x):
    numbers = iter([1, 2])
    if x[0] > 0:
        next(numbers)  # here
    return next(numbers)


@refused("mask")
def selects_by_a_mask(x):
    return x[x > 0]  # here


@refused("slice")
def slices_by_a_value(x):
    return x[: np.argmax(x)]  # here


@refused("recursion")
def recurses_on_a_value(x):
    if x[0] > 100:  # here
        return x
    return recurses_on_a_value(2 * x)


@refused("too long to unroll", "slice")
def too_long(x):
    total = x[0]
    for i in range(100_000):
        total += x[:i].sum()  # here


@refused("caught")
def catches_a_traced_raise(x):
    try:
        if x[0] > 0:
            raise ValueError("positive")  # here
    except ValueError:
        return -x
    return x


@refused("match")
def matches_a_truth(x):
    match bool(x[0] > 0):  # here
        case True:
            return 1


@refused("`y`", "only one branch")
def deletes_on_one_branch(x):
    y = 1.0
    if x[0] > 0:  # here
        del y
    return y


@refused("string")
def makes_a_string(x):
    return len(f"{x[0]}")  # here


@refused("mask")
def tries_to_swallow_the_refusal(x):
    try:
        return x[x > 0][0]  # here
    except BaseException:
        return x


@refused("mask")
def returns_from_finally(x):
    try:
        return x[x > 0][0]  # here
    finally:
        return x


@ax.do_not_convert
def _logs(v):
    LOG.append(v)
    return v


@ax.do_not_convert
def _calls_a_counter(v):
    return v + _counts()


def _counts():
    global calls
    calls += 1
    return calls


@ax.do_not_convert
def _draws(v):
    return v + np.random.rand()


@ax.do_not_convert
def _stores(holder):
    holder["n"] += 1


TOTALS = np.zeros(2)


@ax.do_not_convert
def _writes_by_position(v):
    np.exp(TOTALS, TOTALS)
    return v


@refused("_writes_by_position", "side effect")
def unconverted_code_gives_an_output_by_position(x):
    return _writes_by_position(x) if x[0] > 0 else x  # here


class _Tally(property):
    pass


class Tallied:
    @_Tally
    def value(self):
        np.exp(TOTALS, TOTALS)
        return 1.0

    def __lt__(self, other):
        np.exp(TOTALS, TOTALS)
        return True


TALLIED = Tallied()


@refused("read-only")
def an_unconverted_property_gives_an_output_by_position(x):
    return x * TALLIED.value if x[0] > 0 else x  # here


@refused("read-only")
def a_comparison_gives_an_output_by_position(x):
    return x * len(sorted([TALLIED, TALLIED])) if x[0] > 0 else x  # here


@refused("_logs", "side effect")
def unconverted_code_appends(x):
    return _logs(x) if x[0] > 0 else x  # here


@refused("_calls_a_counter", "side effect")
def unconverted_code_counts(x):
    while x.sum() < 10:
        x = _calls_a_counter(x)  # here


@refused("_draws", "side effect")
def unconverted_code_draws(x):
    return _draws(x) if x[0] > 0 else x  # here


@refused("_stores", "side effect")
def unconverted_code_writes_to_its_argument(x):
    counts = {"n": 0}
    if x[0] > 0:
        _stores(counts)  # here


_cached_log = functools.cache(lambda: LOG.append(1))
_sourceless = eval("lambda: LOG.append(1)")


@dataclasses.dataclass
class Numbered:
    number: int = dataclasses.field(default_factory=_counts)


@refused("side effect")
def a_cached_function_appends(x):
    return _cached_log() if x[0] > 0 else None  # here


@refused("side effect")
def code_without_source_appends(x):
    return _sourceless() if x[0] > 0 else None  # here


@refused("_counts", "side effect")
def a_default_factory_counts(x):
    return Numbered().number if x[0] > 0 else 0  # here


class Body:
    def __init__(self, mass):
        self.mass = mass


@refused("which object `p`")
def asks_the_identity_of_a_choice(x):
    p = q = [x[0]]
    if x[0] > 0:
        p = [x[1]]
    return p is q  # here


@refused("which object `chosen`")
def looks_up_a_choice(x):
    chosen = first = Body(x[0])
    if x[0] > 0:
        chosen = Body(x[1])
    return {first: 1.0}.get(chosen, 0.0)  # here


@refused("`chosen`", "may or may not be")
def changes_a_choice(x):
    chosen = first = Body(x[0])
    if x[0] > 0:
        chosen = Body(x[1])
    chosen.mass = 0.0  # here
    return first.mass


class Noisy:
    def __lt__(self, other):
        LOG.append(1)
        return True

    @property
    def level(self):
        LOG.append(1)  # here


@refused("`LOG`", "side effect")
def a_property_appends(x):
    return Noisy().level if x[0] > 0 else None


@refused("__lt__", "side effect")
def a_library_calls_a_special_method(x):
    if x[0] > 0:
        sorted([Noisy(), Noisy()])  # here


@refused("mask")
def carries_a_selection(x):
    part = x[x > 0]
    if x[0] > 0:
        part = part * 2  # here
    return part.sum()


@refused("mask")
def joins_selections(x):
    return np.concatenate([x[x > 0], x]).sum()  # here


@refused("mask")
def adds_a_whole_array_to_a_selection(x):
    return (x[x > 0] + x).sum()  # here


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_names_the_variable_and_the_line(name, compiled):
    fn, words = REFUSED[name]
    with pytest.raises(ax.UnsupportedError) as caught:
        compiled(ax.to_graph(fn), V)
    assert all(word in caught.value.cause for word in words), caught.value
    assert caught.value.origin.file == __file__
    assert caught.value.origin.text.endswith("# here")
    assert (LOG, COUNTS, calls, SHARED.any()) == ([], {"n": 0}, 0, False)


def indexes(x, i):
    return x[i]


def writes(x, i):
    y = x.copy()
    y[i] = 0.0
    return y


def takes(x, i):
    return np.take(x, i)


def asserts(x, i):
    assert i < 3, f"{i} is too big"
    return x * i


def raises(x, i):
    if i > 2:
        raise KeyError(f"no entry {i}")
    return x * i


def leaves_the_domain(x, i):
    return math.sqrt(2 - i)


def takes_the_sine_of_infinity(x, i):
    return math.sin(math.inf if i > 2 else 0.0)


def divides(x, i):
    return 1 / (3 - int(i))


def overflows(x, i):
    return int(i) ** 41


def solves(x, i):
    return np.linalg.solve(np.array([[1.0, 2.0], [1.5, i]]), x[:2])


def inverts(x, i):
    return np.linalg.inv(np.array([[1.0, 2.0], [1.5, i]]))


def factors(x, i):
    return np.linalg.cholesky(np.array([[2.0, i], [i, 2.0]]))


def substitutes(x, i):
    return scipy.linalg.solve_triangular(np.array([[1.0, 2.0], [0.0, 3 - i]]), x[:2])


def takes_the_largest_of_none(x, i):
    return x[x > i].max()


def pairs_unequal_masks(x, i):
    y = x.copy()
    y[x > 1] = x[x > 2 - i]
    return y


def searches_past_the_end(x, i):
    while x[i] != 2.0:
        i += 1
    return i


@pytest.mark.parametrize(
    "fn",
    [indexes, writes, takes, asserts, raises, leaves_the_domain, divides, overflows]
    + [searches_past_the_end, takes_the_sine_of_infinity]
    + [takes_the_largest_of_none, pairs_unequal_masks],
)
def test_failures_that_depend_on_the_data(fn):
    graph = RecordingBackend().record(ax.to_graph(fn), V, 1)
    np.testing.assert_equal(graph(V, 1), fn(V, 1))
    with np.errstate(all="ignore"), pytest.raises(Exception) as caught:
        graph(V, 3)
    if fn is overflows:
        assert caught.type is OverflowError
    else:
        with pytest.raises(caught.type):
            fn(V, 3)
    assert __file__ in "".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


@pytest.mark.parametrize("fn", [solves, inverts, factors, substitutes])
def test_a_singular_matrix_fails(fn, jax):
    from jax.errors import JaxRuntimeError

    converted = ax.to_graph(fn)
    np.testing.assert_allclose(jax.jit(converted)(V, 1.0), fn(V, 1.0))
    with pytest.raises(np.linalg.LinAlgError):
        fn(V, 3.0)
    with pytest.raises(np.linalg.LinAlgError):
        converted(jax.numpy.asarray(V), jax.numpy.asarray(3.0))
    with pytest.raises(JaxRuntimeError, match="LinAlgError"):
        jax.jit(converted)(V, 3.0).block_until_ready()
    with contextlib.suppress(JaxRuntimeError):
        jax.effects_barrier()


def test_a_slice_that_would_be_clipped_fails():
    graph = RecordingBackend().record(ax.to_graph(lambda x, i: x[i : i + 2]), V, 1)
    np.testing.assert_equal(graph(V, 1), V[1:])
    for i in (2, -1):
        with pytest.raises(IndexError, match="slice"):
            graph(V, i)


def test_a_constant_index_out_of_range_raises_while_tracing(compiled):
    with pytest.raises(IndexError):
        compiled(ax.to_graph(lambda x: x[3]), V)


def test_a_function_that_the_framework_lacks(jax):
    with pytest.raises(ax.UnsupportedError, match="struve"):
        jax.jit(ax.to_graph(lambda x: scipy.special.struve(0, x)))(V)
