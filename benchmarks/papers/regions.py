"""Experiments 1 and 2: which rows of the second concept lie in the drift region?"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from benchmarks.papers.streams import Plan
from benchmarks.papers.tables import Table, precision_recall_f1
from cmdrift.detectors.statistics.competence import (
    competence_model,
    discrepancies,
    empirical_distance,
)
from cmdrift.generators import sea, with_noise
from cmdrift.numeric.arrays import Flags, Floats, Ints
from cmdrift.numeric.neighbors import Points, as_columns, space_of
from cmdrift.region.locate import locate_drift

NOISE = 0.1
TPCA_SHARE = 0.05
METHODS = ["CM-DRDI", "TPCA", "MTPCA"]


class Drift(NamedTuple):
    """Two concepts of equally many rows."""

    X: Floats
    y: Ints
    truth: Flags  # which rows of the second lie in the region


class Rotation(NamedTuple):
    """Over `rows` rows, `drifting` of a hyperplane's weights each move by `change`."""

    rows: int = 1000
    drifting: int = 2
    change: float = 1.0
    features: int = 4


ROTATIONS = [
    Rotation(),
    *(Rotation(rows=rows) for rows in (500, 2000)),
    *(Rotation(drifting=drifting) for drifting in (1, 4)),
    *(Rotation(change=change) for change in (0.5, 2.0)),
    *(Rotation(features=features, drifting=features // 2) for features in (2, 6, 10)),
]


def sea_drift(threshold: float, seed: int) -> Drift:
    X, y = sea(1000, thresholds=(7, threshold), noise=NOISE, features=2, seed=seed)
    sums = X[500:].sum(axis=1)
    return Drift(X, y, (sums > 7) & (sums <= threshold))


def hyperplane_drift(rotation: Rotation, seed: int) -> Drift:
    """The plane stands still in the first concept. The region is all that it then sweeps."""
    random, rows = np.random.default_rng(seed), rotation.rows
    X, weights = random.random((2 * rows, rotation.features)), random.random(rotation.features)
    move = np.zeros(rotation.features)
    move[: rotation.drifting] = rotation.change * random.choice([-1, 1], rotation.drifting)
    start, shift = (X - 0.5) @ weights, (X - 0.5) @ move
    progress = np.linspace(-1, 1, 2 * rows).clip(0)
    y = with_noise((start + progress * shift >= 0).astype(np.int64), NOISE, random)
    return Drift(X, y, ((start >= 0) != (start + shift >= 0))[rows:])


def top_competence_areas(drift: Drift, share: float | None) -> Flags:
    """TPCA: the rows of the `share` of related sets that differ most. None is MTPCA's d_E."""
    points = Points(as_columns(drift.X), drift.y)
    space = space_of(np.ones(drift.X.shape[1]), "euclidean")
    sets = competence_model(points, space, "nearest_enemy")
    is_current = np.arange(len(drift.y)) >= len(drift.truth)
    differences = discrepancies(sets, is_current)
    share = empirical_distance(differences) if share is None else share
    ranked = np.argsort(-differences, kind="stable")
    marked = np.zeros(len(drift.y), np.bool_)
    for j in ranked[: math.ceil(share * len(ranked))]:
        marked[sets.members[sets.starts[j] : sets.starts[j + 1]]] = True
    return marked[is_current]


def _marks(drift: Drift) -> list[Flags]:
    X, y, half = drift.X, drift.y, len(drift.truth)
    region = locate_drift(X[:half], y[:half], X[half:], y[half:], profile="paper")
    areas = [top_competence_areas(drift, share) for share in (TPCA_SHARE, None)]
    return [region.contains(X[half:]), *areas]


def _mean_scores(drifts: Iterable[Drift]) -> list[str]:
    scores = [[precision_recall_f1(marks, d.truth) for marks in _marks(d)] for d in drifts]
    return [" / ".join(f"{score:.2f}" for score in method) for method in np.mean(scores, axis=0)]


def experiment_one(plan: Plan) -> Table:
    rows = [
        [f"7→{threshold}", *_mean_scores(sea_drift(threshold, seed) for seed in plan.seeds())]
        for threshold in (8, 8.5, 9.5, 11)
    ]
    return Table(
        "Experiment 1: regions on SEA",
        ["Threshold", *METHODS],
        rows,
        f"Precision / recall / F1, the mean of {plan.repeats} runs. The paper gives a plot, and "
        "these figures: CM-DRDI scores 0.53 / 0.98 / 0.69 on 7→8, its recall is always near 1, "
        "and TPCA's is near 0.2.",
    )


def experiment_two(plan: Plan) -> Table:
    rows = [
        [*map(str, turn), *_mean_scores(hyperplane_drift(turn, seed) for seed in plan.seeds())]
        for turn in ROTATIONS
    ]
    return Table(
        "Experiment 2: regions on the rotating hyperplane",
        ["N", "k", "t", "d", *METHODS],
        rows,
        f"Precision / recall / F1, the mean of {plan.repeats} runs. The paper gives only plots: "
        "CM-DRDI leads in all three scores, and its recall stays above 0.6 as d grows.",
    )
