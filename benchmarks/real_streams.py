"""cmdrift beside ADWIN, SEED and STEPD, on the runs of `planted` and `payments`.

    python -m benchmarks.real_streams ORDERED [--runs 20] [--seed 1000] [--cache FOLDER]

The rivals watch the errors of boosted trees. Each gets its best setting within cmdrift's own
false-alarm rate: one for all the streams in ORDERED, and another for the payments.
"""

import argparse
import warnings
from functools import cache, partial
from itertools import product
from pathlib import Path

import pandas as pd
from joblib import Memory

from benchmarks import payments, planted
from benchmarks.rival_detectors import SWEEPS, swept_alarms
from benchmarks.rival_learner import boosted_errors, coded
from benchmarks.rival_scores import best_setting, by_chance, keeps_to, outcome

RATE = "false changes/100k"


class Setting:
    """A rival at one sensitivity. Called with a run, it gives the rows of its alarms."""

    def __init__(self, name, variant, level, errors, memory):
        self.label = f"{name}, {variant} {level:g}"
        alarms = memory.cache(swept_alarms)
        self._alarms = cache(lambda run: alarms(name, variant, level, errors[run]))

    def __call__(self, run):
        return self._alarms(run)


def rivals(rate, stable, plants, errors, memory):
    """Each rival's best setting, by its label."""
    for name, variants in SWEEPS.items():
        sweeps = [
            [Setting(name, variant, level, errors, memory) for level in levels]
            for variant, (_, levels) in variants.items()
        ]
        best = best_setting(sweeps, rate, stable, plants)
        yield best.label + ("" if keeps_to(rate, best, stable) else " (cannot reach it)"), best


def show(title, rows):
    print(f"\n{title}\n{pd.DataFrame(rows).round(2).to_string()}", flush=True)


def on_streams(streams, rates, memory):
    rows = {}
    if not rates:
        ours = planted.table(streams)
        show("cmdrift on each stream", ours.T)
        rows, rates = {"cmdrift": ours.loc["all"]}, [ours.loc["all", RATE]]

    learner, errors = memory.cache(boosted_errors), {}
    stable, plants, pairs = [], [], {case: [] for case in planted.CASES}

    def learn(run, known=()):
        errors[run] = learner(*coded(run.X), run.labels, every=500, window=8000, known=known)

    for stream in streams.values():
        stable += stream.stable
        for run in stream.own, *stream.stable:
            learn(run)
        for case, runs in stream.planted.items():
            # Only runs on the stream's own labels have those before the onset in common.
            is_own = case.startswith("own")
            for run in runs:
                learn(run, errors[stream.own][: run.horizon.start] if is_own else ())
            plants += runs
            pairs[case] += product(runs, [stream.own] if is_own else stream.stable)

    for rate in rates:
        found = {}
        for label, best in rivals(rate, stable, plants, errors, memory):
            table = planted.table(streams, partial(outcome, best))
            chance = {f"{case} by chance": by_chance(best, pairs[case]) for case in pairs}
            rows[label] = {**table.loc["all"].filter(regex="changes|found|delay|each"), **chance}
            found[label] = table["20% found"]
        show(f"All streams, rivals within {rate:.3g} false alarms per 100,000 rows", rows)
        show("The rivals' share of 20% boxes found", found)
        rows = {}


def on_payments(stable, plants, rates, memory):
    rows = {}
    if not rates:
        ours = payments.figures(stable, plants)
        rows, rates = {"cmdrift": ours}, [ours[RATE]]

    # Frauds are rare, so the learner needs more rows; and their concept does not wander.
    learner = partial(memory.cache(boosted_errors), every=2500, window=20_000, known=())
    errors = {run: learner(*coded(run.X), run.labels) for run in stable + plants}

    for rate in rates:
        for label, best in rivals(rate, stable, plants, errors, memory):
            rows[label] = payments.figures(stable, plants, partial(outcome, best))
            del rows[label]["first rule names the segment"]
            rows[label]["by chance"] = by_chance(best, product(plants, stable))
        show(f"Payments, rivals within {rate:.3g} false alarms per 100,000 rows", rows)
        rows = {}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--cache", type=Path, help="keeps the rivals' errors and alarms")
    parser.add_argument(
        "--rates", type=float, nargs="+", help="run only the rivals, at these alarms per 100,000"
    )
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    memory = Memory(given.cache, verbose=0)
    on_streams(planted.read(given.folder, given.runs, given.seed), given.rates, memory)
    on_payments(*payments.runs_of(given.runs, given.seed), given.rates, memory)
