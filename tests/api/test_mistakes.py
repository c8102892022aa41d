"""What newcomers try first."""

import importlib.metadata

import numpy as np
import pytest

import ast_xform as ax


def squares(x):
    return np.sum(x**2)


@pytest.mark.parametrize("transform", [ax.grad, ax.value_and_grad, ax.jacobian, ax.hessian])
def test_the_point_is_given_to_the_transform(transform):
    with pytest.raises(ax.UnsupportedError, match=r"grad\(squares\)\(x\)"):
        transform(squares, np.ones(3))


def test_check_grads_is_given_a_bare_array():
    with pytest.raises(TypeError, match="as a tuple"):
        ax.testing.check_grads(squares, np.ones(1))


def test_names_that_are_looked_for():
    assert ax.__version__ == importlib.metadata.version("ast_xform")
    with pytest.raises(ax.BatchError):
        ax.vmap(squares)(1.0)
    with pytest.raises(AttributeError, match='mode="forward"'):
        _ = ax.jacfwd
