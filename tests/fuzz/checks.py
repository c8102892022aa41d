"""One check for each transform or stack of transforms. A wrong result fails an assertion."""

import dataclasses

import numpy as np

import ast_xform as ax
from ast_xform.testing.recording import RecordingBackend
from tests.optimise.behaviour import observe

_MEMBERS = 3


class Undecided(Exception):
    """The program says nothing about the transform. The argument says why."""


def _plain(fn, args):
    try:
        return fn(*args)
    except (ArithmeticError, IndexError, NameError, TypeError, ValueError, AttributeError):
        raise Undecided("the program raises") from None


def _close(got, want, tolerance=1e-8):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def _flat(values):
    return np.concatenate([np.ravel(value) for value in values])


def _on_copies(fn):
    def copying(*args):
        return fn(*[arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args])

    return copying


def _directions(case):
    random, args = np.random.default_rng(case.seed), case.args()
    drawn = {k: random.normal(size=np.shape(args[k])) for k in case.wrt}
    return {k: v if v.ndim else float(v) for k, v in drawn.items()}


def _slope(case, fn, found, member=0):
    """Compare with central differences, unless no step gives them twice over."""
    directions, estimates = _directions(case), []

    def moved(by):
        args = enumerate(case.args(member))
        return _plain(fn, [x + by * directions[k] if k in directions else x for k, x in args])

    for step in (1e-6, 1e-7, 1e-8):
        ahead, here, behind = moved(step), moved(0.0), moved(-step)
        estimates.append((ahead - behind) / (2 * step))
        tolerance = 1e-5 * np.max(np.abs(estimates[-1])) + 1e-14 / step * (1 + np.max(np.abs(here)))
        if np.all(np.abs(found - estimates[-1]) <= tolerance):
            return
    bend = np.max(np.abs(ahead + behind - 2 * here)) / step
    if not (bend < 100 * tolerance and np.allclose(*estimates[1:], rtol=0, atol=tolerance)):
        raise Undecided("the program is not smooth here")
    raise AssertionError(f"the slope is {found}, and differences give {estimates[0]}")


def _along(case, gradients):
    return sum(np.sum(g * v) for g, v in zip(gradients, _directions(case).values(), strict=True))


def _same(transform):
    return transform


def optimize(case):
    args = dict(zip(case.fn.__code__.co_varnames, case.args()))
    types = {name: arg if isinstance(arg, np.ndarray) else type(arg) for name, arg in args.items()}
    values = {name: arg for name, arg in args.items() if not isinstance(arg, np.ndarray)}
    classes = {name: type(arg) for name, arg in args.items()}
    hints = [{}, {"arg_types": classes}, {"arg_types": types, "arg_values": values}][case.seed % 3]
    assert observe(ax.optimize(case.fn, **hints), case.args()) == observe(case.fn, case.args())


def operators(case):
    """Python values, through the operators that `to_graph` calls while a framework traces."""
    with RecordingBackend().registered():
        got, want = observe(ax.to_graph(case.fn), case.args()), observe(case.fn, case.args())
    if (got[0], want[0]) == (NameError, UnboundLocalError):  # a block reads through a cell
        got = (want[0], *got[1:])
    assert got == want


def to_graph(case):
    fn, kinds = case.fn, [type(arg) for arg in case.args()]

    def whole(*args):
        own = [arg.copy() if kind is np.ndarray else kind(arg) for arg, kind in zip(args, kinds)]
        value = fn(*own)
        return np.concatenate([[value], *[np.ravel(arg) for arg in own]])

    wanted = [_plain(whole, case.args(member)) for member in range(_MEMBERS)]
    try:
        graph = RecordingBackend().record(ax.to_graph(whole), *case.args())
    except ax.UnsupportedError:
        raise Undecided("refused") from None
    for member, want in enumerate(wanted):
        _close(graph(*case.args(member)), want)


def jit(case):
    ours, theirs = case.args(), case.args()
    want = _plain(case.fn, theirs)
    _close(_flat([ax.jit(case.fn)(*ours), *ours]), _flat([want, *theirs]))


