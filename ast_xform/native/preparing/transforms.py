"""Fourier transforms in the kernel, as a call into the library costs more than a short one does."""

from __future__ import annotations

from typing import Any

import numpy as np

from ast_xform.core import spectra
from ast_xform.core.form import Op, Program, ops
from ast_xform.specialise.calls import call_rule
from ast_xform.specialise.rewrites.rerun import Rerun
from ast_xform.specialise.specialiser import Specialiser

_NAMES, _NORMS = ("fft", "ifft", "rfft", "irfft"), (None, "backward", "forward", "ortho")


def _is_transform(source: Op) -> bool:
    is_library = str(getattr(source.fn, "__module__", "")).startswith(("numpy.fft", "scipy.fft"))
    if not (is_library and source.fn.__name__ in _NAMES):
        return False
    options = [*source.args[1:], *source.keywords.values()]
    is_double = source.args[0].type.dtype in (np.float64, np.complex128)
    return is_double and all(x in _NORMS for x in options if isinstance(x, str))


class _Transform(Rerun):
    def operation(self, source: Op) -> Any:
        if not _is_transform(source):
            return super().operation(source)
        fn, new = source.fn, source.with_operands(self.whole)
        return call_rule(self.s, spectra.transform, fn, fn.__name__, *new.args, **new.keywords)


def with_own_transforms(s: Specialiser, program: Program) -> Program:
    return (
        _Transform(s, program).result() if any(map(_is_transform, ops(program.body))) else program
    )
