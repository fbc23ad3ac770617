"""Time and memory at ten times the usual size. Each case runs in a process of its own."""

import argparse
import multiprocessing
import resource
import time

import numpy as np

from benchmarks.streams import print_table
from cmdrift import DriftPipeline
from cmdrift.generators import with_noise

USUAL = {"rows": 50_000, "window": 500, "features": 10, "classes": 2, "streams": 1, "drift": 0}
CASES = {
    "usual": {},
    "10× rows": {"rows": 500_000},
    "10× window": {"window": 5000},
    "10× features": {"features": 100},
    "10× classes": {"classes": 20},
    "10 streams": {"streams": 10},
    "100 streams": {"streams": 100, "rows": 500_000},
    "drifts every 500 rows": {"drift": 500},
}
BATCH = 1000


def _batch(random, start, features, classes, drift):
    X = random.random((BATCH, features))
    shift = (start + np.arange(BATCH)) // drift % 2 * 0.3 if drift else 0
    labels = ((X[:, 0] + X[:, 1] + shift) / 2 * classes).astype(int).clip(max=classes - 1)
    return X, with_noise(labels, 0.1, random, classes)


def measure(rows, window, features, classes, streams, drift):
    """Rows per CPU-second, and the peak memory in MB above that after a first small run."""
    random = np.random.default_rng(0)
    warm = DriftPipeline()
    for start in range(0, 3000, BATCH):
        warm.process(*_batch(random, start, 10, 2, drift=1000))
    idle, seconds = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, 0.0
    pipelines = [DriftPipeline(window=window) for _ in range(streams)]
    for turn in range(rows // BATCH):
        X, y = _batch(random, turn // streams * BATCH, features, classes, drift)
        start = time.process_time()
        pipelines[turn % streams].process(X, y)
        seconds += time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return rows / seconds, (peak - idle) // 1024, sum(len(p.to_bytes()) for p in pipelines) // 1024


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = ((name, *pool.apply(measure, (), USUAL | case)) for name, case in CASES.items())
        print_table(["Case", "Rows per CPU-second", "Added memory, MB", "Saved state, KB"], rows)


if __name__ == "__main__":
    main()
