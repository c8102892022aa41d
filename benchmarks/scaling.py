"""Time jit(grad(f)) at ten times the large size, and compare its peak memory with JAX's.

Memory is that of the whole process, with the arguments and the libraries, under the stock
allocator. The largest workload needs about 4 GB.
"""

import argparse
import sys
from collections.abc import Sequence

from benchmarks import workloads
from benchmarks.measure import measure
from benchmarks.speed import duration

GROWTH = 10
MOST_SLOWDOWN = 2  # for each element
COLUMNS = ("large", "huge", "per element", "JAX, huge", "peak", "JAX's peak")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", default=workloads.STANDARD)
    names = parser.parse_args(argv).names
    if unknown := sorted(set(names) - set(workloads.STANDARD)):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(workloads.STANDARD)}")
    print(f"| workload | {' | '.join(COLUMNS)} |\n| --- |{' ---: |' * len(COLUMNS)}")
    missed = []
    for name in names:
        options = {"keep_result": False, "stock_allocator": True}
        large, huge = measure(name, "native", ["large", "huge"], **options).values()
        (peer,) = measure(name, "jax", ["huge"], **options).values()
        slowdown = huge.steady / large.steady / GROWTH
        times = duration(large.steady), duration(huge.steady), f"{slowdown:.2f}x"
        peaks = (f"{timing.peak / 1e6:.0f} MB" for timing in (huge, peer))
        print(f"| {' | '.join([name, *times, duration(peer.steady), *peaks])} |", flush=True)
        if slowdown > MOST_SLOWDOWN or huge.peak > peer.peak:
            missed.append(name)
    if missed:
        print(f"\nOver {MOST_SLOWDOWN}x for each element, or JAX's memory: {', '.join(missed)}.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
