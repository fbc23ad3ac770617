"""Scores cmdrift on numeric targets: real features in their real order, with a known truth.

    python -m benchmarks.numeric REGRESSION [--runs 10] [--seed 0]

REGRESSION is a folder with a NAME.csv.gz for each stream; the last column is the target. The first
20,000 rows of each are used.

A boosted model fitted to a stream's real targets is the rule. New targets are drawn from it: its
value, plus the error that it made, out of sample, on a random row with a like value. Stable runs
keep the rule, so each confirmed change there is false. Planted runs add or subtract one standard
deviation of the target, from one row on, inside a box on two features with a fifth of the traffic.
The "own" columns do the same on the stream's own targets, which also change by themselves.

The second table has test-then-train errors, on the rows that `benchmarks.numeric_peers` scores.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold, cross_val_predict

from benchmarks import planted
from benchmarks.numeric_peers import ROWS, errors
from benchmarks.runs import Run

MOST_ROWS, SHARE, HORIZON = 20_000, 0.2, 1500
GROUPS = 10  # of rows with like values, which lend each other their errors


def rule_of(X, targets):
    """Each row's expected target, and the error on it of a model that had not seen it."""
    coded = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    model = HistGradientBoostingRegressor(
        max_depth=5, max_iter=80, l2_regularization=1, early_stopping=False, random_state=0
    )
    unseen = cross_val_predict(model, coded, targets, cv=KFold(2, shuffle=True, random_state=0))
    return model.fit(coded, targets).predict(coded), targets - unseen


def drawn(expected, residuals, rng):
    """Whole numbers, as the real targets are."""
    noise = np.empty(len(expected))
    for rows in np.array_split(np.argsort(expected), GROUPS):
        noise[rows] = rng.choice(residuals[rows], len(rows))
    return (expected + noise).round()


def shifted(X, targets, rng):
    """A run that ends with its horizon."""
    onset, box = next(planted.steady_boxes(X, SHARE, HORIZON, rng))
    end, shift = onset + HORIZON, rng.choice([-1, 1]) * round(targets.std())
    targets = targets + shift * (box & (np.arange(len(X)) >= onset))
    return Run(X.iloc[:end], targets[:end], range(onset, end), box[:end])


def runs_of(frame, runs, seed):
    X, own = frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy(float)
    rule, rng = rule_of(X, own), np.random.default_rng(seed)
    stable = [Run(X, drawn(*rule, rng)) for _ in range(max(runs // 3, 1))]
    plants = {
        "20%": [shifted(X, drawn(*rule, rng), rng) for _ in range(runs)],
        "own 20%": [shifted(X, own, rng) for _ in range(runs)],
    }
    return planted.StreamRuns(Run(X, own), stable, plants)


def error_row(frame):
    from cmdrift import DriftPipeline, Model

    X, y = frame.iloc[:ROWS, :-1], frame.iloc[:ROWS, -1].to_numpy(float)
    start = time.process_time()
    result = DriftPipeline().process(X, y)
    speed, published = len(y) / (time.process_time() - start), np.full(len(y), np.nan)
    for update in result.model_updates:
        if (later := update.position + 1) < len(y):
            published[later:] = Model(update).predict(X.iloc[later:])
    columns = {"cmdrift": result.predictions, "published": published, "last value": np.roll(y, 1)}
    row = {}
    for name, predictions in columns.items():
        row[f"{name} RMSE"], row[f"{name} MAE"] = errors(predictions, y)
    return row | {"rows per CPU-second": speed}


def read(folder):
    paths = sorted(folder.glob("*.csv.gz"))
    frames = {
        path.name.removesuffix(".csv.gz"): pd.read_csv(path, nrows=MOST_ROWS) for path in paths
    }
    return {name: frame.drop(columns="time", errors="ignore") for name, frame in frames.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    frames = read(options.folder)
    streams = {name: runs_of(frame, options.runs, options.seed) for name, frame in frames.items()}
    print(planted.table(streams).round(2).to_string())
    print(
        pd.DataFrame({name: error_row(each) for name, each in frames.items()})
        .T.round(1)
        .to_string()
    )
