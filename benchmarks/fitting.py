"""The time to fit a model in a new process, beside SciPy's finite differences.

A time runs from the start of Python to its exit, so it includes all imports and compiling.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CELLS, CENSUSES, STEPS_A_CENSUS = 600, 10, 30
TOLERANCE = 1e-3  # on each growth rate


def spread(growth):
    """A population that diffuses along a coast and grows at each zone's own rate."""
    rate = np.repeat(growth, CELLS // len(growth))
    density, counts = np.full(CELLS, 0.05), np.empty((CENSUSES, CELLS))
    for census in range(CENSUSES):
        for _ in range(STEPS_A_CENSUS):
            change = rate * density * (1 - density)
            change[1:-1] += 0.5 * (density[2:] - 2 * density[1:-1] + density[:-2])
            density += 0.02 * change
        counts[census] = density
    return counts


def misfit(growth, counts):
    return np.sum((spread(growth) - counts) ** 2)


def fit(zones: int, ours: bool) -> dict[str, float]:
    from scipy.optimize import minimize

    truth = np.random.default_rng(0).uniform(0.5, 1.5, zones)
    objective = misfit
    if ours:
        import ast_xform as ax

        objective = ax.jit(ax.value_and_grad(misfit))
    options = {"maxfun": 10**7}  # the default stops finite differences after 25 gradients
    found = minimize(
        objective, np.ones(zones), (spread(truth),), "L-BFGS-B", jac=ours or None, options=options
    )
    return {"calls": found.nfev, "error": np.max(abs(found.x - truth))}


def in_new_process(zones: int, who: str, cache: str) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.fitting", str(zones), "--child", who]
    env, root = os.environ | {"AST_XFORM_CACHE_DIR": cache}, Path(__file__).parent.parent
    start = time.perf_counter()
    printed = subprocess.check_output(command, cwd=root, env=env)
    return {"seconds": time.perf_counter() - start, **json.loads(printed)}


def compare(zones: int) -> list[dict[str, float]]:
    """Finite differences, ours with an empty cache, and ours with the cache that this left."""
    with tempfile.TemporaryDirectory() as cache:
        return [in_new_process(zones, who, cache) for who in ("scipy", "ours", "ours")]


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fitting", description=__doc__)
    divisors = [n for n in range(1, CELLS + 1) if CELLS % n == 0]
    parser.add_argument("parameters", nargs="*", type=int, default=[6, 600])
    parser.add_argument("--repeats", type=int, default=1, help="runs to take the median of")
    parser.add_argument("--child", choices=["scipy", "ours"], help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if not set(options.parameters) <= set(divisors):
        parser.error(f"a number of parameters must divide {CELLS}")
    if options.child:
        print(json.dumps(fit(options.parameters[0], options.child == "ours")))
        return 0

    print("| parameters | finite differences | ast_xform, cold | ast_xform, warm | lead, cold |")
    print("| ---: " * 5 + "|")
    for zones in options.parameters:
        runs = list(zip(*[compare(zones) for _ in range(options.repeats)]))
        if (error := max(run["error"] for group in runs for run in group)) > TOLERANCE:
            print(f"a fit of {zones} parameters is off by {error:.1e}", file=sys.stderr)
            return 1
        times = [statistics.median(run["seconds"] for run in group) for group in runs]
        cells = [f"{t:.2f} s ({group[0]['calls']} calls)" for t, group in zip(times, runs)]
        print(f"| {zones} | {' | '.join(cells)} | {times[0] / times[1]:.1f}x |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
