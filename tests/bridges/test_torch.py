import numpy as np
import pytest
from numpy.testing import assert_allclose

import ast_xform as ax
from tests.bridges.functions import U, relax, root

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def variable(value, dtype=torch.float64):
    return torch.tensor(value, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("way", [lambda f: f, ax.jit], ids=["python", "native"])
def test_gradcheck(way):
    operation = ax.to_torch(way(relax))

    def f(u, rate, shift):
        found = operation(u, rate, 2, shift=shift)
        return found["field"], found["total"]

    args = variable(U), variable(0.3), variable(0.1)
    assert torch.autograd.gradcheck(f, args, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, args, check_fwd_over_rev=True, fast_mode=True)
    found = operation(args[0], 0.3)
    assert_allclose(found["field"].detach(), relax(U.copy(), 0.3)["field"])
    assert found["peak"].dtype == torch.int64 and found["note"] is None
    assert_allclose(args[0].detach(), U)


def test_function_transforms():
    a, operation = torch.tensor([2.0, 9.0], dtype=torch.float64), ax.to_torch(root)
    assert_allclose(torch.func.vmap(torch.func.grad(operation))(a), 0.5 / a.sqrt())
    assert_allclose(torch.func.hessian(operation)(a[1]), -0.25 / 27)


def test_single_precision_and_complex_numbers():
    x = variable(U, torch.float32)
    ax.to_torch(lambda x, index: np.sum(x[index] ** 2))(x, torch.tensor([0, 0, 2])).backward()
    assert_allclose(x.grad, [2.8, 0, 0.8], rtol=1e-6)
    z = variable(U * (1 + 2j), torch.complex128)
    assert torch.autograd.gradcheck(ax.to_torch(lambda z: np.exp(z) * np.conj(z)), [z])


def test_a_function_that_does_not_repeat_is_refused():
    random = np.random.default_rng(0)
    noisy = ax.to_torch(lambda x: np.sum(x * random.normal(size=3)))
    with pytest.raises(ax.UnsupportedError, match="another result"):
        noisy(variable(U)).backward()
