"""All that happens to each labelled row, in one compiled call for a run of them."""

import math
from typing import NamedTuple

from cmdrift.detectors.statistics.cusum import Scanner, scan
from cmdrift.learners.forecast import PredictorView, prepared, probabilities
from cmdrift.learners.knn import latest_neighbors
from cmdrift.numeric.arrays import Floats, Ints, MiniBatch
from cmdrift.numeric.compiled import Packed, inner, kernel
from cmdrift.numeric.history import store


class RowTests(NamedTuple):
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
def _likeliest(probabilities: Floats, out: Ints) -> None:
    for i in range(len(probabilities)):
        out[i] = 0
        for label in range(probabilities.shape[1]):
            out[i] = label if probabilities[i, label] > probabilities[i, out[i]] else out[i]


@kernel
def learn_run(
    predictor: Packed[PredictorView],
    row_tests: Packed[RowTests],
    values: Floats,
    labels: Ints,
    position: int,
    predictions: Ints,
) -> tuple[int, float, float]:
    """Predict and learn rows, up to an alarm or a new class.

    Return how many, and the highest evidence of the test and of the trial.
    """
    view, tests = predictor.contents, row_tests.contents
    rows = _rows_before_new_class(labels, len(view.tracker.network.output))
    batch = MiniBatch(prepared(values[:rows], view.origin, view.center), labels[:rows], position)
    store(view.past, batch)
    latest = latest_neighbors(view.past, batch, view.space)
    rows, peak = scan(tests.test, batch, latest, tests.limit)
    batch = MiniBatch(batch.values[:rows], labels[:rows], position)
    trial_peak = scan(tests.trial, batch, latest, math.inf)[1] if tests.is_on_trial else 0.0
    _likeliest(probabilities(view, batch, latest), predictions)
    return rows, peak, trial_peak
