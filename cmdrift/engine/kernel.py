"""All that happens to each labelled row, in one compiled call for a run of them."""

import math
from typing import NamedTuple

from cmdrift.detectors.statistics.cusum import Scanner, scan
from cmdrift.learners.forecast import Forecaster, chances, prepared
from cmdrift.learners.knn import latest_neighbors
from cmdrift.numeric.arrays import Batch, Floats, Ints
from cmdrift.numeric.compiled import Packed, inner, kernel
from cmdrift.numeric.history import store


class Lookout(NamedTuple):
    """The sequential tests that see each row."""

    test: Scanner
    limit: float  # the evidence at which it alarms
    trial: Scanner  # of the open episode
    is_on_trial: bool


@inner
def _rows_before_new_class(labels: Ints, classes: int) -> int:
    for row, label in enumerate(labels):
        if label >= classes:
            return row
    return len(labels)


@inner
def _likeliest(chances: Floats, out: Ints) -> None:
    for i in range(len(chances)):
        out[i] = 0
        for label in range(chances.shape[1]):
            out[i] = label if chances[i, label] > chances[i, out[i]] else out[i]


@kernel
def learn_run(
    predictor: Packed[Forecaster],
    watch: Packed[Lookout],
    values: Floats,
    labels: Ints,
    position: int,
    predictions: Ints,
) -> tuple[int, float, float]:
    """Predict and learn rows, up to an alarm or a new class.

    Return how many, and the highest evidence of the test and of the trial.
    """
    forecaster, lookout = predictor.contents, watch.contents
    rows = _rows_before_new_class(labels, len(forecaster.tracker.network.output))
    batch = Batch(
        prepared(values[:rows], forecaster.origin, forecaster.center), labels[:rows], position
    )
    store(forecaster.past, batch)
    latest = latest_neighbors(forecaster.past, batch, forecaster.space)
    rows, peak = scan(lookout.test, batch, latest, lookout.limit)
    batch = Batch(batch.values[:rows], labels[:rows], position)
    trial_peak = scan(lookout.trial, batch, latest, math.inf)[1] if lookout.is_on_trial else 0.0
    _likeliest(chances(forecaster, batch, latest), predictions)
    return rows, peak, trial_peak
