"""Test-then-train accuracy beside the peers, with prompt and late labels, and by member."""

import warnings
from unittest.mock import patch

import numpy as np
from sklearn.metrics import balanced_accuracy_score

from benchmarks.streams import Stream, load, parser, print_table, run_pipeline
from cmdrift import DriftPipeline, InputWarning
from cmdrift.learners.committee import MEMBERS, Committee

DELAY = 100


def prompt(streams):
    def row(stream):
        predictions = run_pipeline(stream.X, stream.y).predictions
        scored = [-1 if label is None else label for label in predictions[stream.skipped :]]
        figures = (
            stream.accuracy(predictions),
            stream.best_accuracy,
            balanced_accuracy_score(stream.y[stream.skipped :], scored),
            stream.accuracy(np.roll(stream.y, 1)),
        )
        return stream.name, *(f"{figure:.4f}" for figure in figures), stream.best_peer

    header = ["Stream", "cmdrift", "Best peer", "Balanced", "Repeat last label", "Which peer"]
    rows = print_table(header, map(row, streams))
    leads = np.array([float(line[1]) - float(line[2]) for line in rows])
    print(f"\nAt or above the best peer on {(leads >= 0).sum()}; least lead {leads.min():+.4f}.")


def slow_peers(streams):
    """peers.csv lacks these two. They take minutes on a long or wide stream, so use --only."""
    from benchmarks import peers

    def row(stream):
        runs = [peers.moa_predictions(name, stream, 0) for name in peers.SLOW]
        return stream.name, *(f"{stream.accuracy(run):.4f}" for run in runs)

    print_table(["Stream", *peers.SLOW], map(row, streams))


def delayed_predictions(stream):
    pipeline, predictions = DriftPipeline(), []
    for row in range(len(stream.y)):
        predictions.append(pipeline.predict(stream.X[row : row + 1])[0])
        if row >= DELAY:
            pipeline.process_one(stream.X[row - DELAY], stream.y[row - DELAY])
    return np.array(predictions, dtype=object)


def late(streams):
    from benchmarks import peers

    def row(stream):
        runs = [delayed_predictions(stream)]
        runs += [peers.moa_predictions(name, stream, DELAY) for name in ("MOA SAM-kNN", "MOA ARF")]
        runs += [peers.river_job(stream, DELAY)(), np.roll(stream.y, DELAY + 1)]
        return stream.name, *(f"{stream.accuracy(run):.4f}" for run in runs)

    header = [f"Labels {DELAY} rows late", "cmdrift", "MOA SAM-kNN", "MOA ARF", "River ARF"]
    rows = print_table([*header, "Repeat last label"], map(row, streams))
    figures = np.array([line[1:] for line in rows], float)
    wins = (figures[:, 0] >= figures[:, 1:4].max(axis=1)).sum()
    print(f"\nAt or above the best peer on {wins}. Means: {figures.mean(axis=0).round(4)}")


def moving_clusters(rows=8000, seed=0):
    """Six clusters that bounce about a cube. No public stream has such quick, unordered moves."""
    random = np.random.default_rng(seed)
    starts, speeds = random.random((6, 3)), random.normal(0, 0.002, (6, 3))
    y = random.integers(6, size=rows)
    X = np.abs((starts[y] + speeds[y] * np.arange(rows)[:, None]) % 2 - 1)
    return Stream("moving clusters", X + random.normal(0, 0.04, X.shape), y, 500, "", 0)


def ablation(streams):
    """A member is left out by fixing its weight at 0."""
    streams, untrained = [*streams, moving_clusters()], Committee.untrained

    def accuracies(*silenced):
        heard = np.array([member not in silenced for member in MEMBERS])

        def without_them(scaling):
            committee = untrained(scaling)
            committee.prompt.weights[~heard] = committee.prompt.covariance[~heard] = 0
            return committee

        with patch.object(Committee, "untrained", without_them):
            return np.array([s.accuracy(run_pipeline(s.X, s.y).predictions) for s in streams])

    def row(*members):
        losses = 100 * (everyone - accuracies(*members))
        most = f"{losses.max():+.2f} ({streams[losses.argmax()].name})"
        return " and ".join(members), f"{losses.mean():+.2f}", f"{np.median(losses):+.2f}", most

    everyone = accuracies()
    groups = [*((member,) for member in MEMBERS), ("network", "network_mean")]
    print_table(["Points that it adds", "Mean", "Median", "Most"], (row(*g) for g in groups))


def main():
    parts = {part.__name__: part for part in (prompt, late, ablation, slow_peers)}
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=[*parts][:-1])
    options = arguments.parse_args()
    streams = list(load(options.data, options.only))
    warnings.simplefilter("ignore", InputWarning)
    for name in options.parts:
        parts[name](streams)
        print(flush=True)


if __name__ == "__main__":
    main()
