"""All that happens to each labelled row, in one compiled call for a run of them."""

from cmdrift.detectors.statistics.scan import Scanner, scan
from cmdrift.learners.audit import audit
from cmdrift.learners.forecast import PredictorView, member_scores, prepared, sample_vote
from cmdrift.learners.stacking import combine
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
def likeliest_classes(probabilities: Floats, class_weights: Floats, out: Ints) -> None:
    for i in range(len(probabilities)):
        out[i] = 0
        for label in range(probabilities.shape[1]):
            probabilities[i, label] *= class_weights[label]
            out[i] = label if probabilities[i, label] > probabilities[i, out[i]] else out[i]


@kernel
def learn_run(
    predictor: Packed[PredictorView],
    published: Packed[PredictorView],
    scanner: Packed[Scanner],
    values: Floats,
    labels: Ints,
    position: int,
    predictions: Ints,
    behind: float,
) -> tuple[int, float, float]:
    """Predict and learn rows, up to an alarm or a new class.

    Return how many, the highest strength that the scan found, and how far `behind` the published
    model then is.
    """
    view = predictor.contents
    rows = _rows_before_new_class(labels, len(view.tracker.network.output))
    rows, peak = scan(scanner.contents, values, view.origin, labels[:rows], position)
    batch = MiniBatch(prepared(values[:rows], view.origin, view.center), labels[:rows], position)
    store(view.past, batch)
    if view.by_committee:
        probabilities = combine(view.committee.prompt, member_scores(view, batch), batch.labels)
        behind = audit(published.contents, view.committee, batch, probabilities, behind)
    else:
        probabilities = sample_vote(view, batch)
    likeliest_classes(probabilities, view.class_weights, predictions)
    return rows, peak, behind
