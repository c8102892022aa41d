"""Fit a drug's kinetics to patients whose records stay on the workers of a Dask cluster.

With no argument it starts two workers on this machine. Give a scheduler's address to use that.
"""

import sys
from itertools import cycle

import numpy as np
from dask.distributed import Client, LocalCluster
from scipy.optimize import minimize

import ast_xform as ax

TRUTH = np.array([1.2, 3.0, 2.0])  # the absorption rate, the fastest elimination, its half level
HOURS, STEPS_AN_HOUR = 12, 50


def levels(rates, dose):
    """The level in the blood after each hour, when elimination saturates."""
    absorption, fastest, half = rates
    gut, blood, found = dose, 0.0, np.empty(HOURS)
    for hour in range(HOURS):
        for _ in range(STEPS_AN_HOUR):
            absorbed = absorption * gut / STEPS_AN_HOUR
            gut -= absorbed
            blood += absorbed - fastest * blood / (half + blood) / STEPS_AN_HOUR
        found[hour] = blood
    return found


@ax.jit
@ax.value_and_grad
def misfit(rates, shard):
    doses, measured = shard
    return sum(np.sum((levels(rates, dose) - row) ** 2) for dose, row in zip(doses, measured))


def load_shard(seed, patients):
    """Runs on a worker. A real one would read a file."""
    random, simulate = np.random.default_rng(seed), ax.jit(levels)
    doses = random.uniform(5, 30, patients)
    exact = np.array([simulate(TRUTH, dose) for dose in doses])
    return doses, exact + random.normal(0, 0.1, exact.shape)


def load_shards(client, count, patients):
    """Each shard as a future, with the worker that keeps it."""
    homes = zip(range(count), cycle(client.nthreads()))
    return [(client.submit(load_shard, k, patients, workers=home), home) for k, home in homes]


def total_misfit(rates, client, shards):
    """Only the rates go out, and only a value and a gradient come back from each shard."""
    parts = [
        client.submit(misfit, rates, shard, workers=home, pure=False) for shard, home in shards
    ]
    values, gradients = zip(*client.gather(parts))
    return sum(values), sum(gradients)


def local_cluster(workers):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=workers, threads_per_worker=1, **loopback)


def calibrate(scheduler):
    with Client(scheduler) as client:
        shards = load_shards(client, count=4, patients=200)
        bounds = [(0.1, 10)] * 3
        fit = minimize(total_misfit, np.ones(3), (client, shards), jac=True, bounds=bounds)
        print(f"true {TRUTH}, fitted {fit.x.round(1)} on {len(client.nthreads())} workers")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        calibrate(sys.argv[1])
    else:
        with local_cluster(2) as cluster:
            calibrate(cluster)
