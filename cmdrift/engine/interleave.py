"""Labelled rows with unlabelled ones between them, in one compiled call.

Where labels come one by one, a call for each row would cost more than all the work on it.
"""

from cmdrift.detectors.statistics.scan import Scanner
from cmdrift.engine.kernel import learn_run, likeliest_classes
from cmdrift.learners.forecast import PredictorView, forecast
from cmdrift.learners.lateness import MOSTLY_LATE, Pending, settle_rows
from cmdrift.learners.stacking import Stack
from cmdrift.numeric.arrays import Floats, Ints
from cmdrift.numeric.compiled import Packed, kernel


@kernel
def learn_and_answer(
    models: tuple[Packed[PredictorView], Packed[PredictorView]],
    scanner: Packed[Scanner],
    labelled: tuple[Floats, Ints, Ints],
    unlabelled: tuple[Floats, Ints, Ints],
    position: int,
    behind: float,
    records: Pending,
    stack: Stack,
    late_share: float,
) -> tuple[int, float, float, int, float]:
    """As `learn_run`, whose results are followed by the rows answered and the `late_share`.

    Labelled rows have values, labels and predictions; unlabelled ones positions for labels.
    Those at the position where it stops are left.
    """
    (values, labels, predictions), (asked, positions, answers) = labelled, unlabelled
    predictor, published = models
    done = answered = 0
    peak, class_weights = 0.0, predictor.contents.class_weights
    while True:
        now, stop = position + done, len(labels)
        if answered < len(positions):
            stop = min(stop, positions[answered] - position)
        X, y = values[done:stop], labels[done:stop]
        rows, strength, behind = learn_run(
            predictor, published, scanner, X, y, now, predictions[done:stop], behind
        )
        if len(records.tags):
            late_share = settle_rows(records, stack, X, y[:rows], now, late_share)
        done, peak = done + rows, max(peak, strength)
        if done < stop or done == len(labels) or peak >= scanner.contents.limit:
            return done, peak, behind, answered, late_share
        first = answered
        while answered < len(positions) and positions[answered] == position + done:
            answered += 1
        late = stack.weights[: len(stack.weights) * (late_share > MOSTLY_LATE)]
        chances = forecast(
            predictor, asked[first:answered], position + done, late, records.tags, records.scores
        )
        likeliest_classes(chances, class_weights, answers[first:answered])
