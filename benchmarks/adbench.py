"""Check value_and_grad, with and without jit, against ADBench's published figures.

The folder holds input files from https://github.com/microsoft/ADBench, named gmm*.txt, lstm*.txt
or ba*.txt, and expected.json, which maps a file's name to the figures in ADBench's tests:
`objective` and `gradient` for GMM and LSTM; `reprojection_residual`, `reprojection_jacobian`,
`weight_residual` and `weight_jacobian` for bundle adjustment. Those must be met to an absolute
1e-8. For any other file the error is relative: the value's to a plain call of the function, and
the gradient's to the first path that ran.
"""

import argparse
import importlib
import json
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.measure import timed
from benchmarks.speed import PEERS, duration

TOLERANCE = 1e-8
INPUT_NAME = re.compile(r"(gmm|lstm|ba).*\.txt")


def published(figures: dict[str, Any], args: tuple[Any, ...]) -> tuple[float, np.ndarray]:
    """The objective and the flat gradient that ADBench's figures state or imply."""
    if "objective" in figures:
        return figures["objective"], np.array(figures["gradient"])
    # Bundle adjustment is a sum of squares over observations that are all alike.
    cameras, points, weights, observations, _ = args
    residual, slack = np.array(figures["reprojection_residual"]), figures["weight_residual"]
    one = 2 * residual @ np.array(figures["reprojection_jacobian"])
    gradient = (
        np.outer(np.bincount(observations[:, 0], minlength=len(cameras)), one[:11]),
        np.outer(np.bincount(observations[:, 1], minlength=len(points)), one[11:14]),
        np.full(len(weights), one[14] + 2 * slack * figures["weight_jacobian"]),
    )
    return len(weights) * (residual @ residual + slack**2), flatten(gradient)


def flatten(gradient: Sequence[Any]) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in gradient])


def error(got: Any, want: Any, relative: bool) -> float:
    if np.shape(got) != np.shape(want):
        return np.inf
    return float(np.abs(got - want).max() / (max(1, np.abs(want).max()) if relative else 1))


def value_and_grad(workload: ModuleType, path: str, args: tuple[Any, ...]) -> Callable[..., Any]:
    if path in workload.PEERS:
        gradient = workload.PEERS[path](args)
        return lambda *given: (workload.f(*given), gradient(*given))
    ax = importlib.import_module("ast_xform")
    fn = ax.value_and_grad(workload.f, workload.WRT)
    return ax.jit(fn, strict=True) if path == "native" else fn


def check(file: Path, name: str, figures: dict[str, Any] | None, paths: list[str]) -> bool:
    """Print a row for each path, and return whether all are within the tolerance."""
    workload = workloads.load(name)
    args = workload.load(file)
    want_value, want_gradient = published(figures, args) if figures else (workload.f(*args), None)
    passed = True
    for path in paths:
        if path in PEERS and path not in workload.PEERS:
            print_row(file.name, path, "-", "-", "-", "-", "no such peer")
            continue
        fn = value_and_grad(workload, path, args)
        first, _ = timed(fn, args)
        later, (value, gradient) = timed(fn, args)
        errors = [error(value, want_value, relative=not figures)]
        if want_gradient is None:
            want_gradient = flatten(gradient)
        else:
            errors.append(error(flatten(gradient), want_gradient, relative=not figures))
        close = all(each <= TOLERANCE for each in errors) and np.isfinite(flatten(gradient)).all()
        passed &= bool(close)
        shown = [*(f"{each:.1e}" for each in errors), "-"][:2]
        verdict = "FAILED" if not close else "as published" if figures else "consistent"
        print_row(file.name, path, *shown, duration(first), duration(later), verdict)
    return passed


def print_row(*cells: str) -> None:
    print("{:28}{:8}{:>12}{:>16}{:>12}{:>12}  {}".format(*cells).rstrip(), flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.adbench", description=__doc__)
    parser.add_argument("folder", type=Path)
    paths = ["python", "native"]
    parser.add_argument("--paths", nargs="+", choices=[*paths, *PEERS], default=paths)
    options = parser.parse_args(argv)
    try:
        expected = json.loads((options.folder / "expected.json").read_text())
    except (OSError, ValueError) as problem:
        parser.error(f"cannot read expected.json: {problem}")
    found = (INPUT_NAME.fullmatch(file.name) for file in sorted(options.folder.iterdir()))
    inputs = {match[0]: match[1] for match in found if match}
    if missing := sorted(expected.keys() - inputs.keys()) or not inputs:
        parser.error(f"input files are missing: {missing if inputs else 'all'}")
    print_row("file", "path", "value error", "gradient error", "first call", "next call", "")
    results = [
        check(options.folder / file, name, expected.get(file), options.paths)
        for file, name in inputs.items()
    ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
