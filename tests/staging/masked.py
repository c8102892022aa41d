"""Programs that select by their data."""

import numpy as np
import scipy.special

from tests.staging.programs import TABLE, VECTORS, M, V, tried_on

MIXED = [(V,), (-V,)]


@tried_on(VECTORS)
def assigned_under_masks(x):
    y, positive = np.zeros_like(x), x > 0
    y[positive] = x[2] * np.log(x[positive]) + TABLE[positive]
    y[~positive] = scipy.special.erf(np.sqrt(-x[~positive]))
    y[y < 0] *= 2
    y[x > 1] += 1 / x[x > 1]
    y[y > 9] = 9
    return y


@tried_on(MIXED)
def reduced_under_masks(x):
    high, low = x[x > 0], x[x < 0]
    sizes = len(high), low.size, high.shape[0], (high > 1).sum()
    moments = np.log(high).mean(), np.std(low), high.var(ddof=1), np.linalg.norm(high), high @ high
    extremes = low.max(), np.min(high), max(low), sum(high), low.prod()
    return np.array([*sizes, *moments, *extremes])


@tried_on([(M,), (-M,)])
def rows_under_masks(points):
    out, right = points.copy(), points[:, 1] > 0
    centre = points[right].mean(axis=0)
    out[right] -= centre
    out[~right, 0] = points[~right].sum(axis=1) + points[~right][:, 2] + points[~right] @ centre
    out.T[points.T > 1] = np.clip(points[points > 1], None, 2.0)
    return out


@tried_on(VECTORS)
def selections_are_copies(x):
    y = x.astype(np.float32)
    mask = y > 0
    part = alias = y[mask]
    y[:], mask[0] = 0, False
    if x[0] > 0:
        part *= float(x[1])
    return alias.sum(), alias.mean(), x[x > 99].sum()


@tried_on(VECTORS)
def positions_under_masks(x):
    y, found = x.copy(), np.where(x > 0)[0]
    y[found] = TABLE[found] * found
    y[np.nonzero(x < -1)] = 0
    return y, len(found)


@tried_on(MIXED)
def clusters(x):
    centres = np.array([-1.0, 1.0])
    for _ in range(3):
        labels = np.argmin(np.abs(x[:, None] - centres), axis=1)
        for k in range(2):
            members = x[labels == k]
            if len(members) > 0:
                centres[k] = members.mean()
    return centres


@tried_on(VECTORS)
def filtered_sums(x):
    return sum(np.log(v) for v in x if v > 0), sum([k for k in range(6) if k > 3 or x[k] < 0])


@tried_on(VECTORS)
def sorted_and_windowed(x):
    peak = np.argmax(x[1:-1]) + 1
    return sorted(x), sorted(x.tolist(), reverse=True), x[peak - 1 : peak + 2], int(x[2]) in (1, 2)


@tried_on(VECTORS)
def masks_on_later_axes(x):
    table = np.outer(x[:4], x)
    flat, counts = table.ravel(), (3 * x).astype(int)
    table[1:, x < 0] = x[0]
    table[0, x > 0] += (6 // counts[counts != 0]).astype(np.float32).sum()
    return flat, table[2, x > 0].sum()
