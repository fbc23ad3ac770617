"""Scores cmdrift on real features in their real order, with a known truth.

    python -m benchmarks.planted ORDERED [--runs 10] [--seed 0]

ORDERED is a folder with a NAME.csv.gz for each stream; the last column is the label.

A boosted model fitted to a stream's real labels is the rule, and new labels are drawn from it.
Stable runs keep that rule, so each confirmed change there is false. Planted runs move every label
to the next class, from one row on, inside a box on two features. The box has steady traffic
before and after, and the rule was right there at least 80% of the time. The "own" columns do the
same on the stream's own labels, whose ordinary wobble is no reason to page anyone.
"""

import argparse
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.runs import Outcome, Run, confirmed_changes, last_region

# The box's share of the rows, and the rows allowed until its change is confirmed.
CASES = {"20%": (0.2, 1500), "5%": (0.05, 2000), "own 20%": (0.2, 1500)}
LEAST_F1 = 0.5  # a change whose region is worse than this was not found


class StreamRuns(NamedTuple):
    own: Run  # the stream as it is
    stable: list[Run]
    planted: dict[str, list[Run]]  # by case


def rule_of(X, labels):
    """Each row's chances of each class."""
    text = X.select_dtypes(exclude="number")
    model = HistGradientBoostingClassifier(
        max_depth=5, max_iter=80, l2_regularization=1, early_stopping=False, random_state=0
    )
    coded = X.astype(dict.fromkeys(text, "category"))
    chances = model.fit(coded, labels).predict_proba(coded)
    return 0.96 * chances + 0.04 / chances.shape[1]


def drawn(chances, rng):
    return (chances.cumsum(axis=1) > rng.random((len(chances), 1))).argmax(axis=1)


def condition(column, around, rng):
    if column.dtype.kind not in "iuf":
        return column == rng.choice(column[around])
    edge = np.quantile(column[around], rng.uniform(0.1, 0.9))
    return column > edge if rng.random() < 0.5 else column <= edge


def steady_boxes(X, share, horizon, rng):
    """Onsets, each with a box on two features that has steady traffic around it."""
    columns = [X[name].to_numpy() for name in X]
    for _ in range(20_000):
        onset = int(rng.integers(3000, len(X) - horizon))
        around, end = slice(onset - 1500, onset + 1500), onset + horizon
        first, second = rng.choice(len(columns), 2, replace=False)
        box = condition(columns[first], around, rng) & condition(columns[second], around, rng)
        spans = (onset - 2000, onset), (onset, onset + 500), (onset + 500, end)
        if all(0.6 * share <= box[a:b].mean() <= 1.5 * share for a, b in spans):
            yield onset, box


def planted(X, chances, labels, share, horizon, rng):
    """A run that ends with its horizon; or None if no such box was found."""
    for onset, box in steady_boxes(X, share, horizon, rng):
        end = onset + horizon
        if chances[onset:end][box[onset:end]].max(axis=1).mean() >= 0.8:
            moved = box & (np.arange(len(X)) >= onset)
            labels = np.where(moved, (labels + 1) % chances.shape[1], labels)
            return Run(X.iloc[:end], labels[:end], range(onset, end), box[:end])
    return None


def runs_of(frame, runs, seed):
    X, own = frame.iloc[:, :-1], pd.factorize(frame.iloc[:, -1], sort=True)[0]
    chances, rng = rule_of(X, own), np.random.default_rng(seed)
    stable = [Run(X, drawn(chances, rng)) for _ in range(max(runs // 3, 1))]
    plants = {}
    for name, case in CASES.items():
        bases = (own if name.startswith("own") else drawn(chances, rng) for _ in range(runs))
        plants[name] = [plant for base in bases if (plant := planted(X, chances, base, *case, rng))]
    return StreamRuns(Run(X, own), stable, plants)


def region_f1(result, episode, onset, box):
    """Of the episode's last region, over the 500 rows before it was reported."""
    region = last_region(result, episode)
    start = max(onset, region.position - 499)
    truth = {row for row in range(start, region.position + 1) if box[row]}
    named = {int(row) for row in region.current_ids if int(row) > region.position - 500}
    return 2 * len(truth & named) / max(len(truth) + len(named), 1)


def rows_open(result, rows):
    opened = {e.episode: e.position for e in result.events if e.status == "opened"}
    closed = {e.episode: e.position for e in result.events if e.status == "closed"}
    is_open = np.zeros(rows, bool)
    for episode, start in opened.items():
        is_open[start : closed.get(episode, rows)] = True
    return int(is_open.sum())


def cmdrift_outcome(run):
    import cmdrift

    result, onset = cmdrift.DriftPipeline().process(run.X, run.labels), run.horizon.start
    changes = confirmed_changes(result)
    later = [e for e in changes if e.position in run.horizon]
    return Outcome(
        [e.position for e in changes],
        [(e.position - onset, region_f1(result, e.episode, onset, run.box)) for e in later],
        sum(event.status == "opened" for event in result.events),
        rows_open(result, len(run.X)),
    )


def score(stream, outcome_of=cmdrift_outcome):
    """One stream's counts."""
    stable = [outcome_of(run) for run in stream.stable]
    counts = {
        "rows": len(stream.own.X),
        "own_changes": len(outcome_of(stream.own).changes),
        "stable_rows": sum(len(run.X) for run in stream.stable),
        "false_changes": sum(len(outcome.changes) for outcome in stable),
        "episodes": sum(outcome.episodes for outcome in stable),
        "rows_open": sum(outcome.rows_open for outcome in stable),
        "confirmations": [],  # in each run on drawn labels whose change was found
    }
    for name, plants in stream.planted.items():
        found = []
        for run in plants:
            later = outcome_of(run).regions
            good = [pair for pair in later if pair[1] >= LEAST_F1]
            found += good[:1]
            if good and not name.startswith("own"):
                counts["confirmations"].append(len(later))
        counts[name] = len(plants), found
    return counts


def summary(streams):
    """The figures of some streams' counts together."""

    def total(name):
        return sum(stream[name] for stream in streams)

    confirmations = [count for stream in streams for count in stream["confirmations"]]
    figures = {
        "false changes/100k": 1e5 * total("false_changes") / total("stable_rows"),
        "episodes/100k": 1e5 * total("episodes") / total("stable_rows"),
        "confirmations each": np.mean(confirmations) if confirmations else np.nan,
        "share open": total("rows_open") / total("stable_rows"),
        "own changes/100k": 1e5 * total("own_changes") / total("rows"),
    }
    for name in (case for case in CASES if all(case in stream for stream in streams)):
        found = [pair for stream in streams for pair in stream[name][1]]
        figures[f"{name} found"] = len(found) / max(sum(s[name][0] for s in streams), 1)
        figures[f"{name} delay"] = np.median([delay for delay, _ in found]) if found else np.nan
        figures[f"{name} F1"] = np.mean([f1 for _, f1 in found]) if found else np.nan
    return figures


def read(folder, runs, seed):
    """Each stream's runs, by its name."""
    paths = sorted(folder.glob("*.csv.gz"))
    return {p.name.removesuffix(".csv.gz"): runs_of(pd.read_csv(p), runs, seed) for p in paths}


def table(streams, outcome_of=cmdrift_outcome):
    counts = {name: score(stream, outcome_of) for name, stream in streams.items()}
    figures = {name: summary([each]) for name, each in counts.items()}
    return pd.DataFrame(figures | {"all": summary(counts.values())}).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    warnings.simplefilter("ignore")
    print(table(read(**vars(parser.parse_args()))).round(2).to_string())
