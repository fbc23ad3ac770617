"""A boosted model retrained by the runbook, beside the stale one and the two obvious choices.

    python -m benchmarks.retraining [ORDERED] [--runs 3] [--first-seed 30000]

ORDERED is as for `planted`; without it only the fraud pattern runs. Each history is written to a
file, replayed, and given to `select --training-set`. Models are scored on the rows that follow it.
"Since the onset" is told the true onset. A change that was missed leaves all rows in the set.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import accuracy_score, average_precision_score

from benchmarks.payments import FEATURES, payments
from benchmarks.planted import CASES, drawn, planted, rule_of
from benchmarks.streams import print_table
from tests.replay.history import cmdrift

CHOICES = "Stale", "All rows", "Since the onset", "Runbook"
FUTURE = 2000  # rows of a real stream that are scored
SHORTEST = 10_000  # rows of a stream that has room for a past, a horizon and a future
LONGEST_PAST = 12_000  # rows before the onset


def runbook_rows(history):
    """The numbers of the rows in the training set."""
    with tempfile.TemporaryDirectory() as name:
        file, replay, out = (Path(name, each) for each in ("history.csv", "replay", "train.csv"))
        history.to_csv(file, index=False)
        cmdrift("replay", file, "--out", replay)
        cmdrift("select", file, "--regions", replay, "--training-set", "--out", out)
        return pd.read_csv(out).id.to_numpy()


def compared(X, y, onset, end, score):
    """The score of each choice on the rows from `end` on."""
    kept = runbook_rows(X[:end].assign(label=y[:end]))
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    figures = []
    for rows in np.arange(onset), np.arange(end), np.arange(onset, end), kept:
        model = HistGradientBoostingClassifier(
            max_depth=5, max_iter=80, l2_regularization=1, early_stopping=False, random_state=0
        )
        figures.append(score(model.fit(X.iloc[rows], y[rows]), X[end:], y[end:]))
    return figures


def precision(model, X, y):
    return average_precision_score(y, model.predict_proba(X)[:, 1])


def accuracy(model, X, y):
    return accuracy_score(y, model.predict(X))


def row(name, runs):
    """Means, and the runbook's lead over all rows and over those since, with standard errors."""
    runs = np.array(runs)
    leads = runs[:, -1:] - runs[:, 1:3]
    errors = leads.std(axis=0, ddof=1) / np.sqrt(len(runs))
    told = (f"{lead:+.3f} ± {error:.3f}" for lead, error in zip(leads.mean(0), errors, strict=True))
    return name, len(runs), *runs.mean(axis=0), *told


def fraud_rows(seeds):
    for since in 10_000, 30_000:
        frames = (payments(40_000 + since + 50_000, seed, 40_000) for seed in seeds)
        end = 40_000 + since
        runs = [compared(f[FEATURES], f.label.values, 40_000, end, precision) for f in frames]
        yield row(f"fraud, {since:,} rows on", runs)


def planted_runs(frame, seeds):
    """By case. The history ends with the case's horizon."""
    X, own = frame.iloc[:, :-1], pd.factorize(frame.iloc[:, -1], sort=True)[0]
    chances, runs = rule_of(X, own), {name: [] for name in CASES}
    for seed in seeds:
        rng = np.random.default_rng(seed)
        for name, (share, horizon) in CASES.items():
            labels = own if name.startswith("own") else drawn(chances, rng)
            if run := planted(X, chances, labels, share, horizon + FUTURE, rng):
                first = max(run.horizon.start - LONGEST_PAST, 0)
                onset = run.horizon.start - first
                rows = run.X[first:].reset_index(drop=True), run.labels[first:]
                runs[name].append(compared(*rows, onset, onset + horizon, accuracy))
    return runs


def planted_rows(folder, seeds):
    paths = sorted(folder.glob("*.csv.gz"))
    frames = {path.name.removesuffix(".csv.gz"): pd.read_csv(path) for path in paths}
    streams = {name: planted_runs(f, seeds) for name, f in frames.items() if len(f) >= SHORTEST}
    for case in CASES:
        yield row(f"planted, {case}", [run for runs in streams.values() for run in runs[case]])
    for name, runs in streams.items():
        yield row(name, [run for case in runs.values() for run in case])


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("folder", type=Path, nargs="?")
    arguments.add_argument("--runs", type=int, default=3)
    arguments.add_argument("--first-seed", type=int, default=30_000, help="tuning used lower ones")
    options = arguments.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    header = ["Change", "Runs", *CHOICES, "Lead on all rows", "Lead on since"]
    warnings.simplefilter("ignore")
    print_table(header, fraud_rows(seeds))
    if options.folder:
        print()
        print_table(header, planted_rows(options.folder, seeds))


if __name__ == "__main__":
    main()
