"""Remembers the ID of each row that the engine may still name, and who predicted it rightly."""

from collections.abc import Iterable

import numpy as np

from cmdrift.numeric.arrays import Ints, State
from cmdrift.numeric.sets import places_among
from cmdrift.results import Id
from cmdrift.stream.scores import Score, score


class RowIndex:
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
        return [ids[place] for place in self._places(positions).tolist()]

    def marks(self, positions: Ints) -> bytes:
        places = self._places(positions)
        return np.array(self._marks, dtype=np.uint8)[places].tobytes()

    def recent_score(self) -> Score:
        """Over the last window of rows."""
        return score(bytes(self._latest))

    def _places(self, positions: Ints) -> Ints:
        recent = positions - self._start + len(self._kept)
        places = np.where(positions < self._start, places_among(positions, self._kept), recent)
        if places.min(initial=0) < 0:
            raise LookupError("the engine named a row that it had not retained")
        return places
