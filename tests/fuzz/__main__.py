"""Send random programs through transforms, and print each kind of failure, shrunk.

python -m tests.fuzz --count 1000 --transforms python jit-grad
"""

import argparse
import collections
import contextlib
import gc
import os
import sys
import time

from tests.fuzz.cases import of_nests
from tests.fuzz.checks import CHECKS, GROUPS
from tests.fuzz.running import Failure, case_for, outcome, shrunk


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="the number of programs")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--transforms", nargs="+", default=["python"], choices=[*GROUPS, *CHECKS])
    parser.add_argument("--in-turn", action="store_true", help="one transform for each program")
    parser.add_argument("--nests", action="store_true", help="loops that sum products, alone")
    parser.add_argument("--shrink", type=int, default=300, help="the most tries for each failure")
    parser.add_argument("--verbose", action="store_true", help="name each check before it runs")
    options = parser.parse_args()
    checks = [name for given in options.transforms for name in GROUPS.get(given, [given])]

    tally = {check: collections.Counter() for check in checks}
    seconds, kinds = collections.Counter(), set()
    with contextlib.suppress(KeyboardInterrupt):
        for seed in range(options.start, options.start + options.count):
            turn = checks[(seed + seed // 16) % len(checks)]
            for check in [turn] if options.in_turn else checks:
                if options.verbose:
                    print(seed, check, flush=True)
                case = of_nests(seed) if options.nests else case_for(check, seed)
                started = time.process_time()
                found = outcome(check, case)
                seconds[check] += time.process_time() - started
                tally[check]["FAILED" if isinstance(found, Failure) else found] += 1
                if isinstance(found, Failure):
                    again = f"--start {seed} --count 1{' --nests' * options.nests}"
                    print(f"FAILED {again} --transforms {check}", found.kind)
                    if (check, found.kind) not in kinds:
                        kinds.add((check, found.kind))
                        case, found = shrunk(check, case, found, options.shrink)
                        print(case.source, found.report, sep="\n", flush=True)
    for check, counts in tally.items():
        each = 1000 * seconds[check] / max(counts.total(), 1)
        print(f"{check:16} {each:5.0f} ms each: ", *[f"{n} {k};" for k, n in counts.most_common()])
    return bool(kinds)


if __name__ == "__main__":
    os.environ["AST_XFORM_CACHE_DIR"] = os.devnull  # no program is seen twice
    gc.set_threshold(100_000)
    sys.exit(main())
