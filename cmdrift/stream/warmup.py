"""A stream's first labelled rows, held until there are enough for a schema and a first model."""

import json
from typing import Any, NamedTuple

import numpy as np

from cmdrift.features.rows import Row, canonical, row_at
from cmdrift.numeric.arrays import Floats, Ints, State, grown
from cmdrift.results import Id
from cmdrift.stream.records import Records, Source, WaitingRecord


class HeldRow(NamedTuple):
    sources: list[Source]
    row: Row
    label: Any
    id: Id
    user_prediction: Any


class WarmUp:
    def __init__(self) -> None:
        self.held: list[HeldRow] = []  # until the schema is inferred from them
        # The schema may refuse some. The rest then wait here, for the engine to have its number.
        self.encoded: list[tuple[Floats, Ints]] = []

    def hold(self, records: Records) -> None:
        for at, (label, name) in enumerate(zip(records.labels, records.ids, strict=True)):
            row, theirs = row_at(records.features, at), records.user_predictions
            self.held.append(HeldRow(records.sources(at), row, label, name, theirs and theirs[at]))

    def release(self) -> Records:
        sources, rows, labels, ids, theirs = map(list, zip(*self.held, strict=True))
        self.held = []
        originals = dict(each[-1] for each in sources)
        joined = [WaitingRecord(each[0], []) if len(each) > 1 else None for each in sources]
        return Records(list(originals), ids, rows, labels, theirs, originals.__getitem__, joined)

    def encoded_rows(self) -> tuple[Floats, Ints]:
        width = max(values.shape[1] for values, _ in self.encoded)
        padded = [grown(values, len(values), width) for values, _ in self.encoded]
        return np.vstack(padded), np.concatenate([codes for _, codes in self.encoded])

    def state(self) -> State:
        rows = [(canonical(row), *rest) for _, row, *rest in self.held]
        return {
            "sources": [held.sources for held in self.held],
            "rows": json.dumps(rows),  # MessagePack has no room for huge integers.
            "encoded": list(self.encoded_rows()) if self.encoded else None,
        }

    def restore(self, state: State) -> None:
        for sources, row in zip(state["sources"], json.loads(state["rows"]), strict=True):
            self.held.append(HeldRow([Source(*source) for source in sources], *row))
        self.encoded = [tuple(state["encoded"])] if state["encoded"] else []
