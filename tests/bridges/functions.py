"""NumPy functions that neither framework could trace."""

import numpy as np


def relax(u, rate, steps=2, *, shift=0.0):
    for _ in range(steps):
        for i in range(1, len(u)):
            u[i] += rate * np.sin(u[i - 1] + shift)
    return {"field": u, "total": float(np.sum(u**2)), "peak": np.argmax(u), "note": None}


def root(a):
    x = a
    while abs(x * x - a) > 1e-13:
        x = 0.5 * (x + a / x)
    return x


U = np.array([0.7, -1.3, 0.4])
