"""Time jit(grad(f), strict=True) of each unchanged workload beside JAX, PyTorch and autograd.

The peers run expert rewrites. Our gradient is checked against a peer's on arguments that were not
timed. With --no-jit, the table gives the cost of grad(f) in plain calls of f. With --batched, it is
jit(vmap(f)) beside JAX and hand-masked NumPy.
"""

import argparse
import functools
import importlib.util
import json
import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import workloads
from benchmarks.measure import ContestantError, measure

PEERS = {"jax": "JAX", "torch": "PyTorch", "autograd": "autograd", "numpy": "NumPy"}


class Row(NamedTuple):
    """Times are in seconds."""

    name: str
    size: str
    first: float
    steady: float
    rivals: dict[str, float]


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def agree(
    ours: list[np.ndarray], theirs: list[np.ndarray], tolerance: float = 1e-6, share: float = 1.0
) -> bool:
    """Whether at least that share of each array's elements are close."""
    return [part.shape for part in ours] == [part.shape for part in theirs] and all(
        np.isclose(got, want, rtol=tolerance, atol=tolerance / 100 * np.abs(want).max()).mean()
        >= share
        for got, want in zip(ours, theirs)
    )


def race(name: str, peers: list[str], options: argparse.Namespace) -> Iterator[Row]:
    """A row for each size of one workload."""
    sizes = [options.size] if options.size else list(workloads.SIZES)
    run = functools.partial(measure, name, sizes=sizes, stock_allocator=options.stock_allocator)
    entrants = [peer for peer in peers if peer in workloads.load(name).PEERS]
    referee, share = entrants[:1], getattr(workloads.load(name), "AGREEING", 1.0)
    ours = run("python" if options.no_jit else options.ours, keep_result=True)
    rivals = ["plain"] if options.no_jit else entrants
    theirs = {who: run(who, keep_result=who in referee) for who in dict.fromkeys(rivals + referee)}
    for size, (first, steady, result, _) in ours.items():
        if not referee:
            print(f"{name} {size}: not checked, as no peer runs it", file=sys.stderr)
        elif not agree(result, theirs[referee[0]][size].result, share=share):
            raise ContestantError(f"the {size} result differs from {PEERS[referee[0]]}'s")
        yield Row(name, size, first, steady, {who: theirs[who][size].steady for who in rivals})


def measured(peers: list[str], options: argparse.Namespace, failed: list[str]) -> Iterator[Row]:
    for name in options.names or (workloads.BATCHED if options.batched else workloads.NAMES):
        try:
            yield from race(name, peers, options)
        except ContestantError as error:
            failed.append(name)
            print(f"{name} FAILED: {error}", file=sys.stderr)


def print_header(columns: Sequence[str], markdown: bool) -> None:
    print_row(["workload", "size", *columns], markdown)
    if markdown:
        print_row(["---", "---", *["---:"] * len(columns)], markdown=True)


def print_row(cells: Sequence[str], markdown: bool) -> None:
    name, size, *figures = cells
    plain = f"{name:18}{size:6}" + "".join(f"{figure:>12}" for figure in figures)
    print(f"| {' | '.join(cells)} |" if markdown else plain, flush=True)


def parse_options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="workload", help=f"default: {', '.join(workloads.NAMES)}")
    add("--size", choices=workloads.SIZES, help="default: both")
    add("--batched", action="store_true", help="the workloads of vmap")
    add("--no-jit", action="store_true", help="time grad(f) against one plain call of f")
    add("--peers", nargs="*", choices=PEERS, help="default: all")
    add("--ours", choices=["native", "python", *PEERS], default="native", help="who is on trial")
    add("--markdown", action="store_true", help="print the table as Markdown")
    add("--stock-allocator", action="store_true", help="leave malloc's settings alone for all")
    add("--chart", type=Path, metavar="FILE.svg", help="also draw the ratios, with matplotlib")
    add("--save", type=Path, metavar="FILE.json", help="also keep the figures")
    add("--load", type=Path, metavar="FILE.json", help="report kept figures, and time nothing")
    options = parser.parse_args(argv)
    if options.peers is None:
        options.peers = ["jax", "numpy"] if options.batched else ["jax", "torch", "autograd"]
    if options.chart and not importlib.util.find_spec("matplotlib"):
        parser.error("--chart needs matplotlib, which is in the bench extra")
    if unknown := sorted(set(options.names) - {*workloads.NAMES, *workloads.BATCHED}):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(workloads.NAMES)}")
    return options


def report(run: dict[str, Any], rows: Iterable[Row], options: argparse.Namespace) -> list[Row]:
    """Print the rows as they come, then their mean, and draw the chart."""
    no_jit, rivals = run["no_jit"], ["plain"] if run["no_jit"] else run["peers"]
    if no_jit:
        columns, label = ["grad(f)", "f", "cost"], "cost of grad(f), in plain calls of f"
    else:
        columns = [PEERS.get(run["ours"], "ast_xform"), *map(PEERS.__getitem__, rivals), "speed-up"]
        label = "speed-up over the fastest peer"
    print_header([*columns, "first call"], options.markdown)
    seen, ratios = [], {}
    for row in rows:
        seen.append(row)
        shown = "-"
        if row.rivals:
            ratio = min(row.rivals.values()) / row.steady
            ratios[row.name, row.size] = ratio = 1 / ratio if no_jit else ratio
            shown = f"{ratio:.2f}x"
        times = [duration(row.rivals[who]) if who in row.rivals else "-" for who in rivals]
        cells = [duration(row.steady), *times, shown, duration(row.first)]
        print_row([row.name, row.size, *cells], options.markdown)
    if ratios:
        worst = (max if no_jit else min)(ratios, key=ratios.__getitem__)
        mean = statistics.geometric_mean(ratios.values())
        lowest = f"{ratios[worst]:.2f}x, {' '.join(worst)}"
        print(f"\nGeometric mean {label}: {mean:.2f}x (worst {lowest}).")
        if options.chart:
            importlib.import_module("benchmarks.chart").draw(ratios, label, options.chart)
    return seen


def main(argv: Sequence[str] | None = None) -> int:
    options = parse_options(argv)
    if options.load:
        run = json.loads(options.load.read_text())
        rows: Iterable[Row] = [
            row
            for row in (Row(**fields) for fields in run["rows"])
            if row.name in (options.names or [row.name]) and options.size in (None, row.size)
        ]
    else:
        peers = [peer for peer in options.peers if importlib.util.find_spec(peer)]
        if missing := [PEERS[peer] for peer in options.peers if peer not in peers]:
            print(f"Not installed, so skipped: {', '.join(missing)}.\n")
        run = {"no_jit": options.no_jit, "ours": options.ours, "peers": peers, "failed": []}
        rows = measured(peers, options, run["failed"])
    run["rows"] = [row._asdict() for row in report(run, rows, options)]
    if options.save:
        options.save.write_text(json.dumps(run, indent=1) + "\n")
    if run["failed"]:
        print(f"Failed, and left out: {', '.join(run['failed'])}.")
    return int(bool(run["failed"]))
