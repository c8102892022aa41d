"""Random programs that write through views and aliases, against finite differences."""

import numpy as np
import pytest

from ast_xform.testing import check_grads

VIEWS = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a[::-1],
    lambda a: a[:, ::-1],
    lambda a: a.reshape(-1)[::-1].reshape(a.shape),
]
PARTS = [
    lambda a: (a, ...),
    lambda a: (a, 1),
    lambda a: (a, (0, 2)),
    lambda a: (a[1:], (slice(None), 0)),
    lambda a: (a, np.array([0, 2, 0])),
    lambda a: (a, ([1, 1, 2], [0, 0, 1])),
    lambda a: (a, np.eye(len(a), dtype=bool)),
    lambda a: (a[0, 0, ...], ...),
]
OPERATIONS = [
    lambda a, b: np.sin(a) * b,
    lambda a, b: np.tanh(a @ b / len(a)),
    lambda a, b: np.exp(-(a**2)) + b[0],
    lambda a, b: a / (2 + b * b),
    lambda a, b: np.broadcast_to(np.mean(a * b, axis=0), a.shape) - b[1, 1],
    lambda a, b: np.concatenate([a[:1], b[1:] * a[:-1]]),
    lambda a, b: np.array(a, order="F"),
    lambda a, b: b,
]


def run(x, seed):
    random = np.random.default_rng(seed)
    arrays = [x, np.full(x.shape, 0.5), random.normal(size=x.shape), np.cos(x)]

    def pick(options):
        return options[random.integers(len(options))]

    for _ in range(12):
        value = pick(OPERATIONS)(pick(VIEWS)(pick(arrays)), pick(VIEWS)(pick(arrays)))
        target, part = pick(VIEWS)(pick(arrays)), pick(PARTS)
        (holder, index), (source, _) = part(target), part(value)
        match random.integers(7):
            case 0:
                holder[index] = source[index]
            case 1:
                holder[index] *= source[index]
            case 2:
                holder[index] = value[0, 1] if random.integers(2) else 0.25
            case 3:
                target -= value
            case 4:
                np.multiply(value, target, out=target)
            case 5:
                target.fill(0.75)
            case 6:
                arrays[random.integers(len(arrays))] = value
    return [np.sum(np.sin(array)) for array in arrays], arrays[0][1:]


# Small arrays are copied when they are saved, and large ones only before a write.
@pytest.mark.parametrize("size", [3, 25])
@pytest.mark.parametrize("seed", range(20))
def test_random_writes(seed, size):
    x = np.random.default_rng(seed).uniform(-1, 1, (size, size))
    check_grads(run, (x, seed), rtol=1e-4)
