"""One Dask worker against two, on the gradient of `examples/cluster_gradient.py`."""

import argparse
import os
import sys

import numpy as np
from dask.distributed import Client, wait

from benchmarks.measure import median_time, timed
from examples.cluster_gradient import load_shards, local_cluster, total_misfit

SHARDS = 2


def measure(workers: int, patients: int) -> tuple[float, float, np.ndarray]:
    """The times of the first gradient and of a later one, and the gradient."""
    with local_cluster(workers) as cluster, Client(cluster) as client:
        shards = load_shards(client, SHARDS, patients // SHARDS)
        wait([shard for shard, _ in shards])
        args = np.ones(3), client, shards
        first, (_, gradient) = timed(total_misfit, args)
        return first, median_time(total_misfit, args, budget=3), gradient


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--patients", type=int, default=100_000)
    patients = parser.parse_args().patients
    # Each worker stands for a machine with one core.
    os.environ["AST_XFORM_NUM_THREADS"] = "1"
    rows = {workers: measure(workers, patients) for workers in (1, 2)}
    print("| workers | first gradient | later gradients | speed-up |")
    print("| ---: " * 4 + "|")
    for workers, (first, later, _) in rows.items():
        print(f"| {workers} | {first:.2f} s | {later * 1e3:.0f} ms | {rows[1][1] / later:.2f}x |")
    if not np.allclose(rows[1][2], rows[2][2], rtol=1e-12):
        print("the gradients differ", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
