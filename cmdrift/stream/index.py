"""Remembers the ID of each row that the engine may still name, and who predicted it rightly."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmdrift.numeric.arrays import Ints, State
from cmdrift.numeric.compiled import kernel
from cmdrift.results import Id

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
def marks_of(guesses: Ints, truths: Ints) -> NDArray[np.uint8]:
    """Our model's marks. A guess of -1 is no prediction."""
    marks = np.empty(len(guesses), np.uint8)
    for row, guess in enumerate(guesses):
        marks[row] = SCORED * (guess >= 0) + CORRECT * (guess == truths[row])
    return marks


@kernel
def _places(positions: Ints, kept: Ints, start: int) -> Ints:
    """Where ascending positions stand among the `kept` ones, followed by all from `start`."""
    places, at = np.empty_like(positions), 0
    for i, position in enumerate(positions):
        while at < len(kept) and kept[at] < position:
            at += 1
        if position < start and (at == len(kept) or kept[at] != position):
            raise LookupError("the engine named a row that it had not retained")
        places[i] = at + max(position - start, 0)
    return places


def score(marks: bytes) -> Score:
    """Add up marks.

    >>> score(bytes([0, SCORED, SCORED + CORRECT])).accuracy
    0.5
    """
    return Score(*[len(marks.translate(None, others)) for others in _WITHOUT])


class Ledger:
    """Positions are always given in ascending order."""

    def __init__(self, window: int, state: State | None = None) -> None:
        state = state or {"end": 0, "kept": [], "ids": [], "marks": [], "latest": []}
        self.end: int = state["end"]  # the next position
        self._window = window
        # `_ids` and `_marks` hold the `_kept` positions, and then every position from `_start`.
        self._start: int = self.end
        self._kept = np.array(state["kept"], dtype=np.int64)
        self._ids: list[Id] = list(state["ids"])
        self._marks = bytearray(np.array(state["marks"], dtype=np.uint8))
        self._latest = bytearray(np.array(state["latest"], dtype=np.uint8))

    def state(self, retained: Ints) -> State:
        self.keep_only(retained)
        return {
            "end": self.end,
            "kept": self._kept.copy(),
            "ids": list(self._ids),
            "marks": np.array(self._marks, dtype=np.uint8),
            "latest": np.array(self._latest, dtype=np.uint8),
        }

    def add(self, ids: Iterable[Id], marks: bytes) -> None:
        self._ids += ids
        self._marks += marks
        self._latest += marks
        del self._latest[: -self._window]
        self.end += len(marks)

    @property
    def is_bloated(self) -> bool:
        return self.end - self._start > max(1000, len(self._kept) // 4)

    def keep_only(self, kept: Ints) -> None:
        self._ids, self._marks = self.ids(kept), bytearray(self.marks(kept))
        self._kept, self._start = kept, self.end

    def ids(self, positions: Ints) -> list[Id]:
        ids = self._ids
        return [ids[place] for place in _places(positions, self._kept, self._start).tolist()]

    def marks(self, positions: Ints) -> bytes:
        places = _places(positions, self._kept, self._start)
        return np.array(self._marks, dtype=np.uint8)[places].tobytes()

    def recent_score(self) -> Score:
        """Over the last window of rows."""
        return score(bytes(self._latest))
