"""Detection with the user's score, on generated card payments.

    python -m benchmarks.scores [--runs 20] [--seed 0] [--only fraud|releases]

The new fraud pattern is that of `benchmarks.payments`. Each release replaces the model halfway
through 40,000 stable payments, so any change that is confirmed there is false.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

from benchmarks.payments import FEATURES, HORIZON, SEGMENT, payments
from benchmarks.runs import confirmed_changes, last_region
from cmdrift import DriftPipeline

STABLE_ROWS = 40_000
# The new model's log odds, from the old one's.
RELEASES = {
    "none": lambda odds, rows, noise: odds,
    "odds 20 times lower": lambda odds, rows, noise: odds - 3,
    "far noisier": lambda odds, rows, noise: odds + 2 * noise,
    "blind to `online`": lambda odds, rows, noise: odds - 1.8 * rows.online,
    "wrong in the segment": lambda odds, rows, noise: odds - 5 * rows.in_segment,
}


def fraud_run(seed):
    onset = 40_000 + 1777 * (seed % 7)
    rows = payments(onset + 2 * HORIZON, seed, onset)[: onset + HORIZON]
    result = DriftPipeline().process(rows[FEATURES], rows.label, scores=rows.score)
    changes = confirmed_changes(result)
    found = {"false changes": sum(event.position < onset for event in changes), "confirmed": False}
    for event in [event for event in changes if event.position >= onset][:1]:
        rules, theirs = last_region(result, event.episode).rules, event.user_metrics
        named = bool(rules) and set(SEGMENT) <= {each.equals for each in rules[0].conditions}
        says_loss = theirs.inside.log_loss > 5 * theirs.overall_before.log_loss
        found |= {"confirmed": True, "delay": event.position - onset}
        found |= {"names the segment": named, "shows the loss": says_loss}
    return found


def fraud(runs, seed):
    found = pd.DataFrame(map(fraud_run, range(seed, seed + runs)))
    shares = found[["confirmed", "names the segment", "shows the loss"]].eq(True).mean()
    return {
        **shares.to_dict(),
        "median delay, a miss counting as the longest": float(found.delay.fillna(np.inf).median()),
        "false changes before the onset": int(found["false changes"].sum()),
    }


def release_run(name, seed):
    rows, noise = payments(STABLE_ROWS, 1000 + seed), np.random.default_rng(seed).normal
    score = rows.score.clip(1e-6, 1 - 1e-6)
    odds = RELEASES[name](np.log(score / (1 - score)), rows, noise(size=STABLE_ROWS))
    scores = rows.score.where(rows.index < STABLE_ROWS // 2, 1 / (1 + np.exp(-odds)))
    result = DriftPipeline().process(rows[FEATURES], rows.label, scores=scores)
    opened = sum((e.kind, e.status) == ("change", "opened") for e in result.events)
    return {"release": name, "opened": opened, "confirmed": len(confirmed_changes(result))}


def releases(runs, seed):
    found = (release_run(name, run) for name in RELEASES for run in range(seed, seed + runs))
    return pd.DataFrame(found).groupby("release", sort=False).sum()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["fraud", "releases"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in (fraud, releases):
        if arguments.only in (None, part.__name__):
            print(part(arguments.runs, arguments.seed), flush=True)
