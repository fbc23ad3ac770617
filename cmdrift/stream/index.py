"""Remembers the ID of each row that the engine may still name, and who predicted it rightly."""

from array import array
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from cmdrift.numeric.arrays import Ints, State
from cmdrift.numeric.compiled import kernel
from cmdrift.numeric.sets import places_among
from cmdrift.results import Id
from cmdrift.stream.scores import Accuracies, accuracies

_PER_CLASS = 16  # A stored mark is the row's mark, plus this times one more than its class code.


class RowIndex:
    """Positions are always given in ascending order."""

    def __init__(self, window: int, state: State | None = None) -> None:
        state = state or {"end": 0, "kept": [], "ids": [], "marks": [], "latest": []}
        self.end: int = state["end"]  # the next position
        self.class_weights: list[float] = []  # by class code; 1 for the rest
        self._window = window
        # `_ids` and `_marks` hold the `_kept` positions, and then every position from `_start`.
        self._start: int = self.end
        self._kept = np.array(state["kept"], dtype=np.int64)
        self._ids: list[Id] = list(state["ids"])
        self._marks = array("I", np.array(state["marks"], np.uint32).tobytes())
        self._latest = array("I", np.array(state["latest"], np.uint32).tobytes())

    def state(self, retained: Ints) -> State:
        self.keep_only(retained)
        return {
            "end": self.end,
            "kept": self._kept.copy(),
            "ids": list(self._ids),
            "marks": np.array(self._marks, np.uint32),
            "latest": np.array(self._latest, np.uint32),
        }

    def add(self, ids: Iterable[Id], marks: bytes, codes: Ints) -> None:
        stored = _with_classes(marks, codes).tobytes()
        self._ids += ids
        self._marks.frombytes(stored)
        self._latest.frombytes(stored)
        del self._latest[: -self._window]
        self.end += len(marks)

    @property
    def is_bloated(self) -> bool:
        return self.end - self._start > max(1000, len(self._kept) // 4)

    def keep_only(self, kept: Ints) -> None:
        self._ids, self._marks = self.ids(kept), array("I", self._marks_at(kept).tobytes())
        self._kept, self._start = kept, self.end

    def renumber(self, codes: Callable[[Ints], Ints]) -> None:
        """The classes have new codes. A class that is gone has -1, and is no longer known."""
        for stored in (self._marks, self._latest):
            marks = np.frombuffer(stored, np.uint32)
            former = marks.astype(np.int64) // _PER_CLASS - 1
            marks[:] = marks % _PER_CLASS + _PER_CLASS * np.where(former < 0, 0, codes(former) + 1)

    def ids(self, positions: Ints) -> list[Id]:
        ids = self._ids
        return [ids[place] for place in self._places(positions).tolist()]

    def accuracies(self, positions: Ints | None = None) -> Accuracies:
        """Over some rows, or else over the last window."""
        stored = np.array(self._latest) if positions is None else self._marks_at(positions)
        tally, weights = {}, dict(enumerate(self.class_weights, 1))
        for each, count in zip(*np.unique(stored, return_counts=True), strict=True):
            code, mark = divmod(int(each), _PER_CLASS)
            tally[code or None, mark] = int(count) * weights.get(code, 1)
        return accuracies(tally)

    def _marks_at(self, positions: Ints) -> NDArray[np.uint32]:
        return np.array(self._marks, np.uint32)[self._places(positions)]

    def _places(self, positions: Ints) -> Ints:
        recent = positions - self._start + len(self._kept)
        places = np.where(positions < self._start, places_among(positions, self._kept), recent)
        if places.min(initial=0) < 0:
            raise LookupError("the engine named a row that it had not retained")
        return places


@kernel
def _with_classes(marks: bytes, codes: Ints) -> NDArray[np.uint32]:
    stored = np.empty(len(codes), np.uint32)
    for row, code in enumerate(codes):
        stored[row] = marks[row] + _PER_CLASS * (code + 1)
    return stored
