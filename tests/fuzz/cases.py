"""The families of random programs, behind one interface."""

import dataclasses
import functools
import random
from collections.abc import Callable

from ast_xform.testing.programs import Program, defined, program
from tests.compiler import array_programs
from tests.fuzz import nests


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
        return self.build(self.source)

    def args(self, member=0):
        """Each member has other values of the same shapes."""
        return self.arguments(self.seed + 4 * member)


def of_the_language(seed, wild):
    choose = random.Random(seed).choice
    source = program(choose, choose((4, 8, 12)), wild).source
    return Case(
        source, seed, lambda text: Program(text, 0).fn, lambda k: Program("", k).args(), Program.wrt
    )


def of_arrays(seed, is_small):
    """Larger arrays fill the lanes of native code, and are slow in Python."""
    source = array_programs.program(seed).removeprefix(array_programs.HEADER).lstrip()
    build = functools.partial(defined, helpers=array_programs.HEADER)
    if is_small:  # the seed modulo 4 chooses the size
        seed -= seed % 4 if seed >= array_programs.FIRST_ON_ELEMENTS else seed % 4 // 3
    return Case(source, seed, build, array_programs.arguments, (0, 1, 2))


def of_nests(seed):
    build = functools.partial(defined, helpers=nests.HEADER)
    return Case(nests.program(seed), seed, build, nests.arguments, (0, 1, 2))
