"""Faults of the inputs, planted in seasonal payments that have no labels.

    python -m benchmarks.input_faults [--runs 20] [--seed 0] [--ordered FOLDER]

A fault is found if, within 500 records of its onset, an episode opens whose region has the faulty
field first. It begins at a random record of the second week. Stable runs count their episodes
after the first week. FOLDER holds real streams as NAME.csv.gz, whose episodes are counted too.
"""

import argparse
import copy
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.payments import FEATURES, payments
from cmdrift import DriftPipeline
from cmdrift.config.features import FeatureConfig
from cmdrift.config.method import Config
from cmdrift.features.tables import to_features
from cmdrift.stream.arrivals import Arrivals
from cmdrift.stream.output import StreamOutput
from cmdrift.stream.records import Records
from cmdrift.stream.reporting import StreamId

WEEK, HORIZON = 70_000, 500


def some(rows, rng, share):
    return rng.random(len(rows)) < share


def odds_times(scores, factor):
    return scores * factor / (1 - scores + scores * factor)


# By name: the field, and its faulty values. The second five are far milder.
FAULTS = {
    "amount times 100": ("amount", lambda rows, rng: rows.amount * 100),
    "device_days always null": ("device_days", lambda rows, rng: np.nan),
    "km frozen": ("km", lambda rows, rng: rows.km.iloc[0]),
    "NG from 6% to 34%": ("country", lambda r, rng: r.country.mask(some(r, rng, 0.3), "NG")),
    "score's odds times 3": ("score", lambda rows, rng: odds_times(rows.score, 3)),
    "amount doubled": ("amount", lambda rows, rng: rows.amount * 2),
    "amount null in 10%": ("amount", lambda r, rng: r.amount.mask(some(r, rng, 0.1))),
    "tries frozen at 0": ("tries", lambda rows, rng: 0),
    "gaming from 7% to 26%": ("kind", lambda r, rng: r.kind.mask(some(r, rng, 0.2), "gaming")),
    "score's odds halved": ("score", lambda rows, rng: odds_times(rows.score, 0.5)),
}


def watch(pipeline, rows):
    return pipeline.process(rows[FEATURES], None, rows.id, scores=rows.score)


def openings(result):
    """Each episode's position, and the first field of its first region."""
    return [(r.position, r.features[0]) for r in result.regions if r.id.endswith("provisional")]


def delays(seed):
    """For each fault: the records until it was named, or None."""
    rng = np.random.default_rng(seed)
    onset = int(rng.integers(WEEK, 2 * WEEK))
    frame, before = payments(2 * WEEK + HORIZON, seed), DriftPipeline(task="unlabelled")
    watch(before, frame[:onset])
    rows, found = frame[onset : onset + HORIZON], {}
    for name, (field, faulty) in FAULTS.items():
        result = watch(copy.deepcopy(before), rows.assign(**{field: faulty(rows, rng)}))
        found[name] = next((at + 1 - onset for at, f in openings(result) if f == field), None)
    return found


def stable(seed):
    """Episodes in the first week, and in the 200,000 records after it."""
    opened = openings(
        watch(DriftPipeline(task="unlabelled"), payments(WEEK + 200_000, 1000 + seed))
    )
    early = sum(position < WEEK for position, _ in opened)
    return early, len(opened) - early


def cost(scored):
    """CPU-microseconds that the watch adds to a decoded record, once its memory is full."""
    frame, numbers = payments(200_000, 0), range(200_000)
    features, scores = to_features(frame[FEATURES], 100), frame.score.tolist() if scored else None
    records = Records(numbers, frame.id.tolist(), features, [], None, [], times=list(numbers))
    arrivals, seconds = Arrivals(Config(), FeatureConfig(), StreamId()), []
    for start in numbers[::5000]:
        batch = records._replace(scores=scores).take(numbers[start : start + 5000])
        began = time.process_time()
        arrivals.add(batch, StreamOutput())
        seconds.append(time.process_time() - began)
    return np.mean(seconds[8:]) / 5000 * 1e6


def main(runs, seed, ordered):
    print(f"Cost: {cost(False):.1f} microseconds a record, or {cost(True):.1f} with a score")
    if not runs:
        return
    seeds = range(seed, seed + runs)
    table = pd.DataFrame(map(delays, seeds), dtype=float)
    print(pd.DataFrame({"found": table.notna().mean(), "median delay": table.median()}))
    early, later = np.mean(list(map(stable, seeds)), axis=0)
    print(f"Stable: {early:.2f} episodes in the first week, then {later / 2:.2f} per 100,000")
    for path in sorted(ordered.glob("*.csv.gz")) if ordered else ():
        rows = pd.read_csv(path).iloc[:, :-1]
        count = len(openings(DriftPipeline(task="unlabelled").process(rows, None)))
        print(f"{path.name}: {count} episodes in {len(rows):,} records")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ordered", type=Path)
    warnings.simplefilter("ignore")
    main(**vars(parser.parse_args()))
