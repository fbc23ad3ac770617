"""Who predicted each row, and who was right: our model, and the user's own."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from cmdrift.features.classes import Classes
from cmdrift.features.values import class_key
from cmdrift.numeric.arrays import Ints
from cmdrift.stream.records import Records

# A row's mark is the sum of these.
SCORED, CORRECT, USER_SCORED, USER_CORRECT = 1, 2, 4, 8


class Score(NamedTuple):
    """Rows that our model and the user's own predicted, and how many rightly."""

    scored: int = 0
    correct: int = 0
    user_scored: int = 0
    user_correct: int = 0


class Accuracies(NamedTuple):
    """Of our model and of the user's own. Balanced accuracy is the mean of each class's recall."""

    accuracy: float | None
    balanced_accuracy: float | None
    user_accuracy: float | None
    user_balanced_accuracy: float | None


Tally = Mapping[tuple[Any, int], float]
"""How many rows had each label and mark, with any class weights. An unknown label is None."""


# For each flag, the marks that lack it.
_WITHOUT = [
    bytes(mark for mark in range(16) if not mark & flag)
    for flag in (SCORED, CORRECT, USER_SCORED, USER_CORRECT)
]


def mark_of(prediction: Any, truth: Any) -> Any:
    """Our model's, for one row's class codes or for arrays of them. -1 is no prediction."""
    return SCORED * (prediction >= 0) + CORRECT * (prediction == truth)


def score(marks: bytes) -> Score:
    """Add up marks.

    >>> score(bytes([0, SCORED, SCORED + CORRECT]))[:2]
    (2, 1)
    """
    return Score(*[len(marks.translate(None, others)) for others in _WITHOUT])


def accuracies(tally: Tally) -> Accuracies:
    """Only classes that some scored row has are averaged, as in scikit-learn.

    >>> accuracies({("honest", SCORED + CORRECT): 99, ("fraud", SCORED): 1})[:2]
    (0.99, 0.5)
    """
    return Accuracies(*_shares(tally, SCORED, CORRECT), *_shares(tally, USER_SCORED, USER_CORRECT))


def _shares(tally: Tally, scored: int, correct: int) -> tuple[float | None, float | None]:
    rows, right = defaultdict[str | None, float](float), defaultdict[str | None, float](float)
    for (label, mark), count in tally.items():
        if mark & scored:
            key = None if label is None else class_key(label)
            rows[key] += count
            right[key] += count * bool(mark & correct)
    recalls = [right[key] / count for key, count in rows.items() if key is not None]
    accuracy = sum(right.values()) / sum(rows.values()) if rows else None
    return accuracy, fmean(recalls) if recalls else None


def scored(classes: Classes, rows: Records, predictions: Ints, truths: Ints) -> tuple[Ints, bytes]:
    """Our predictions and each row's mark. A late label scores the earlier prediction."""
    if rows.arrivals:
        earlier = {at: each.prediction for at, each in enumerate(rows.arrivals) if each}
        predictions[list(earlier)] = classes.encode(list(earlier.values()))
    marks = mark_of(predictions, truths).astype(np.uint8)
    if theirs := rows.user_predictions:
        marks[[label is not None for label in theirs]] += USER_SCORED
        marks[classes.encode(theirs) == truths] += USER_CORRECT
    return predictions, marks.tobytes()
