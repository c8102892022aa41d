"""The families of random programs, behind one interface."""

import dataclasses
import functools
import random
import warnings
from collections.abc import Callable

from ast_xform.frontend.loading import register
from ast_xform.testing.programs import Program, program
from tests.compiler import array_programs


@dataclasses.dataclass(frozen=True)
class Case:
    """The source of a function `f`, which returns a float and may write to its arrays."""

    source: str
    seed: int
    build: Callable  # from the source to the function
    arguments: Callable  # from a seed to new arguments
    wrt: tuple

    @functools.cached_property
    def fn(self):
        with warnings.catch_warnings(action="ignore"):
            return self.build(self.source)

    def args(self, member=0):
        """Each member has other values of the same shapes."""
        return self.arguments(self.seed + 4 * member)


def _of_the_language(seed, wild):
    choose = random.Random(seed).choice
    source = program(choose, choose((4, 8, 12)), wild).source
    return Case(
        source, seed, lambda text: Program(text, 0).fn, lambda k: Program("", k).args(), Program.wrt
    )


def _with_array_helpers(source):
    text, namespace = f"{source}\n{array_programs.HEADER}", {"__name__": "program"}
    exec(compile(text, register(text, "program"), "exec"), namespace)
    return namespace["f"]


def _of_arrays(seed, first=0):
    source = array_programs.program(first + seed).removeprefix(array_programs.HEADER).lstrip()
    return Case(source, first + seed, _with_array_helpers, array_programs.arguments, (0, 1, 2))


FAMILIES = {
    "language": functools.partial(_of_the_language, wild=False),
    "wild": functools.partial(_of_the_language, wild=True),
    "arrays": _of_arrays,
    "elements": functools.partial(_of_arrays, first=array_programs.FIRST_ON_ELEMENTS),
}
