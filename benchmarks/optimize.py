"""Time `optimize` on ever longer functions, and each workload with and without it."""

import functools
import gc
import random
import re
import time
import timeit
from collections.abc import Callable

import numpy as np

import ast_xform as ax
from ast_xform.testing.programs import Program, program
from benchmarks import workloads

LENGTHS = (625, 1250, 2500, 5000)


def function_of(lines: list[str]) -> Program:
    return Program("def f(x, y, n, a, b):\n" + "".join(f"    {line}\n" for line in lines), 0)


def mixed(length: int) -> Program:
    """Random statements of every kind, with returns only at the end."""
    lines = program(random.Random(0).choice, length).source.splitlines()[1:]
    end = next((k for k in range(length, len(lines)) if re.match(r" {4}\w+ = ", lines[k])), -1)
    body = [line[4:].replace("return ", "s = ") for line in lines[:end]]
    return function_of([*body, lines[-1].strip()])


def chain(length: int) -> Program:
    """Each line makes a variable from the one before, and all are live until the end."""
    lines = [f"v{k + 1} = v{k} * x + {k} * 2" for k in range(length)]
    return function_of(["v0 = y", *lines, f"return [{', '.join(f'v{k}' for k in range(length))}]"])


def branches(length: int) -> Program:
    """One constant decides each branch, which decides the next."""
    step = ["if k % 2:", "    k += 3", "else:", "    k += 1", "x = x * y + k"]
    return function_of(["k = 0", *step * (length // len(step)), "return x"])


def crowded(length: int) -> Program:
    """Half as many variables as lines, each assigned on two paths, and all live at once."""
    count = range(length // 2)
    lines = [*(f"v{k} = x" for k in count), *(f"if n > {k}: v{k} = y" for k in count)]
    return function_of([*lines, f"return [{', '.join(f'v{k}' for k in count)}]"])


def seconds_to_optimize(make: Callable[[int], Program], length: int) -> float:
    fn = make(length).fn
    gc.collect()  # what earlier runs left is not this one's cost
    start = time.process_time()
    ax.optimize(fn, arg_types={"x": float, "y": float, "n": int})
    return time.process_time() - start


def cost_ratio(name: str) -> float:
    """The optimised function's best processor time over the original's, taken in turns."""
    workload = workloads.load(name)
    args = workload.make_args("small", np.random.default_rng(0))
    calls = [functools.partial(fn, *args) for fn in (workload.f, ax.optimize(workload.f))]
    number = max(1, int(0.005 / timeit.timeit(calls[0], number=1)))
    timers = [timeit.Timer(call, timer=time.thread_time) for call in calls]
    rounds = [[timer.timeit(number) for timer in timers] for _ in range(25)]
    before, after = np.min(rounds, axis=0)
    return after / before


def main() -> None:
    seconds_to_optimize(mixed, 20)  # loads the passes
    print(f"{'lines':16}" + "".join(f"{length:9}" for length in LENGTHS))
    for make in (mixed, chain, branches, crowded):
        times = (seconds_to_optimize(make, length) for length in LENGTHS)
        print(f"{make.__name__:16}" + "".join(f"{t:7.2f} s" for t in times), flush=True)
    print("\ntime of a call, as a multiple of the original's")
    for name in workloads.STANDARD:
        print(f"{name:16}{cost_ratio(name):9.2f}", flush=True)


if __name__ == "__main__":
    main()
