"""Who predicted each row, and who was right: our model, and the user's own."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmdrift.features.classes import Classes
from cmdrift.numeric.arrays import Ints
from cmdrift.numeric.compiled import kernel
from cmdrift.stream.records import Records

# A row's mark is the sum of these.
SCORED, CORRECT, USER_SCORED, USER_CORRECT = 1, 2, 4, 8


class Score(NamedTuple):
    """Rows that our model and the user's own predicted, and how many rightly."""

    scored: int = 0
    correct: int = 0
    user_scored: int = 0
    user_correct: int = 0

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.scored if self.scored else None

    @property
    def user_accuracy(self) -> float | None:
        return self.user_correct / self.user_scored if self.user_scored else None


# For each flag, the marks that lack it.
_WITHOUT = [
    bytes(mark for mark in range(16) if not mark & flag)
    for flag in (SCORED, CORRECT, USER_SCORED, USER_CORRECT)
]


@kernel
def _marks(predictions: Ints, truths: Ints) -> NDArray[np.uint8]:
    """Our model's marks. The code -1 is no prediction."""
    marks = np.empty(len(predictions), np.uint8)
    for row, code in enumerate(predictions):
        marks[row] = SCORED * (code >= 0) + CORRECT * (code == truths[row])
    return marks


def score(marks: bytes) -> Score:
    """Add up marks.

    >>> score(bytes([0, SCORED, SCORED + CORRECT])).accuracy
    0.5
    """
    return Score(*[len(marks.translate(None, others)) for others in _WITHOUT])


def scored(classes: Classes, rows: Records, predictions: Ints, truths: Ints) -> tuple[Ints, bytes]:
    """Our predictions and each row's mark. A late label scores the earlier prediction."""
    if rows.joined:
        earlier = {at: record.prediction for at, record in enumerate(rows.joined) if record}
        predictions[list(earlier)] = classes.encode(list(earlier.values()))
    marks = _marks(predictions, truths)
    if theirs := rows.user_predictions:
        marks[[label is not None for label in theirs]] += USER_SCORED
        marks[classes.encode(theirs) == truths] += USER_CORRECT
    return predictions, marks.tobytes()