def grad(case, outer=_same, inner=_same):
    ours, theirs = case.args(), case.args()
    want = _plain(case.fn, theirs)
    value, gradients = outer(ax.value_and_grad(inner(case.fn), case.wrt))(*ours)
    after = [case.args()[k] if k in case.wrt else arg for k, arg in enumerate(theirs)]
    _close(_flat([value, *ours]), _flat([want, *after]))
    _slope(case, case.fn, _along(case, gradients))


def grad_alone(case, outer=_same):
    """Without the value, whose sums may then be taken in any order."""
    _plain(case.fn, case.args())
    _slope(case, case.fn, _along(case, outer(ax.grad(case.fn, case.wrt))(*case.args())))


def jvp(case, outer=_same):
    want = _plain(case.fn, case.args())
    pushed = outer(ax.autodiff(case.fn, case.wrt, mode="forward", preserve_result=True))
    value, slope = pushed(*case.args(), *_directions(case).values())
    _close(value, want)
    _slope(case, case.fn, slope)


def second(case, outer=_same):
    """Forward mode over reverse mode, against differences of the gradient."""
    _plain(case.fn, case.args())
    gradient = ax.grad(case.fn, case.wrt[0])
    pushed = outer(ax.autodiff(gradient, case.wrt, mode="forward"))
    _slope(case, gradient.dispatched, pushed(*case.args(), *_directions(case).values()))


def jacobian(case, outer=_same):
    _plain(case.fn, case.args())
    case = dataclasses.replace(case, wrt=case.wrt[::2])  # a matrix has too many columns
    columns = outer(ax.jacobian(_on_copies(case.fn), case.wrt, mode="forward"))(*case.args())
    _slope(case, case.fn, _along(case, columns))


def _batch(case):
    members = [case.args(member) for member in range(_MEMBERS)]
    return [np.stack(column) for column in zip(*members)]


def vmap(case, outer=_same):
    want = [_plain(case.fn, case.args(member)) for member in range(_MEMBERS)]
    _close(outer(ax.vmap(_on_copies(case.fn)))(*_batch(case)), want)


def vmap_grad(case, outer=_same):
    for member in range(_MEMBERS):
        _plain(case.fn, case.args(member))
    gradients = outer(ax.vmap(ax.grad(_on_copies(case.fn), case.wrt)))(*_batch(case))
    for member in range(_MEMBERS):
        _slope(case, case.fn, _along(case, [g[member] for g in gradients]), member)


def grad_vmap(case, outer=_same):
    for member in range(_MEMBERS):
        _plain(case.fn, case.args(member))
    batched = ax.vmap(_on_copies(case.fn))
    gradients = outer(ax.grad(lambda *args: np.sum(batched(*args)), case.wrt))(*_batch(case))
    for member in range(_MEMBERS):
        _slope(case, case.fn, _along(case, [g[member] for g in gradients]), member)


def _dispatched(transform):
    return transform.dispatched


# These take any program. The others need one that is smooth and does not print.
TAKE_WILD = ("optimize", "operators")
CHECKS = {
    "optimize": optimize,
    "operators": operators,
    "to_graph": to_graph,
    "grad": grad,
    "jvp": jvp,
    "vmap": vmap,
    "dispatched-grad": lambda case: grad(case, _dispatched),
    "dispatched-jvp": lambda case: jvp(case, _dispatched),
    "grad-optimize": lambda case: grad(case, inner=ax.optimize),
    "second": second,
    "jacobian": jacobian,
    "vmap-grad": vmap_grad,
    "grad-vmap": grad_vmap,
    "jit": jit,
    **{
        f"jit-{check.__name__.replace('_', '-')}": lambda case, check=check: check(case, ax.jit)
        for check in (grad, grad_alone, jvp, vmap, second, jacobian, vmap_grad, grad_vmap)
    },
}
GROUPS = {
    "python": ["optimize", "operators", "to_graph", "grad", "jvp", "vmap"],
    "stacked": [name for name in list(CHECKS)[6:] if not name.startswith("jit")],
    "native": [name for name in CHECKS if name.startswith("jit")],
}
