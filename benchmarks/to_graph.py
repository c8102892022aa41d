"""Time `to_graph` on Python values beside AutoGraph's maintained fork, `diastatic-malt`.

"to_graph" is a call when no framework is tracing. "operators" is the same call while one is, so
that every construct goes through its operator.
"""

import argparse
import importlib
import math
import statistics
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import ast_xform as ax
from ast_xform.testing.recording import RecordingBackend
from benchmarks import workloads
from benchmarks.measure import median_time


def collatz(n: int) -> int:
    steps = 0
    while n != 1:
        if n % 2 == 0:  # noqa: SIM108
            n = n // 2
        else:
            n = 3 * n + 1
        steps += 1
    return steps


def count_primes(limit: int) -> int:
    count = 0
    for n in range(2, limit):
        is_prime = True
        for d in range(2, n):
            if d * d > n:
                break
            if n % d == 0:
                is_prime = False
                break
        if not is_prime:
            continue
        count += 1
    return count


def fibonacci(n: int) -> int:
    if n < 2:
        return n
    return fibonacci(n - 1) + fibonacci(n - 2)


def huber(x: float, delta: float) -> float:
    if -delta < x and x < delta:
        return 0.5 * x * x
    return delta * (math.fabs(x) - 0.5 * delta)


def cases() -> dict[str, tuple[Callable[..., Any], Sequence[Any]]]:
    found: dict[str, tuple[Callable[..., Any], Sequence[Any]]] = {
        "collatz": (collatz, (77031,)),
        "count_primes": (count_primes, (500,)),
        "fibonacci": (fibonacci, (12,)),
        "huber": (huber, (3.0, 1.0)),
    }
    for name in ("cholesky", "diode_newton", "gauss_seidel", "heat2d", "lstm", "rk4_fit"):
        workload = workloads.load(name)
        found[name] = workload.f, workload.make_args("small", np.random.default_rng(0))
    return found


def main(argv: Sequence[str] | None = None) -> int:
    argparse.ArgumentParser(prog="python -m benchmarks.to_graph", description=__doc__).parse_args(
        argv
    )
    try:
        malt = importlib.import_module("malt")
    except ImportError:
        print("Install the fork first: pip install diastatic-malt")
        return 2
    columns = (
        "plain µs",
        "fork µs",
        "to_graph µs",
        "operators µs",
        "fork/to_graph",
        "fork/operators",
    )
    print(f"{'':14}" + "".join(f"{column:>15}" for column in columns))
    ratios = []
    for name, (fn, args) in cases().items():
        ours = ax.to_graph(fn)

        def seconds(candidate: Callable[..., Any]) -> float:
            np.testing.assert_allclose(candidate(*args), fn(*args))  # noqa: B023
            return median_time(candidate, tuple(args))  # noqa: B023

        times = [seconds(fn), seconds(malt.to_graph(fn)), seconds(ours)]
        with RecordingBackend().registered():
            times.append(seconds(ours))
        ratios.append([times[1] / times[2], times[1] / times[3]])
        row = [*(1e6 * time for time in times), *ratios[-1]]
        print(f"{name:14}" + "".join(f"{value:15.1f}" for value in row), flush=True)
    means = (statistics.geometric_mean(column) for column in zip(*ratios))
    print(f"{'geometric mean':74}" + "".join(f"{mean:15.1f}" for mean in means))
    return 0


if __name__ == "__main__":
    sys.exit(main())
