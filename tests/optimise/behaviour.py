"""All that a caller can see of one call."""

import contextlib
import io
import warnings

import numpy as np


def exactly(value):
    if isinstance(value, (np.ndarray, np.generic)):
        return type(value), value.dtype, value.shape, repr(value.tolist())
    if isinstance(value, (list, tuple)):
        return type(value), [exactly(item) for item in value]
    if hasattr(value, "__dict__") and not callable(value):
        return type(value), exactly(list(vars(value).items()))
    return type(value), repr(value)


def observe(fn, args):
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), warnings.catch_warnings(action="ignore"):
        try:
            outcome = exactly(fn(*args))
        except Exception as error:
            outcome = type(error)
    return outcome, exactly(args), printed.getvalue()
