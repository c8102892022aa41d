"""Time jit(f, strict=True) of each unchanged workload beside numba.njit(f).

Numba gets two tries: f alone, and f with each function of its module under njit as well. A workload
that it refuses is left out of that column's mean. Both results are checked against plain Python.
"""

import argparse
import statistics
import sys
from collections.abc import Sequence

from benchmarks import workloads
from benchmarks.measure import ContestantError, Timing, measure
from benchmarks.speed import agree, duration, print_row

RIVALS = {"numba": "f alone", "numba-all": "helpers too"}


def race(name: str, sizes: list[str]) -> dict[str, dict[str, Timing]]:
    """Timings by contestant and size, without the tries that Numba refuses or gets wrong."""
    found = {}
    for who in ("plain", "jit", *RIVALS):
        try:
            timings = measure(name, who, sizes, keep_result=True, stock_allocator=False)
            truth = found.get("plain", timings)
            if not all(agree(timings[size].result, truth[size].result) for size in sizes):
                raise ContestantError(f"{who} differs from plain Python")
        except ContestantError:
            if who not in RIVALS:
                raise
        else:
            found[who] = timings
    return found


def parse_options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.against_numba", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="workload", help="default: the standard twelve")
    add("--size", choices=workloads.SIZES, help="default: both")
    add("--markdown", action="store_true", help="print the table as Markdown")
    options = parser.parse_args(argv)
    if unknown := sorted(set(options.names) - set(workloads.NAMES)):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(workloads.NAMES)}")
    return options


def main(argv: Sequence[str] | None = None) -> int:
    options = parse_options(argv)
    sizes = [options.size] if options.size else list(workloads.SIZES)
    columns = ["ast_xform", *[cell for title in RIVALS.values() for cell in (title, "speed-up")]]
    print_row(["workload", "size", *columns], options.markdown)
    if options.markdown:
        print_row(["---", "---", *["---:"] * len(columns)], markdown=True)

    ratios: dict[str, dict[str, float]] = {who: {} for who in RIVALS}
    failed = []
    for name in options.names or workloads.STANDARD:
        try:
            timings = race(name, sizes)
        except ContestantError as error:
            failed.append(name)
            print(f"{name} FAILED: {error}", file=sys.stderr)
            continue
        for size in sizes:
            ours = timings["jit"][size].steady
            cells = [duration(ours)]
            for who in RIVALS:
                if who in timings:
                    theirs = timings[who][size].steady
                    ratios[who][f"{name} {size}"] = theirs / ours
                    cells += [duration(theirs), f"{theirs / ours:.2f}x"]
                else:
                    cells += ["refused", "-"]
            print_row([name, size, *cells], options.markdown)
    print()
    for who, found in ratios.items():
        if found:
            worst, mean = (
                min(found, key=found.__getitem__),
                statistics.geometric_mean(found.values()),
            )
            print(
                f"Geometric mean speed-up over Numba, {RIVALS[who]}: {mean:.2f}x "
                f"over {len(found)} rows (worst {found[worst]:.2f}x, {worst})."
            )
    if failed:
        print(f"Failed, and left out: {', '.join(failed)}.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
