"""A stream's first labelled rows, held until there are enough for a schema and a first model."""

import json
from collections.abc import Callable
from itertools import compress
from operator import not_
from typing import Any, NamedTuple

import numpy as np

from cmdrift.features.rows import Row, canonical, row_at
from cmdrift.numeric.arrays import Floats, Ints, State, grown
from cmdrift.results import NO_TIME, Id, UserScore
from cmdrift.stream.records import Arrival, Records, Source, any_of


class HeldRow(NamedTuple):
    sources: list[Source]
    row: Row
    label: Any
    id: Id
    user_prediction: Any
    time: int = NO_TIME
    score: UserScore | None = None


class WarmUp:
    def __init__(self) -> None:
        self.held: list[HeldRow] = []  # until the schema is inferred from them
        # The schema may refuse some. The rest then wait here, for the engine to have its number.
        self.encoded: list[tuple[Floats, Ints]] = []
        self.suspended = 0  # rows past the warm-up on which detection is to be suspended

    def hold(self, records: Records) -> None:
        for at, (label, name) in enumerate(zip(records.labels, records.ids, strict=True)):
            row, theirs = row_at(records.features, at), records.user_predictions
            parts = (
                label,
                name,
                theirs and theirs[at],
                records.times[at] if records.times else NO_TIME,
                records.scores[at] if records.scores else None,
            )
            self.held.append(HeldRow(records.sources(at), row, *parts))

    def take_out(self, is_wanted: Callable[[HeldRow], bool]) -> list[HeldRow]:
        wanted = list(map(is_wanted, self.held))
        taken = list(compress(self.held, wanted))
        self.held = list(compress(self.held, map(not_, wanted)))
        return taken

    def release(self, turn: int) -> Records:
        sources, rows, labels, ids, theirs, times, scores = map(list, zip(*self.held, strict=True))
        self.held = []
        offsets, originals, origins = map(list, zip(*(each[0] for each in sources), strict=True))
        arrivals = [Arrival(label=each[1]) if len(each) > 1 else None for each in sources]
        return Records(offsets, ids, rows, labels, theirs, originals)._replace(
            times=times,
            origins=origins if None not in origins else None,
            turns=[turn] * len(ids),
            arrivals=arrivals,
            scores=any_of(scores),
        )

    def encoded_rows(self) -> tuple[Floats, Ints]:
        width = max(values.shape[1] for values, _ in self.encoded)
        padded = [grown(values, len(values), width) for values, _ in self.encoded]
        return np.vstack(padded), np.concatenate([codes for _, codes in self.encoded])

    def state(self) -> State:
        rows = [(canonical(row), *rest) for _, row, *rest in self.held]
        return {
            "sources": [held.sources for held in self.held],
            "rows": json.dumps(rows),  # MessagePack has no room for huge integers.
            "suspended": self.suspended,
            "encoded": list(self.encoded_rows()) if self.encoded else None,
        }

    def restore(self, state: State) -> None:
        for sources, row in zip(state["sources"], json.loads(state["rows"]), strict=True):
            self.held.append(HeldRow([Source(*source) for source in sources], *row))
        self.suspended = state["suspended"]
        self.encoded = [tuple(state["encoded"])] if state["encoded"] else []
