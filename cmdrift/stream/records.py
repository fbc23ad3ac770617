"""What a stream is fed: records, the same whether they came from Kafka, a file or Python."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cmdrift.features.rows import Features, Row, pick, take
from cmdrift.results import Label


class Source(NamedTuple):
    """What a dead letter needs of a record."""

    offset: int
    original: bytes


@dataclass(slots=True)
class WaitingRecord:
    """A record that awaits its label."""

    source: Source
    row: Row
    user_prediction: Label | None = None
    prediction: Label | None = None  # ours, made when the record came


class Records(NamedTuple):
    """Records by column, in rising offsets."""

    offsets: Sequence[int]
    ids: Sequence[Any]
    features: Features
    labels: list[Any]  # None for a record without one
    user_predictions: list[Any] | None  # None if no record has one
    original: Callable[[int], bytes]  # the bytes of the record at an offset
    joined: list[WaitingRecord | None] | None = None  # for a late label, the record that waited
    own_ids: list[str | None] | None = None  # as text; None where the ID is only a default

    def take(self, rows: range | list[int]) -> "Records":
        if len(rows) == len(self.offsets):
            return self
        return Records(
            pick(self.offsets, rows),
            pick(self.ids, rows),
            take(self.features, rows),
            pick(self.labels, rows),
            self.user_predictions and pick(self.user_predictions, rows),
            self.original,
            self.joined and pick(self.joined, rows),
            self.own_ids and pick(self.own_ids, rows),
        )

    def without(self, offsets: set[int]) -> "Records":
        if not offsets:
            return self
        return self.take([at for at, offset in enumerate(self.offsets) if offset not in offsets])

    def ids_at(self, offsets: set[int]) -> list[Any]:
        return [self.ids[bisect_left(self.offsets, offset)] for offset in sorted(offsets)]

    def sources(self, at: int) -> list[Source]:
        """The records that make up one row: two if its label came late, the label's last."""
        own = Source(self.offsets[at], self.original(self.offsets[at]))
        waited = self.joined[at] if self.joined else None
        return [waited.source, own] if waited else [own]


def any_of(predictions: list[Label | None]) -> list[Label | None] | None:
    return predictions if predictions.count(None) < len(predictions) else None
