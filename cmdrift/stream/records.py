"""What a stream is fed: records, the same whether they came from Kafka, a file or Python."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from cmdrift.features.rows import Block, Features, pick, take
from cmdrift.results import NO_TIME, Id, Label, UserScore
from cmdrift.stream.blocks import stacked

Value = TypeVar("Value")


class Source(NamedTuple):
    """What a dead letter needs of a message."""

    offset: int
    original: bytes
    # The source's partition, or ~partition for the labels' topic. None where there is only one.
    origin: int | None = None

    @property
    def is_from_labels(self) -> bool:
        return self.origin is not None and self.origin < 0

    def of_label(self, name: Id, label: Label) -> "Source":
        """A label that had to wait has lost its bytes, so they are written anew."""
        told = {"id": name, "label": label}
        return self if self.original else self._replace(original=msgspec.json.encode(told))


@dataclass(slots=True)
class Arrival:
    """What is known of a record that came without its label."""

    prediction: Label | None = None  # ours, made when it came
    label: Source | None = None  # the message that completed it; None under the default label


@dataclass
class Originals(Sequence[bytes]):
    """Records' bytes, made only for those that are dead-lettered or must wait."""

    make: Callable[[int], bytes]
    keys: Sequence[int]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> Any:
        return self.make(self.keys[index])


class Records(NamedTuple):
    """Records by column, in the order in which they are dealt with. A column may be None."""

    offsets: Sequence[int]
    ids: Sequence[Any]
    features: Features
    labels: list[Any]  # None for a record without one
    user_predictions: list[Any] | None
    originals: Sequence[bytes]
    own_ids: list[str | None] | None = None  # as text; None where the ID is only a default
    times: Sequence[int] | None = None  # in milliseconds, or NO_TIME
    timestamps: Sequence[int] | None = None  # Kafka's, likewise
    streams: list[str] | None = None  # None if all are of one stream
    origins: Sequence[int] | None = None  # as in a `Source`
    # When each is dealt with, if that is not at its offset: the `order` of the message at hand.
    turns: Sequence[int] | None = None
    arrivals: list[Arrival | None] | None = None
    weights: list[float] | None = None  # how many rows each stands for, in a sample
    scores: list[UserScore | None] | None = None

    @property
    def order(self) -> Sequence[int]:
        """Never falls."""
        return self.offsets if self.turns is None else self.turns

    def take(self, rows: range | list[int]) -> "Records":
        if isinstance(rows, range) and len(rows) == len(self.offsets):
            return self
        return Records._make([column and _taken(column, rows) for column in self])

    def without(self, rows: set[int]) -> "Records":
        return self.take([at for at in range(len(self.ids)) if at not in rows]) if rows else self

    def source(self, at: int) -> Source:
        return Source(
            self.offsets[at], self.originals[at], self.origins[at] if self.origins else None
        )

    def sources(self, at: int) -> list[Source]:
        """The messages that make up one row: two if its label came apart, the label's last."""
        arrival = self.arrivals[at] if self.arrivals else None
        if not (arrival and arrival.label):
            return [self.source(at)]
        return [self.source(at), arrival.label.of_label(self.ids[at], self.labels[at])]

    def places(self) -> tuple[Sequence[int], Sequence[int] | None]:
        """The offsets and partitions of the rows' last messages in the source."""
        labels = enumerate(arrival and arrival.label for arrival in self.arrivals or ())
        late = [(at, label) for at, label in labels if label and not label.is_from_labels]
        if not late:
            return self.offsets, self.origins
        offsets, origins = list(self.offsets), list(self.origins or ())
        for at, label in late:
            offsets[at] = label.offset
            if origins and label.origin is not None:
                origins[at] = label.origin
        return offsets, origins or None


NO_RECORDS = Records([], [], [], [], None, [])
NO_VALUES = {"times": NO_TIME, "timestamps": NO_TIME}  # in other columns it is None


def _taken(column: Any, rows: range | list[int]) -> Any:
    if isinstance(column, Originals):
        return Originals(column.make, pick(column.keys, rows))
    return take(column, rows) if isinstance(column, Block) else pick(column, rows)


def no_features(count: int) -> Block:
    """The features of labels. They fit beside those of any records."""
    return Block((), np.empty((count, 0)))


def concatenated(parts: Sequence[Records]) -> Records:
    parts = [part for part in parts if part.offsets] or [NO_RECORDS]
    if len(parts) == 1:
        return parts[0]
    columns: list[Any] = []
    for name, pieces in zip(Records._fields, zip(*parts, strict=True), strict=True):
        if name == "features":
            columns.append(stacked(pieces))
        elif any(pieces):
            pairs = zip(pieces, parts, strict=True)
            columns.append(column := list[Any]())
            for piece, part in pairs:
                column += piece or [NO_VALUES.get(name)] * len(part.ids)
        else:
            columns.append(None)
    return Records._make(columns)


def any_of(values: list[Value | None]) -> list[Value | None] | None:
    return values if values.count(None) < len(values) else None
