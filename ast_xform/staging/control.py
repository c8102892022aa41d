"""The operators for control flow. Each runs as Python until its test is traced."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ast_xform.staging import looping, protocols
from ast_xform.staging.arithmetic import not_, truth
from ast_xform.staging.calls import callee
from ast_xform.staging.objects import require_identity
from ast_xform.staging.regions import Scope, branch
from ast_xform.staging.sequences import Indexed, indexed
from ast_xform.staging.session import Place, Refusal, refuse, refuse_error, running, variables
from ast_xform.staging.values import (
    Staged,
    arrays_in,
    holds_traced,
    is_traced,
    kind_of,
    read,
    staged,
)

Block = Callable[[], Any]
MOST_UNROLLED = 2048  # passes, in all the loops of a call that cannot be staged as loops
_LONGEST_MASKED_SCAN = 10_000  # a longer loop that can stop early is not worth running to its end
_ATTEMPTS = 2  # the first pass often changes a type, as when `total = 0` becomes an array


def _nothing() -> None:
    pass


def if_(
    test: Any,
    if_true: Block | None,
    if_false: Block | None = None,
    state: Sequence[str] = (),
    unbound: Sequence[str] = (),
) -> None:
    if test is not True and test is not False and type(test := truth(test)) is Staged:
        scope = Scope([if_true, if_false], state, unbound)
        branch(test, if_true or _nothing, if_false or _nothing, scope)
    elif block := if_true if test else if_false:
        block()


def choose(test: Any, if_true: Block, if_false: Block) -> Any:
    if type(test) is not bool and type(test := truth(test)) is Staged:
        return branch(test, if_true, if_false, Scope(()))
    return if_true() if test else if_false()


def and_(left: Any, right: Block) -> Any:
    return choose(left, right, lambda: left)


def or_(left: Any, right: Block) -> Any:
    return choose(left, lambda: left, right)


def both(left: Any, right: Block) -> Any:
    """`and`, where only the truth of the result matters."""
    if type(left := truth(left)) is Staged:
        return branch(left, lambda: truth(right()), lambda: False, Scope(()))
    return left and right()


def either(left: Any, right: Block) -> Any:
    """`or`, where only the truth of the result matters."""
    if type(left := truth(left)) is Staged:
        return branch(left, lambda: True, lambda: truth(right()), Scope(()))
    return left or right()


def sum_if(fn: Any, terms: Any, is_list: bool = False) -> Any:
    """`fn(term() for test, term in terms if test)`, where `fn` is probably `sum`."""
    if fn is not sum or running.session is None:
        kept = (term() for test, term in terms if test)
        return callee(fn)(list(kept) if is_list else kept)
    known: list[Any] = []
    for test, term in terms:
        if type(test := truth(test)) is Staged:
            total = callee(sum)(known)
            known = [_plus_if(test, total, term)]
        elif test:
            known.append(term())
    return callee(sum)(known)


def _plus_if(test: Staged, total: Any, term: Block) -> Any:
    return choose(test, lambda: protocols.binary(total, "add", term()), lambda: total)


def is_(left: Any, right: Any) -> Any:
    """After a traced condition, which object a variable holds may be traced too."""
    if left is not right and type(left) is type(right) and running.session is not None:
        require_identity(left)
        require_identity(right)
    if left is right or not (is_traced(left) or is_traced(right)):
        return left is right
    for one, other in (left, right), (right, left):
        if type(other) is bool and kind_of(one) == "number" and one.dtype == bool:
            return one == other
    if type(left) is type(right) is Staged and right.buffer in left.buffer.partners:
        refuse("whether these are the same array depends on a traced value")
    return False


def subject(value: Any) -> Any:
    """What a `match` tests against `True` or `False`, which it does by identity."""
    if any(kind_of(item) == "number" and item.dtype == bool for item in arrays_in(value)):
        refuse("a `match` statement is given a traced truth value", "Use `if`.")
    return value


def holds(test: Any) -> bool:
    """The test of an `assert`. A traced one is checked when the graph runs."""
    if type(test := truth(test)) is Staged:
        running.session.check(read(not_(test)), AssertionError, "an assertion failed")
        return True
    return bool(test)


def handled(error: Any) -> Any:
    """What is raised for an `except` clause of the same function, which a graph cannot jump to."""
    if running.session is not None and running.session.region is not None:
        error = error() if isinstance(error, type) else error
        running.session.handled = error
    return error


def handling() -> None:
    """Start an `except` clause, which must not catch what only staging raises."""
    error = sys.exception()
    if isinstance(error, Refusal):
        raise error
    if running.session is not None and isinstance(error, running.session.backend.errors):
        refuse_error(error, "Python needs the value of something that is traced")


def _lowered(body: Callable[..., None], stop: str | None) -> Place | None:
    """The flag that ends a loop, which starts as false."""
    if stop is None:
        return None
    flag = variables(body)[stop]
    flag.set(False)
    return flag


def while_(
    test: Block,
    body: Block,
    state: Sequence[str] = (),
    stop: str | None = None,
    unbound: Sequence[str] = (),
) -> None:
    flag = _lowered(body, stop)

    def one_pass() -> Any:
        body()
        stopped = flag is not None and flag.get()
        return truth(test() if stopped is False else both(not_(stopped), test))

    going = truth(test())
    while going is True:
        going = one_pass()
    if going is not False:
        looping.while_loop(going, one_pass, Scope([test, body], state, unbound))


def for_(
    iterable: Any,
    body: Callable[[Any], None],
    state: Sequence[str] = (),
    stop: str | None = None,
    unbound: Sequence[str] = (),
    appends: Sequence[str] = (),
) -> None:
    session = running.session
    iterable = protocols.iterable(iterable)
    loop = _For(body, state, stop, unbound, appends)
    if session is not None and isinstance(iterable, Iterator):
        session.changing(iterable, "advancing the iterator {}")
    if session is None or (source := indexed(iterable)) is None:
        loop.over_iterator(iterable)
    else:
        loop.over_sequence(source)
        if is_traced(source.length) or (loop.flag is not None and is_traced(loop.flag.get())):
            source.advance_to(None)


class _For:
    def __init__(
        self,
        body: Callable[[Any], None],
        state: Sequence[str],
        stop: str | None,
        unbound: Sequence[str],
        appends: Sequence[str],
    ) -> None:
        self.body, self.state, self.unbound, self.appends = body, state, unbound, appends
        self.flag = _lowered(body, stop)

    def one_pass(self, item: Callable[[], Any]) -> None:
        stopped = self.flag is not None and self.flag.get()
        if stopped is False:
            self.body(item())
        else:
            branch(stopped, _nothing, lambda: self.body(item()), self.scope())

    def scope(self) -> Scope:
        return Scope([self.body], self.state, self.unbound)

    def over_iterator(self, iterable: Any) -> None:
        if self.flag is None:
            for item in iterable:
                self.body(item)
            return
        for item in iterable:
            self.one_pass(itertools.repeat(item).__next__)
            if (stopped := self.flag.get()) is True:
                break
            if stopped is not False and not hasattr(iterable, "__len__"):
                refuse(
                    "a traced condition leaves this loop over an iterator, which Python advances",
                    "Loop over a range, a list or an array.",
                )

    def over_sequence(self, source: Indexed) -> None:
        """Run in Python while nothing is traced, and stage the passes that are left."""
        session, failures = running.session, list[Refusal]()
        if is_traced(source.length):
            return self.stage_while(source)
        operations = session.operations
        is_due = source.length > 1 and self.starts_traced()
        while source.position < source.length:
            if is_due and len(failures) < _ATTEMPTS and source.length - source.position > 1:
                merged = dict(session.merged)
                try:
                    return self.stage(source)
                except Refusal as refusal:
                    session.refusal, session.merged = None, merged
                    failures.append(refusal)
            if failures:
                self.count_unrolled(failures, source.length - source.position)
            if self.flag is None:
                self.body(next(source))
            else:
                self.one_pass(itertools.repeat(next(source)).__next__)
                if self.flag.get() is True:
                    break
            is_due = is_due or session.operations != operations
        return None

    def starts_traced(self) -> bool:
        """Whether the loop carries something traced from the start."""
        places = variables(self.body)
        return holds_traced([places[name].get() for name in self.state])

    def count_unrolled(self, failures: list[Refusal], left: int) -> None:
        session = running.session
        session.unrolled += 1
        if len(failures) == _ATTEMPTS and session.unrolled + left > MOST_UNROLLED:
            error = failures[-1].error
            cause = f"{error.cause}, and the loop is too long to unroll"
            refuse(cause, error.advice, error.origin)

    def stage(self, source: Indexed) -> None:
        first, count = source.position, source.length - source.position
        if self.flag is not None and count > _LONGEST_MASKED_SCAN:
            return self.stage_while(source)
        scope = self.scope()
        lists = looping.collectable(scope, self.appends)

        def body(k: Any) -> None:
            self.one_pass(lambda: source.item(k + first if first else k))

        looping.scan(body, count, scope, lists)
        source.advance_to(source.length)
        return None

    def stage_while(self, source: Indexed) -> None:
        session = running.session
        count: Any = staged(session.constant([source.position]))
        most = source.length.bounds if type(source.length) is Staged else (0, source.length)

        def going() -> Any:
            more = count[0] < source.length
            return more if self.flag is None else both(not_(self.flag.get()), lambda: more)

        def one_pass() -> Any:
            k = staged(read(count[0]), "number")
            k.bounds = (0, most[1] - 1) if most else None
            count[0] += 1
            self.body(source.item(k))
            return going()

        looping.while_loop(going(), one_pass, self.scope())
