"""How near the estimate of a model's figures comes, on rows whose labels are kept from it.

    python -m benchmarks.estimates FOLDER

FOLDER holds scored/census.csv.gz, with the columns `score`, `prediction` and `label`. Its first
68,785 rows are given with their labels. The rest come without, in chunks of 2,000. Generated
payments follow, as a rare class whose concept holds still.
"""

import argparse
import warnings
from pathlib import Path

import pandas as pd
from sklearn import metrics

from benchmarks.payments import FEATURES, payments
from cmdrift import DriftPipeline

FIGURES = {
    "accuracy": lambda rows: metrics.accuracy_score(rows.label, rows.prediction),
    "roc_auc": lambda rows: metrics.roc_auc_score(rows.label, rows.score),
    "f1": lambda rows: metrics.f1_score(rows.label, rows.prediction),
    "average_precision": lambda rows: metrics.average_precision_score(rows.label, rows.score),
    "log_loss": lambda rows: metrics.log_loss(rows.label, rows.score),
}


def chunks(frame, features, labelled, size):
    """For each figure of each whole chunk: the errors, and whether the interval held the truth."""
    pipeline, known = DriftPipeline(detectors=()), frame[:labelled]
    pipeline.process(known[features], known.label, None, known.prediction, scores=known.score)
    unchanged = {name: figure(known) for name, figure in FIGURES.items()}
    for start in range(labelled, len(frame) - size + 1, size):
        rows = frame[start : start + size]
        estimate = pipeline.estimate(rows.score, rows.prediction)
        for name, figure in FIGURES.items():
            found, truth = getattr(estimate, name), figure(rows)
            yield {
                "figure": name,
                "error": abs(found.value - truth),
                "error of no change": abs(unchanged[name] - truth),
                "covered": found.low <= truth <= found.high,
            }


def table(results):
    return pd.DataFrame(results).groupby("figure", sort=False).mean().round(5)


def payment_chunks(runs, seed):
    for run in range(seed, seed + runs):
        frame = payments(100_000, run)
        yield from chunks(frame.assign(prediction=frame.score >= 0.5), FEATURES, 50_000, 10_000)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    census = pd.read_csv(arguments.folder / "scored" / "census.csv.gz")
    inputs = census.columns.difference(["id", "prediction", "score", "label"])
    print("census", table(chunks(census, inputs, 68_785, 2000)), sep="\n")
    print("payments", table(payment_chunks(arguments.runs, arguments.seed)), sep="\n")
