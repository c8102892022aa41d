"""Time jit(grad(f), strict=True) of each unchanged workload beside JAX, PyTorch and autograd.

The peers run expert rewrites. Our gradient is checked against a peer's on arguments that were not
timed. With --no-jit, the table gives the cost of grad(f) in plain calls of f.
"""

import argparse
import functools
import importlib.util
import statistics
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks import workloads
from benchmarks.measure import ContestantError, measure

PEERS = {"jax": "JAX", "torch": "PyTorch", "autograd": "autograd"}

Row = tuple[str, list[str], float | None]  # the size, the cells, and the ratio to average


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def agree(ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
    return [part.shape for part in ours] == [part.shape for part in theirs] and all(
        np.allclose(got, want, rtol=1e-6, atol=1e-8 * np.abs(want).max())
        for got, want in zip(ours, theirs)
    )


def race(name: str, peers: list[str], options: argparse.Namespace) -> Iterator[Row]:
    """A row for each size of one workload."""
    sizes = [options.size] if options.size else list(workloads.SIZES)
    run = functools.partial(measure, name, sizes=sizes, stock_allocator=options.stock_allocator)
    entrants = [peer for peer in peers if peer in workloads.load(name).PEERS]
    referee = entrants[:1]
    ours = run("python" if options.no_jit else options.ours, keep_result=True)
    rivals = ["plain", *referee] if options.no_jit else entrants
    theirs = {who: run(who, keep_result=who in referee) for who in rivals}
    for size, (first, steady, result) in ours.items():
        if not referee:
            print(f"{name} {size}: not checked, as no peer runs it", file=sys.stderr)
        elif not agree(result, theirs[referee[0]][size].result):
            raise ContestantError(f"the {size} gradient differs from {PEERS[referee[0]]}'s")
        times = {who: timings[size].steady for who, timings in theirs.items()}
        if options.no_jit:
            columns, ratio = ["plain"], steady / times["plain"]
        else:
            columns, ratio = peers, min(times.values()) / steady if times else None
        cells = [duration(times[who]) if who in times else "-" for who in columns]
        shown = "-" if ratio is None else f"{ratio:.2f}x"
        yield size, [duration(steady), *cells, shown, duration(first)], ratio


def print_row(cells: Sequence[str], markdown: bool) -> None:
    name, size, *figures = cells
    plain = f"{name:15}{size:6}" + "".join(f"{figure:>12}" for figure in figures)
    print(f"| {' | '.join(cells)} |" if markdown else plain, flush=True)


def parse_options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="workload", help=f"default: {', '.join(workloads.NAMES)}")
    add("--size", choices=workloads.SIZES, help="default: both")
    add("--no-jit", action="store_true", help="time grad(f) against one plain call of f")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="default: all")
    add("--ours", choices=["native", "python", *PEERS], default="native", help="who is on trial")
    add("--markdown", action="store_true", help="print the table as Markdown")
    add("--stock-allocator", action="store_true", help="leave malloc's settings alone for all")
    options = parser.parse_args(argv)
    if unknown := sorted(set(options.names) - set(workloads.NAMES)):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(workloads.NAMES)}")
    return options


def main(argv: Sequence[str] | None = None) -> int:
    options = parse_options(argv)
    peers = [peer for peer in options.peers if importlib.util.find_spec(peer)]
    if missing := [PEERS[peer] for peer in options.peers if peer not in peers]:
        print(f"Not installed, so skipped: {', '.join(missing)}.\n")
    if options.no_jit:
        columns, measured = ["grad(f)", "f", "cost"], "cost of grad(f), in plain calls of f"
    else:
        columns = [PEERS.get(options.ours, "ast_xform"), *map(PEERS.__getitem__, peers), "speed-up"]
        measured = "speed-up over the fastest peer"
    print_row(["workload", "size", *columns, "first call"], options.markdown)
    if options.markdown:
        print_row(["---", "---", *["---:"] * (len(columns) + 1)], markdown=True)

    ratios, failed = {}, []
    for name in options.names or workloads.NAMES:
        try:
            for size, cells, ratio in race(name, peers, options):
                print_row([name, size, *cells], options.markdown)
                if ratio is not None:
                    ratios[f"{name} {size}"] = ratio
        except ContestantError as error:
            failed.append(name)
            print(f"{name} FAILED: {error}", file=sys.stderr)
    if ratios:
        worst = (max if options.no_jit else min)(ratios, key=ratios.__getitem__)
        mean = statistics.geometric_mean(ratios.values())
        print(f"\nGeometric mean {measured}: {mean:.2f}x (worst {ratios[worst]:.2f}x, {worst}).")
    if failed:
        print(f"Failed, and left out: {', '.join(failed)}.")
    return int(bool(failed))
