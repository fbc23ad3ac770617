"""Dirty streams: does a stable rule stay quiet, and is a real change still found amid the dirt?

In a stable run, a fault excuses one episode whose region names its field. Any other is false. The
run is right if it confirms no change, and has no more false episodes than `false_alarm_interval`
gives in 95% of runs; it is silent if it has none. In its twin, a fifth of the labels flip.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import poisson

from benchmarks.runs import confirmed_changes
from benchmarks.streams import print_table
from cmdrift import Config, DriftPipeline, InputWarning
from cmdrift.generators import with_noise

DIRTY_FROM, ONSET, HORIZON = 4000, 4500, 2000
NOISES = (0.1, 0.1, 0.0)  # of the labels, by seed


class Table(NamedTuple):
    X: pd.DataFrame
    labels: np.ndarray
    in_box: np.ndarray  # the rows whose labels a change would flip
    fault: str | None = None  # the field that one episode may name


def uniform(rows, random):
    X = pd.DataFrame(random.random((rows, 4)), columns=["x1", "x2", "x3", "x4"])
    return Table(X, (X.x1 + X.x2 > 1).to_numpy(), (X.x2 > 0.8).to_numpy())


def embeddings(rows, random):
    """Unit vectors with 16 hidden factors. Neither the rule nor the change follows an axis."""
    factors = random.normal(size=(rows, 16))
    X = factors @ random.normal(size=(16, 384)) + random.normal(0, 2, (rows, 384))
    X = pd.DataFrame(X / np.linalg.norm(X, axis=1, keepdims=True)).add_prefix("e")
    return Table(X, factors[:, 0] + factors[:, 1] > 0, factors[:, 2] > 0.84)


def spoilt(where, value):
    """One field, relevant or not, gets `value(its values)` in the rows `where(rows, random)`."""

    def make(rows, random):
        table, field = uniform(rows, random), str(random.choice(["x1", "x3"]))
        places = where(rows, random)
        table.X.loc[places, field] = value(table.X.loc[places, field])
        return table._replace(fault=field)

    return make


def some(count):
    """Rows just before the onset: in a burst, or scattered."""
    return lambda _, random: (
        ONSET - 1 - random.choice(random.choice([count, ONSET - DIRTY_FROM]), count, replace=False)
    )


def code(_):
    return -9999.0


def outage(rows, random):
    table = uniform(rows, random)
    table.X.loc[DIRTY_FROM : DIRTY_FROM + 999, "x1"] = np.nan
    return table._replace(fault="x1")


def rare_field(rows, random):
    table = uniform(rows, random)
    table.X["rare"] = np.where(random.random(rows) < 0.01, random.normal(50, 10, rows), np.nan)
    return table


class Dirt(NamedTuple):
    make: Callable
    rows: int = 10_000
    onset: int = ONSET
    repeated: float = 0.0  # the share of records that are sent again, within 100 records


DIRT = {
    "Two -9999 in the warm-up": Dirt(
        spoilt(lambda _, random: random.choice(100, 2, replace=False), code), onset=1000
    ),
    "12 of -9999 later": Dirt(spoilt(some(12), code)),
    "20 values at ten times the range": Dirt(spoilt(some(20), lambda values: 10 * values)),
    "A steady 1% of -9999": Dirt(spoilt(lambda rows, random: random.random(rows) < 0.01, code)),
    "A relevant feature is null for 1,000 rows": Dirt(outage),
    # It joins the schema at its hundredth value.
    "An irrelevant field in 1% of rows": Dirt(rare_field, rows=25_000, onset=14_000),
    "5% of records sent twice": Dirt(uniform, repeated=0.05),
    "30% of records sent twice": Dirt(uniform, repeated=0.3),
    "384 embedding features": Dirt(embeddings),
}


def run(dirt, seed, is_changed):
    """The pipeline's result, and the faulty field."""
    random = np.random.default_rng(seed)
    X, labels, in_box, fault = dirt.make(dirt.rows, random)
    ids = np.arange(dirt.rows)
    labels = labels ^ (in_box & (ids >= dirt.onset) & is_changed)
    labels = with_noise(labels.astype(np.int64), NOISES[seed % len(NOISES)], random, 2)
    again = np.flatnonzero(random.random(dirt.rows) < dirt.repeated)
    times = np.append(ids, again + random.uniform(0.1, 100, len(again)))
    sent = np.append(ids, again)[times.argsort()]
    if is_changed:
        sent = sent[sent < dirt.onset + HORIZON]
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        return DriftPipeline().process(X.iloc[sent], labels[sent], sent), fault


def false_alarms(dirt, seed):
    """Of a stable run: the confirmed changes, and the episodes that the fault does not excuse."""
    result, fault = run(dirt, seed, is_changed=False)
    changes = {event.episode for event in confirmed_changes(result)}
    excused = {region.episode for region in result.regions if fault in region.features} - changes
    return len(changes), len({event.episode for event in result.events}) - bool(excused)


def is_right(dirt, changes, episodes):
    return not changes and episodes <= poisson.ppf(0.95, dirt.rows / Config.false_alarm_interval)


def delay(dirt, seed):
    """Rows from the onset until the change is confirmed. NaN if it is missed."""
    confirmed = [event.record_id for event in confirmed_changes(run(dirt, seed, True)[0])]
    return min((row - dirt.onset for row in confirmed if row >= dirt.onset), default=np.nan)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--seed", type=int, default=1000, help="the first seed")
    arguments.add_argument("--runs", type=int, default=20)
    arguments.add_argument("--only", nargs="+", default=[""], help="words of the rows to run")
    options = arguments.parse_args()
    seeds = range(options.seed, options.seed + options.runs)

    def row(name):
        dirt = DIRT[name]
        alarms = [false_alarms(dirt, seed) for seed in seeds]
        changes, episodes = np.transpose(alarms)
        delays = pd.Series([delay(dirt, seed) for seed in seeds])
        rate = f"{episodes.mean() * 100_000 / dirt.rows:.1f}"
        counts = sum(is_right(dirt, *each) for each in alarms), sum(episodes == 0), delays.count()
        right, silent, found = (f"{count} of {len(seeds)}" for count in counts)
        return name, right, silent, int(changes.sum()), rate, found, f"{delays.median():,.0f}"

    stable = ["Right", "Silent", "False changes", "False episodes per 100,000"]
    chosen = [name for name in DIRT if any(word in name for word in options.only)]
    print_table(["Dirt", *stable, "Real change found", "Median delay"], map(row, chosen))


if __name__ == "__main__":
    main()
