"""Labels that came in messages of their own, each in a slot until its row is learnt."""

from array import array
from itertools import repeat
from sys import intern
from typing import Any

import msgspec
import numpy as np

from cmdrift.features.rows import pick
from cmdrift.numeric.arrays import Ints, State
from cmdrift.stream.fingerprints import class_checksums
from cmdrift.stream.items import Table
from cmdrift.stream.records import Records, Source, any_of
from cmdrift.stream.waiting import NO_NOTE

_COLUMNS = "labels", "user_predictions", "scores", "origins"


class LateLabels:
    """Held by column, without their bytes. A queue's entry has its label's slot as its note."""

    def __init__(self) -> None:
        self._offsets, self._classes = array("q"), array("q")
        self._columns: dict[str, list[Any]] = {}  # those in which any label has a value
        self._kept = 0

    @property
    def classes(self) -> Ints:
        """By slot. Nothing can be added while this is in use."""
        return np.frombuffer(self._classes, np.int64)

    def add(self, records: Records, rows: list[int], classes: Ints) -> Ints:
        """Gives the slots of some rows' labels."""
        first = len(self._offsets)
        for name in _COLUMNS:
            given = getattr(records, name)
            values: list[Any] = pick(given, rows) if given else [None] * len(rows)
            if name == "labels" and {str}.issuperset(map(type, values)):
                values = list(map(intern, values))  # A class's name is then kept only once.
            if name not in self._columns and given:
                self._columns[name] = [None] * first
            if name in self._columns:
                self._columns[name] += values
        self._offsets.fromlist(pick(records.offsets, rows))
        self._classes.frombytes(classes.tobytes())
        return np.arange(first, len(self._offsets))

    def values(self, slots: list[int]) -> list[Any]:
        return self.column("labels", slots) or []

    def column(self, name: str, slots: list[int]) -> list[Any] | None:
        return any_of(pick(self._columns[name], slots)) if name in self._columns else None

    def sources(self, slots: list[int], originals: list[bytes]) -> list[Source]:
        origins = self.column("origins", slots) or repeat(None)
        parts = zip(pick(self._offsets, slots), originals, origins, strict=False)
        return list(map(tuple.__new__, repeat(Source), parts))

    def has_grown(self, entries: int) -> bool:
        """Whether it is time to `keep_only` those of so many entries."""
        return len(self._offsets) > self._kept + self._kept // 4 + entries // 8

    def keep_only(self, pieces: list[Table]) -> None:
        """Those that some entries name. They get new slots, in the entries' order."""
        slots: list[int] = []
        for notes in (piece["note"] for piece in pieces):
            first, places = len(slots), np.flatnonzero(notes != NO_NOTE)
            slots += notes[places].tolist()
            notes[places] = np.arange(first, len(slots))
        self._offsets = array("q", pick(self._offsets, slots))
        self._classes = array("q", pick(self._classes, slots))
        columns = ((name, self.column(name, slots)) for name in _COLUMNS)
        self._columns, self._kept = {name: kept for name, kept in columns if kept}, len(slots)

    def state(self) -> State:
        """Call `keep_only` first."""
        steps = np.diff(np.frombuffer(self._offsets, np.int64), prepend=0)
        return {"offset_steps": steps, "columns": msgspec.json.encode(self._columns)}

    def restore(self, state: State) -> None:
        self._columns = msgspec.json.decode(state["columns"])
        labels = self._columns.get("labels", [])
        labels[:] = (intern(label) if type(label) is str else label for label in labels)
        self._offsets = array("q", state["offset_steps"].cumsum().tobytes())
        self._classes, self._kept = array("q", class_checksums(labels).tobytes()), len(labels)
