"""The walk over the user's statements and expressions."""

from __future__ import annotations

import operator as op
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib.util import resolve_name
from typing import Any

import gast
import numpy as np

from ast_xform.analysis.scopes import bound_names
from ast_xform.core.form import Block, Op, Stmt, Var, is_exit, make_with
from ast_xform.core.intrinsics import text, throw
from ast_xform.core.records import Record
from ast_xform.core.sizes import Sizes
from ast_xform.core.types import FaultyCallError, NotStaticError
from ast_xform.errors import Origin
from ast_xform.frontend.operators import OPERATORS
from ast_xform.frontend.warning import warnings_are_errors
from ast_xform.passes.jumps import RESULT, is_synthetic
from ast_xform.specialise import (
    attributes,
    calls,
    iteration,
    looping,
    matching,
    objects,
    operators,
    subscripts,
)
from ast_xform.specialise.control import Control, Keep, PathEndsError, keep_all
from ast_xform.specialise.frames import Frame, code_of_tree, default_nodes
from ast_xform.specialise.iterables import Generator
from ast_xform.specialise.outside import Reader
from ast_xform.specialise.values import (
    NOTHING,
    UNBOUND,
    Closure,
    Conflict,
    Derived,
    Maybe,
    Ref,
    is_constant,
)

_CONVERSIONS = {-1: "", 97: "!a", 114: "!r", 115: "!s"}
_UNCOVERED = "the generated code does not cover this case"


