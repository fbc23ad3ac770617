"""The public benchmark streams, cut and scored as in their folder's peers.csv."""

import argparse
import resource
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cmdrift import DriftPipeline, InputWarning


class Stream(NamedTuple):
    name: str
    X: np.ndarray
    y: np.ndarray  # classes numbered in sorted order
    skipped: int  # first rows that are not scored
    best_peer: str
    best_accuracy: float

    def accuracy(self, predictions):
        """An empty prediction counts as wrong."""
        return float(np.mean(predictions[self.skipped :] == self.y[self.skipped :]))

    def filled(self):
        """The features with gaps filled from the row before, as the peers need them."""
        return pd.DataFrame(self.X).ffill().fillna(0).to_numpy().copy()


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="folder with peers.csv and NAME.csv.gz")
    arguments.add_argument("--only", nargs="+", default=(), help="names of the streams to run")
    return arguments


def load(folder, only=()):
    for name, peers in pd.read_csv(folder / "peers.csv").groupby("dataset"):
        if name in only or not only:
            best = peers.loc[peers.accuracy.idxmax()]
            table = pd.read_csv(folder / f"{name}.csv.gz", na_values="?", nrows=best.rows)
            X, y = table.iloc[:, :-1].to_numpy(float), pd.factorize(table.label, sort=True)[0]
            yield Stream(name, X.copy(), y, best.skipped, best.peer, best.accuracy)


def run_pipeline(X, y, **settings):
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        return DriftPipeline(**settings).process(X, y)


def _cpu_clock():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def cpu_seconds(job, repeats=3):
    """The least CPU time, over all threads and finished child processes, of several runs."""
    times = []
    for _ in range(repeats):
        start = _cpu_clock()
        job()
        times.append(_cpu_clock() - start)
    return min(times)


def print_shares(title, rows, timers, repeats):
    """Each timer gives CPU seconds. Its best rate is shown as a share of the first one's."""
    # They take turns, so that a slow spell of the machine falls on all of them.
    rounds = [[timer() for timer in timers.values()] for _ in range(repeats)]
    rates = rows / np.min(rounds, axis=0)
    shares = map("{:.0%}".format, rates / rates[0])
    print_table([title, "Rows per CPU-second", "Share"], zip(timers, rates, shares, strict=True))


def print_table(header, rows):
    """Markdown, a row at a time. Returns the rows."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    printed = []
    for row in rows:
        cells = [_cell(value) for value in row]
        print("| " + " | ".join(cells) + " |", flush=True)
        printed.append(row)
    return printed


def _cell(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:#.3g}"
