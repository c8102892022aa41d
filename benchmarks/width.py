"""Time the other transforms under jit beside JAX's, and grad(f) without jit beside autograd.

JAX transforms the loss of its expert rewrite. jvp and hvp are along all the differentiated
arguments. The Jacobian (in forward mode) and the Hessian are of the first, where that is small.
A result that is marked ~ differs from the peer's by more than rounding should.
"""

import argparse
import functools
import statistics
import sys
from collections.abc import Iterator, Sequence

from benchmarks import transforms, workloads
from benchmarks.measure import ContestantError, measure
from benchmarks.speed import agree, duration, print_header, print_row

NO_JIT = "no-jit"
KINDS = (*transforms.NAMES, NO_JIT)


def race(name: str, kind: str, sizes: Sequence[str]) -> Iterator[tuple[str, float, float, bool]]:
    """For each size that makes sense: our time, the peer's, and whether the results agree."""
    workload = workloads.load(name)
    sizes = [size for size in sizes if transforms.applies(workload, kind, size)]
    sides = ("python", "autograd") if kind == NO_JIT else (f"native:{kind}", f"jax:{kind}")
    if not sizes or sides[1].partition(":")[0] not in workload.PEERS:
        return
    run = functools.partial(measure, name, sizes=sizes, keep_result=True, stock_allocator=False)
    ours, theirs = map(run, sides)
    for size in sizes:
        tolerance = 1e-2 if kind == "float32" else 1e-6
        agrees = agree(ours[size].result, theirs[size].result, tolerance)
        yield size, ours[size].steady, theirs[size].steady, agrees


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.width", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="workload", help="default: the standard twelve")
    add("--transforms", nargs="+", choices=KINDS, default=KINDS, help="default: all")
    add("--size", choices=workloads.SIZES, help="default: both")
    add("--markdown", action="store_true", help="print the table as Markdown")
    options = parser.parse_args(argv)
    if unknown := sorted(set(options.names) - set(workloads.NAMES)):
        parser.error(f"no workload {', '.join(unknown)}")
    sizes = [options.size] if options.size else workloads.SIZES
    summaries, failures = [], 0
    for kind in options.transforms:
        print(f"\n{kind}\n")
        peer = "autograd" if kind == NO_JIT else "JAX"
        print_header(["ast_xform", peer, "speed-up"], options.markdown)
        ratios = {}
        for name in options.names or workloads.STANDARD:
            try:
                for size, ours, theirs, agrees in race(name, kind, sizes):
                    ratios[f"{name} {size}"] = ratio = theirs / ours
                    shown = f"{'' if agrees else '~'}{ratio:.2f}x"
                    print_row(
                        [name, size, duration(ours), duration(theirs), shown], options.markdown
                    )
            except ContestantError as error:
                failures += 1
                print(f"{name} FAILED: {error}", file=sys.stderr)
        if ratios:
            mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
            summaries.append(f"{kind}: {mean:.2f}x {peer} (worst {ratios[worst]:.2f}x, {worst})")
    print("\nGeometric means:", *summaries, sep="\n  ")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