class Specialiser(Control):
    """Evaluates a tree to values (see `values`), emitting what must wait for run time."""

    def __init__(self, reader: Reader) -> None:
        super().__init__()
        self.reader, self.native = reader, reader.policy.native
        self.derivatives = 0  # how many have been asked for so far
        self.differentiating = self.batches = 0  # how many of each are around the current code
        self.lanes = 0  # how many tangents one number may carry (see `core.tangents`)
        self.calls_out: Callable[[Op], bool] = lambda op: False  # from a kernel, to Python
        self.sizes = Sizes(self.call, lambda var: var.is_array and self.writes)
        self.frame = Frame(set(), hidden=True)
        self.appended: dict[Ref, list[Any]] = {}  # the items that each list has been given
        self.room: dict[Var, Any] = {}  # for rows that a loop is filling, the count that fits
        self.has_speculated = False  # whether the code may give up where Python would not
        self.has_fallback = True  # whether the original function will be at hand then
        self.unhandled: list[Origin] = []  # if not, the handlers in whose place the code raises
        self.has_recursed = False  # whether it holds recursion of no fixed depth
        self.shared: set[Var] = set()  # results of derivative arithmetic that may be its operands
        self.active_code: list[Any] = []  # the functions being inlined

    # What the other modules of this package call back into.

    def call(self, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        return calls.call(self, fn, args, kwargs)

    def call_transform(
        self, derived: Derived, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        raise NotStaticError("a transformed function is called")

    def enter(self, frame: Frame) -> Any:
        """Call the function of a frame whose parameters are bound."""
        return self.activate(frame)

    def is_derived(self, record: Record) -> bool:
        """A rule that the user wrote keeps its checks, though its arithmetic never raises."""
        return self.derived and (record.elementwise or self.frame.hidden)

    def append(self, record: Record, args: Any, keywords: Any, type_: Any) -> Any:
        if record.writes and self.derived and self.frame.code and args[0] in self.shared:
            raise NotStaticError("a rule writes to an array that its caller computed")
        return super().append(record, args, keywords, type_)

    def truth(self, value: Any) -> Any:
        return operators.truth(self, value)

    def items(self, iterable: Any) -> list[Any]:
        return iteration.items(self, iterable)

    def new(self, kind: type, contents: Any) -> Ref:
        ref = Ref(kind)
        self.state[ref] = contents
        return ref

    def fail(self, kind: type[BaseException], *args: Any) -> None:
        self.emit(throw, kind, *args)
        raise PathEndsError

    def give_up_if(self, test: Any) -> None:
        """Leave the call to the general path in a case that the types do not cover."""
        self.has_speculated |= test is not False and not self.native
        self.branch(test, lambda: self.fail(ArithmeticError, _UNCOVERED), lambda: None)

    def _origin_of(self, node: Any) -> Origin | None:
        frame = self.frame
        if frame.hidden or not hasattr(node, "origin"):
            return self.origin
        inlined = frame.caller is not None and node.origin.caller is None
        return replace(node.origin, caller=frame.caller) if inlined else node.origin

    def visit(self, node: Any) -> Any:
        outer, frame, self.origin = self.origin, self.frame, self._origin_of(node)
        try:
            visitor = getattr(self, f"visit_{type(node).__name__}", None)
            if visitor is None:
                raise NotStaticError(f"`{type(node).__name__.lower()}` cannot be specialised")
            return visitor(node)
        except NotStaticError as error:
            error.origin = error.origin or self.origin
            raise
        finally:
            self.origin, self.frame = outer, frame

    def run(self, block: Block) -> None:
        """A block that ends in `raise` need not be compiled, since Python can repeat the call."""
        raises = block and isinstance(block[-1], gast.Raise) and not self.frame.consumer
        if raises and self.native:
            self.origin = self._origin_of(block[-1])
            self.give_up_if(True)
        try:
            for stmt in block:
                self.visit(stmt)
        except NotStaticError:
            if not (raises and self.has_fallback):
                raise
            self.give_up_if(True)

    def activate(self, frame: Frame) -> Any:
        """Run the function of a frame whose parameters are bound, and return its result."""
        assert frame.code
        outer, self.frame = self.frame, frame
        self.active_code.append(frame.code)
        try:
            self.run(frame.code.tree.body)
            value = self.load(RESULT)
        finally:
            self.frame = outer
            self.active_code.pop()
        for name in () if frame.captured else frame.code.locals:
            self.state.pop((frame, name), None)
        return value

    # Variables

    def load(self, identifier: str) -> Any:
        owner = self.frame.owner(identifier)
        if owner is None:
            assert self.frame.function
            value = self.reader.variable(self.frame.function, identifier)
        else:
            value = self.state.get((owner, identifier), UNBOUND)
        if isinstance(value, Maybe):
            if value.value is NOTHING:
                raise NotStaticError(f"{identifier!r} is read before it is assigned")
            if not is_synthetic(identifier):
                message = f"cannot access local variable {identifier!r} before it has a value"
                kind = UnboundLocalError if owner is self.frame else NameError
                self.branch(value.bound, lambda: None, lambda: self.fail(kind, message))
            value = value.value
        if isinstance(value, Conflict):
            subject = "the result" if is_synthetic(identifier) else repr(identifier)
            raise NotStaticError(f"{subject} {value.reason}")
        return value

    def store(self, identifier: str, value: Any) -> None:
        owner = self.frame.owner(identifier)
        if owner is None:
            raise NotStaticError(f"{identifier!r} belongs to a scope that outlives the call")
        if isinstance(value, Var) and not is_synthetic(identifier):
            value.hint = value.hint or identifier
            value.label = value.label or (None if self.frame.hidden else identifier)
        self.state[owner, identifier] = value

    def assign(self, target: Any, value: Any) -> None:
        match target:
            case gast.Name():
                self.store(target.id, value)
            case gast.Attribute():
                attributes.set_attribute(self, self.visit(target.value), target.attr, value)
            case gast.Subscript():
                subscripts.set_item(self, self.visit(target.value), self.visit(target.slice), value)
            case gast.Starred():
                self.assign(target.value, value)
            case _:
                stars = [k for k, item in enumerate(target.elts) if isinstance(item, gast.Starred)]
                parts = iteration.unpack(self, value, len(target.elts), *stars)
                for item, part in zip(target.elts, parts, strict=True):
                    self.assign(item, part)

    def _needed(self, stmt: Stmt, *, again: bool = False) -> Keep:
        """Which keys of the state matter after a statement, or when it runs `again`."""
        frame, code = self.frame, self.frame.code
        assert code
        live = (code.live.before(stmt) if again else code.live.after(stmt)) | code.shared
        others = frame.consumer.keep if frame.consumer else keep_all
        return lambda key: key[1] in live if type(key) is tuple and key[0] is frame else others(key)

    # Statements

    def visit_Pass(self, node: Stmt) -> None:
        pass

    visit_Global = visit_Nonlocal = visit_Pass

    def visit_Expr(self, node: Stmt) -> None:
        self.visit(node.value)

    def visit_Assign(self, node: Stmt) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.assign(target, value)

    def visit_AnnAssign(self, node: Stmt) -> None:
        if node.value:
            self.assign(node.target, self.visit(node.value))

    def visit_AugAssign(self, node: Stmt) -> None:
        target, fn = node.target, OPERATORS[type(node.op)]
        if isinstance(target, gast.Subscript):
            holder, index = self.visit(target.value), self.visit(target.slice)
            operators.update_item(self, fn, holder, index, lambda: self.visit(node.value))
        elif isinstance(target, gast.Attribute):
            holder = self.visit(target.value)
            old = attributes.get_attribute(self, holder, target.attr)
            new = operators.update(self, fn, old, self.visit(node.value))
            if new is not old or not attributes.is_plainly_held(self, holder, target.attr):
                attributes.set_attribute(self, holder, target.attr, new)
        else:
            old = self.load(target.id)
            self.store(target.id, operators.update(self, fn, old, self.visit(node.value)))

    def visit_Delete(self, node: Stmt) -> None:
        for target in node.targets:
            is_item = isinstance(target, gast.Subscript) and type(target.slice) is not gast.Slice
            cls: Any = is_item and objects.kind(holder := self.visit(target.value))
            if cls in (list, dict):
                self.call(cls.pop, holder, self.visit(target.slice))
                continue
            if not isinstance(target, gast.Name):
                raise NotStaticError("only names and the items of lists and dicts can be deleted")
            self.load(target.id)
            self.store(target.id, UNBOUND)

    def visit_If(self, node: Stmt) -> None:
        test = self.test(node.test)
        then, other = (lambda: self.run(node.body)), (lambda: self.run(node.orelse))
        self.branch(test, then, other, self._needed(node))

    def visit_Match(self, node: Stmt) -> None:
        matching.run(self, self.visit(node.subject), node.cases, self._needed(node))

    def _iteration(self, loop: Stmt) -> Any:
        """Run a loop's body, and return whether it asks to stop."""
        if not (loop.body and is_exit(loop.body[-1])):
            self.run(loop.body)
            return False
        self.run(loop.body[:-1])
        return self.visit(loop.body[-1].test)

    def visit_For(self, node: Stmt) -> None:
        def body(item: Any) -> Any:
            self.assign(node.target, item)
            return self._iteration(node)

        iteration.for_each(self, self.visit(node.iter), body, self._needed(node, again=True))

    def visit_While(self, node: Stmt) -> None:
        def test() -> Any:
            return self.test(node.test)

        def body() -> Any:
            stop = self._iteration(node)
            if isinstance(node.test, gast.Constant):
                return operators.unary(self, op.not_, stop)
            return self.branch(stop, lambda: False, test)

        looping.repeat(self, test(), body, self._needed(node, again=True))

    def visit_With(self, node: Stmt) -> None:
        (item, *others) = node.items
        made = item.context_expr
        is_call = isinstance(made, gast.Call) and not (others or item.optional_vars)
        if not is_call or self.visit(made.func) is not np.errstate:
            raise NotStaticError("only `with np.errstate(...)` can be specialised")
        _, settings = self._arguments(made)
        if not all(mode in ("ignore", "warn") for mode in settings.values()):
            raise NotStaticError("floating-point errors are asked to raise")
        with self.nested() as body:
            try:
                self.run(node.body)
            except PathEndsError:
                raise NotStaticError("a `with` block always raises") from None
        self.block += body if self.native else [make_with(np.errstate, settings, body, self.origin)]

    def visit_Try(self, node: Stmt) -> None:
        """No handler is compiled: native code that meets an error has Python repeat the call."""
        start = len(self.block)
        try:
            self.run(node.body)
        except PathEndsError:
            if self.native and self.has_fallback:
                raise
            raise NotStaticError("a `try` block always raises") from None
        may_raise = len(self.block) > start
        if may_raise and not (self.has_fallback or self.batches or node.finalbody):
            self.unhandled += [handler.origin for handler in node.handlers]
        elif may_raise and not self.native:
            raise NotStaticError("a `try` block does work at run time")
        for handler in node.handlers if may_raise else ():
            caught = objects.key(self.visit(handler.type)) if handler.type else BaseException
            if issubclass(RuntimeWarning, caught):  # which native code never gives
                answer = warnings_are_errors()
                self.reader.require_once(f"ask() is {answer}", ask=warnings_are_errors)
                if answer or not (self.has_fallback or issubclass(Exception, caught)):
                    raise NotStaticError("a handler may catch a warning that is raised as an error")
        names = [part for stmt in node.finalbody for part in gast.walk(stmt)]
        if any(isinstance(part, gast.Name) and is_synthetic(part.id) for part in names):
            raise NotStaticError("a `finally` block is left early")
        start = len(self.block)
        self.run(node.orelse)
        if node.finalbody and len(self.block) > start and not self.native:
            raise NotStaticError("a `try` block does work at run time")
        self.run(node.finalbody)

    def visit_Raise(self, node: Stmt) -> None:
        if node.exc is None or node.cause:
            raise NotStaticError("only `raise Error(...)` can be specialised")
        is_call = isinstance(node.exc, gast.Call)
        kind = self.visit(node.exc.func if is_call else node.exc)
        args, kwargs = self._arguments(node.exc) if is_call else ([], {})
        if kwargs or not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise NotStaticError("only `raise Error(...)` can be specialised")
        if issubclass(kind, StopIteration):
            raise NotStaticError("a generator or a loop may catch `StopIteration`")
        self.fail(kind, *objects.printable(self, args))

    def visit_Assert(self, node: Stmt) -> None:
        def failed() -> None:
            message = [self.visit(node.msg)] if node.msg and not self.native else []
            self.fail(AssertionError, *objects.printable(self, message))

        if __debug__:
            self.branch(self.truth(self.visit(node.test)), lambda: None, failed)

    def visit_Import(self, node: Stmt) -> None:
        for alias in node.names:
            path = alias.name if alias.asname else alias.name.partition(".")[0]
            calls.imported(self, alias.name)
            self.store(alias.asname or path, calls.imported(self, path))

    def visit_ImportFrom(self, node: Stmt) -> None:
        path = node.module or ""
        if node.level:
            assert self.frame.function
            package = self.reader.variable(self.frame.function, "__package__")
            try:
                path = resolve_name("." * node.level + path, package)
            except ImportError as error:
                raise FaultyCallError(str(error)) from None
        module = calls.imported(self, path)
        for alias in node.names:
            self.store(alias.asname or alias.name, self.reader.member(module, alias.name))

    def visit_FunctionDef(self, node: Stmt) -> None:
        decorators = [self.visit(decorator) for decorator in node.decorator_list]
        function = self.visit_Lambda(node)
        for decorator in reversed(decorators):
            function = self.call(decorator, function)
        self.store(node.name, function)

    # Expressions

    def visit_Lambda(self, node: Any) -> Any:
        defaults = {name: self.visit(value) for name, value in default_nodes(node.args).items()}
        self.frame.capture()
        return Closure(code_of_tree(node), self.frame, defaults)

    def visit_Yield(self, node: Any) -> None:
        assert self.frame.consumer
        self.frame.consumer.take(node.value and self.visit(node.value))

    def visit_YieldFrom(self, node: Any) -> Any:
        consumer = self.frame.consumer
        assert consumer
        iteration.for_each(
            self, self.visit(node.value), lambda item: consumer.take(item) or False, consumer.keep
        )
        return Conflict("is what a generator returned")

    def visit_Constant(self, node: Any) -> Any:
        return node.value

    def visit_Name(self, node: Any) -> Any:
        return self.load(node.id)

    def visit_NamedExpr(self, node: Any) -> Any:
        self.assign(node.target, value := self.visit(node.value))
        return value

    def visit_Attribute(self, node: Any) -> Any:
        return attributes.get_attribute(self, self.visit(node.value), node.attr)

    def visit_Subscript(self, node: Any) -> Any:
        return subscripts.get_item(self, self.visit(node.value), self.visit(node.slice))

    def visit_Slice(self, node: Any) -> Any:
        bounds = (node.lower, node.upper, node.step)
        return slice(*[bound and self.visit(bound) for bound in bounds])

    def _spread(self, nodes: Sequence[Any]) -> list[Any]:
        values = []
        for node in nodes:
            starred = isinstance(node, gast.Starred)
            values += self.items(self.visit(node.value)) if starred else [self.visit(node)]
        return values

    def visit_Tuple(self, node: Any) -> Any:
        return tuple(self._spread(node.elts))

    def visit_List(self, node: Any) -> Any:
        return self.new(list, self.visit_Tuple(node))

    def visit_Set(self, node: Any) -> Any:
        return frozenset(map(objects.key, self._spread(node.elts)))

    def visit_Dict(self, node: Any) -> Any:
        entries: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                entries |= objects.entries(self, self.visit(value))
            else:
                name = objects.key(self.visit(key))
                entries[name] = self.visit(value)
        return self.new(dict, entries)

    def _arguments(self, node: Any) -> tuple[list[Any], dict[str, Any]]:
        args = self._spread(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            given = {keyword.arg: value} if keyword.arg else objects.entries(self, value)
            if given.keys() & kwargs.keys():
                raise NotStaticError("a keyword argument is repeated")
            kwargs |= given
        return args, kwargs

    def visit_Call(self, node: Any) -> Any:
        fn = self.visit(node.func)
        return calls.call(self, fn, *self._arguments(node))

    def visit_BinOp(self, node: Any) -> Any:
        left, right = self.visit(node.left), self.visit(node.right)
        return operators.binary(self, OPERATORS[type(node.op)], left, right)

    def visit_UnaryOp(self, node: Any) -> Any:
        return operators.unary(self, OPERATORS[type(node.op)], self.visit(node.operand))

    def _short_circuit(self, value: Any, rest: Callable[[], Any], *, is_and: bool) -> Any:
        sides = (rest, lambda: value) if is_and else (lambda: value, rest)
        return self._chosen(self.branch(self.truth(value), *sides))

    def test(self, node: Any, start: int = 0) -> Any:
        """The truth of an expression. The operands of `and` and `or` need not be alike then."""
        if not isinstance(node, gast.BoolOp):
            return self.truth(self.visit(node))
        first = self.test(node.values[start])
        if start + 1 == len(node.values):
            return first
        is_and = isinstance(node.op, gast.And)
        return self._short_circuit(first, lambda: self.test(node, start + 1), is_and=is_and)

    def _chosen(self, value: Any) -> Any:
        if isinstance(value, Conflict):
            raise NotStaticError(f"an expression {value.reason}")
        return value

    def visit_BoolOp(self, node: Any, start: int = 0) -> Any:
        value = self.visit(node.values[start])
        if start + 1 == len(node.values):
            return value
        is_and = isinstance(node.op, gast.And)
        return self._short_circuit(value, lambda: self.visit_BoolOp(node, start + 1), is_and=is_and)

    def visit_Compare(self, node: Any) -> Any:
        def link(left: Any, k: int) -> Any:
            right = self.visit(node.comparators[k])
            outcome = operators.compare(self, node.ops[k], left, right)
            if k + 1 == len(node.ops):
                return outcome
            return self._short_circuit(outcome, lambda: link(right, k + 1), is_and=True)

        return link(self.visit(node.left), 0)

    def visit_IfExp(self, node: Any) -> Any:
        then, other = (lambda: self.visit(node.body)), (lambda: self.visit(node.orelse))
        return self._chosen(self.branch(self.test(node.test), then, other))

    def _template(self, node: Any, values: list[Any]) -> str:
        """An f-string as the argument of `str.format`, whose other arguments go to `values`."""
        if isinstance(node, gast.Constant):
            return str(node.value).replace("{", "{{").replace("}", "}}")
        if isinstance(node, gast.JoinedStr):
            return "".join([self._template(part, values) for part in node.values])
        values.append(objects.printable(self, self.visit(node.value)))
        spec = f":{self._template(node.format_spec, values)}" if node.format_spec else ""
        return "{" + _CONVERSIONS[node.conversion] + spec + "}"

    def visit_JoinedStr(self, node: Any) -> Any:
        values: list[Any] = []
        template = self._template(node, values)
        if is_constant(values):
            return calls.evaluated(template.format, values, {})
        return self.emit(text, str.format, template, *values)

    def visit_GeneratorExp(self, node: Any) -> Any:
        self.frame.capture()
        return self.new(types.GeneratorType, self._generator(node, node.elt))

    def _generator(self, node: Any, element: Any) -> Generator:
        names = bound_names(clause.target for clause in node.generators)
        first = self.visit(node.generators[0].iter)
        return Generator(node, element, self.frame.inside(names), first)

    def visit_ListComp(self, node: Any) -> Any:
        return iteration.collected(self, self._generator(node, node.elt))

    def visit_DictComp(self, node: Any) -> Any:
        pairs = self._generator(node, gast.Tuple([node.key, node.value], gast.Load()))
        return self.call(dict, self.new(types.GeneratorType, pairs))
