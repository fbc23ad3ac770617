"""Remembers the ID of each row that the engine may still name, and who predicted it rightly."""

from array import array
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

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
        # The marks and IDs are of the `_kept` positions, and then of every position from `_start`.
        self._start: int = self.end
        self._kept = np.array(state["kept"], dtype=np.int64)
        self._kept_ids = _compact(list(state["ids"]))
        self._ids: list[Id] = []
        self._marks = array("I", np.array(state["marks"], np.uint32).tobytes())
        self._latest = array("I", np.array(state["latest"], np.uint32).tobytes())

    def state(self, retained: Ints) -> State:
        self.keep_only(retained)
        return {
            "end": self.end,
            "kept": self._kept.copy(),
            "ids": self._kept_ids.tolist(),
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
        return self.end - self._start > max(1000, len(self._kept) // 8)

    def keep_only(self, kept: Ints) -> None:
        older, recent = self._ids_at(kept)
        newer = _compact(recent)
        kind = newer.dtype if not len(older) or older.dtype == newer.dtype else object
        self._kept_ids = np.concatenate([older.astype(kind, copy=False), newer], dtype=kind)
        self._ids, self._marks = [], array("I", self._marks_at(kept).tobytes())
        self._kept, self._start = kept, self.end

    def renumber(self, codes: Callable[[Ints], Ints]) -> None:
        """The classes have new codes. A class that is gone has -1, and is no longer known."""
        for stored in (self._marks, self._latest):
            marks = np.frombuffer(stored, np.uint32)
            former = marks.astype(np.int64) // _PER_CLASS - 1
            marks[:] = marks % _PER_CLASS + _PER_CLASS * np.where(former < 0, 0, codes(former) + 1)

    def ids(self, positions: Ints) -> list[Id]:
        older, recent = self._ids_at(positions)
        return [*older.tolist(), *recent]

    def _ids_at(self, positions: Ints) -> tuple[NDArray[Any], list[Id]]:
        places, ids = self._places(positions), self._ids
        count = places.searchsorted(len(self._kept))
        recent = (places[count:] - len(self._kept)).tolist()
        return self._kept_ids[places[:count]], [ids[place] for place in recent]

    def accuracies(self, positions: Ints | None = None) -> Accuracies:
        """Over some rows, or else over the last window."""
        stored = np.array(self._latest) if positions is None else self._marks_at(positions)
        tally, weights = {}, dict(enumerate(self.class_weights, 1))
        for each, count in zip(*np.unique(stored, return_counts=True), strict=True):
            code, mark = divmod(int(each), _PER_CLASS)
            tally[code or None, mark] = int(count) * weights.get(code, 1)
        return accuracies(tally)

    def _marks_at(self, positions: Ints) -> NDArray[np.uint32]:
        return np.frombuffer(self._marks, np.uint32)[self._places(positions)]

    def _places(self, positions: Ints) -> Ints:
        recent = positions - self._start + len(self._kept)
        places = np.where(positions < self._start, places_among(positions, self._kept), recent)
        if places.min(initial=0) < 0:
            raise LookupError("the engine named a row that it had not retained")
        return places


def _compact(ids: list[Id]) -> NDArray[Any]:
    """As numpy's text, short IDs take a quarter of the room."""
    with suppress(UnicodeError):
        if {str}.issuperset(map(type, ids)):
            return np.array(ids, np.dtypes.StringDType())
    return np.fromiter(ids, object, len(ids))


@kernel
def _with_classes(marks: bytes, codes: Ints) -> NDArray[np.uint32]:
    stored = np.empty(len(codes), np.uint32)
    for row, code in enumerate(codes):
        stored[row] = marks[row] + _PER_CLASS * (code + 1)
    return stored
