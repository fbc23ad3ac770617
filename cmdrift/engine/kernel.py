"""All that happens to each labelled row, in one compiled call for a run of them."""

from cmdrift.detectors.statistics.scan import Scanner, scan
from cmdrift.learners.forecast import PredictorView, prepared, probabilities
from cmdrift.learners.knn import latest_neighbors
from cmdrift.numeric.arrays import Floats, Ints, MiniBatch
from cmdrift.numeric.compiled import Packed, inner, kernel
from cmdrift.numeric.history import store


@inner
def _rows_before_new_class(labels: Ints, classes: int) -> int:
    for row, label in enumerate(labels):
        if label >= classes:
            return row
    return len(labels)


@inner
def _likeliest(probabilities: Floats, class_weights: Floats, out: Ints) -> None:
    for i in range(len(probabilities)):
        out[i] = 0
        for label in range(probabilities.shape[1]):
            probabilities[i, label] *= class_weights[label]
            out[i] = label if probabilities[i, label] > probabilities[i, out[i]] else out[i]


@kernel
def learn_run(
    predictor: Packed[PredictorView],
    scanner: Packed[Scanner],
    values: Floats,
    labels: Ints,
    position: int,
    predictions: Ints,
) -> tuple[int, float]:
    """Predict and learn rows, up to an alarm or a new class.

    Return how many, and the highest strength that the scan found.
    """
    view = predictor.contents
    rows = _rows_before_new_class(labels, len(view.tracker.network.output))
    rows, peak = scan(scanner.contents, values, view.origin, labels[:rows], position)
    batch = MiniBatch(prepared(values[:rows], view.origin, view.center), labels[:rows], position)
    store(view.past, batch)
    latest = latest_neighbors(view.past, batch, view.space)
    _likeliest(probabilities(view, batch, latest), view.class_weights, predictions)
    return rows, peak
