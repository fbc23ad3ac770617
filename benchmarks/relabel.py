"""One class of a shuffled stream takes the next one's label. How soon is that confirmed?"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.runs import confirmed_changes
from cmdrift import DriftPipeline

HORIZON = 2500


def delay(X, labels, seed):
    random = np.random.default_rng(seed)
    onset, classes = int(random.integers(3000, 8000)), labels.max() + 1
    rows, chosen = random.permutation(len(X))[: onset + HORIZON], seed % classes
    y = labels[rows]
    y[onset:][y[onset:] == chosen] = (chosen + 1) % classes
    changes = confirmed_changes(DriftPipeline().process(X.iloc[rows], y))
    return next((event.position - onset for event in changes if event.position >= onset), None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a CSV file whose last column is the label")
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1000)
    given = parser.parse_args()
    frame = pd.read_csv(given.file)
    X, labels = frame.iloc[:, :-1], pd.factorize(frame.iloc[:, -1])[0]
    delays = [delay(X, labels, given.seed + run) for run in range(given.runs)]
    found = [rows for rows in delays if rows is not None]
    print(f"{len(found)} of {given.runs} confirmed, after a median of {np.median(found):.0f} rows.")
