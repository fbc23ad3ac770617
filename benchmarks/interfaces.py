"""Rows per CPU-second of each way into the method from Python, on generated rows."""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.streams import cpu_seconds, print_shares
from cmdrift import AADDClassifier, CMDriftClassifier, DriftPipeline
from cmdrift.river import RiverClassifier

FIELDS = 10


def stream(rows):
    """Stable, with 5% label noise. Two early and two late fields decide the label."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((rows, FIELDS))).add_prefix("f")
    is_high = frame[["f0", "f1", "f8", "f9"]].sum(axis=1).to_numpy() > 2
    return frame, (is_high ^ (random.random(rows) < 0.05)).astype(int)


def with_categories(frame, fields, categories):
    """The last fields are cut into ranges, named by text."""
    names = np.array([f"range {number}" for number in range(categories)], object)
    cut = {name: names[(frame[name] * categories).astype(int)] for name in frame.columns[-fields:]}
    return frame.assign(**cut)


def one_by_one(rows, labels):
    pipeline = DriftPipeline()
    for row, label in zip(rows, labels, strict=True):
        pipeline.process_one(row, label)


def by_estimator(kind, X, y):
    model = kind().partial_fit(X[:1], y[:1])
    for at in range(1, len(y)):
        model.predict(row := X[at : at + 1])
        model.partial_fit(row, y[at : at + 1])


def by_river(rows, labels):
    model = RiverClassifier()
    for row, label in zip(rows, labels, strict=True):
        model.predict_one(row)
        model.learn_one(row, label)


def at_once(X, y, **arguments):
    DriftPipeline().process(X, y, **arguments)


def row_by_row(frame, y):
    X, labels, rows = frame.to_numpy().copy(), y.tolist(), frame.to_dict("records")
    gappy = frame.mask(np.random.default_rng(1).random(frame.shape) < 0.05)
    return {
        "`process_one` on dicts": partial(one_by_one, rows, labels),
        "on arrays": partial(one_by_one, X, y),
        "on dicts with 3 fields of 5 categories": partial(
            one_by_one, with_categories(frame, 3, 5).to_dict("records"), labels
        ),
        "on dicts with 5% of values missing": partial(one_by_one, gappy.to_dict("records"), labels),
        "with a numeric target": partial(one_by_one, rows, X[:, :4].sum(axis=1).tolist()),
        "`CMDriftClassifier`": partial(by_estimator, CMDriftClassifier, X, y),
        "`AADDClassifier`": partial(by_estimator, AADDClassifier, X, y),
        "`RiverClassifier`": partial(by_river, rows, labels),
    }


def frames(frame, y):
    jobs = {f"{FIELDS} numbers": partial(at_once, frame, y)}
    for fields, categories in ((3, 5), (5, 8), (2, 50)):
        name = f"{fields} of them as {categories} categories each"
        jobs[name] = partial(at_once, with_categories(frame, fields, categories), y)
    scores = (frame.f0 + frame.f1) / 2
    jobs["With your model's scores"] = partial(at_once, frame, y, scores=scores)
    jobs["With a numeric target"] = partial(at_once, frame, frame.iloc[:, :4].sum(axis=1))
    return jobs


TABLES = {"rows": ("Row by row", row_by_row), "frames": ("A data frame", frames)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for title, jobs_for in map(TABLES.get, options.only):
        for job in jobs_for(*stream(1500)).values():  # loads the kernels
            job()
        jobs = jobs_for(*stream(options.rows))
        timers = {name: partial(cpu_seconds, job, 1) for name, job in jobs.items()}
        print_shares(title, options.rows, timers, options.repeats)
        print()


if __name__ == "__main__":
    main()
