"""Time and memory at ten times the usual size. Each case runs in a process of its own."""

import argparse
import multiprocessing
import time
import warnings

import numpy as np
import pandas as pd
import psutil

from benchmarks.streams import print_table
from cmdrift import DriftPipeline, InputWarning
from cmdrift.generators import with_noise
from cmdrift.precompile import compile_kernels

USUAL = {
    "rows": 50_000,
    "window": 500,
    "features": 10,
    "classes": 2,
    "streams": 1,
    "drift": 0,
    "categories": 0,  # of each of two more fields
    "waiting": 0,  # rows by which labels are late, and within which they are shuffled
}
CASES = {
    "usual": {},
    "10× rows": {"rows": 500_000},
    "10× window": {"window": 5000},
    "10× features": {"features": 100},
    "100× features": {"features": 1000, "rows": 12_000},
    "10× classes": {"classes": 20},
    "5 categories": {"categories": 5},
    "50 categories": {"categories": 50},
    "500 categories": {"categories": 500},
    "2,000 waiting": {"waiting": 2000},
    "20,000 waiting": {"waiting": 20_000, "rows": 100_000},
    "200,000 waiting": {"waiting": 200_000, "rows": 400_000},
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


def _with_categories(random, X, count):
    names = np.array([f"kind {number}" for number in range(count)], object)
    shop, item = random.choice(names, (2, len(X)))
    return pd.DataFrame(X).add_prefix("x").assign(shop=shop, item=item)


def _megabytes():
    return psutil.Process().memory_info().rss / 1e6


def measure(rows, window, features, classes, streams, drift, categories, waiting):
    """Rows per CPU-second, the most added memory after any batch, and the saved state."""
    warnings.simplefilter("ignore", InputWarning)
    random, seconds, peak = np.random.default_rng(0), 0.0, 0.0
    labels, due = np.zeros(rows, int), np.arange(rows) + random.random(rows) * waiting + waiting / 2
    order = due.argsort()
    cuts = due[order].searchsorted(np.arange(0, rows + 1, BATCH))
    idle, settings = _megabytes(), {"window": window, **({"late_labels": True} if waiting else {})}
    pipelines = [DriftPipeline(**settings) for _ in range(streams)]
    for turn in range(rows // BATCH):
        X, y = _batch(random, turn // streams * BATCH, features, classes, drift)
        X = _with_categories(random, X, categories) if categories else X
        pipeline = pipelines[turn % streams]
        ids, late = np.arange(turn * BATCH, (turn + 1) * BATCH), order[cuts[turn] : cuts[turn + 1]]
        labels[ids], start = y, time.process_time()
        if waiting:
            pipeline.process(X, None, ids=ids)
            pipeline.process_labels(late, labels[late])
        else:
            pipeline.process(X, y)
        seconds += time.process_time() - start
        peak = max(peak, _megabytes() - idle)
    saved = sum(len(pipeline.to_bytes()) for pipeline in pipelines)
    return rows / seconds, round(peak), saved // 1000


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--only", nargs="+", default=[""], help="words of the cases' names")
    wanted = arguments.parse_args().only
    compile_kernels()
    cases = {name: case for name, case in CASES.items() if any(word in name for word in wanted)}
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        rows = ((name, *pool.apply(measure, (), USUAL | case)) for name, case in cases.items())
        print_table(["Case", "Rows per CPU-second", "Added memory, MB", "Saved state, KB"], rows)


if __name__ == "__main__":
    main()
