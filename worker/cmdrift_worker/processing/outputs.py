"""What comes out of the processor."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from operator import itemgetter
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from msgspec import Struct

from cmdrift.results import (
    Estimate,
    Event,
    Label,
    LeftOut,
    ModelUpdate,
    Notice,
    Predictions,
    Region,
    UserMetrics,
)

if TYPE_CHECKING:
    from cmdrift.engine.output import DetectorReading
    from cmdrift.performance.rows import ScoredRun
    from cmdrift.stream.output import RegionView

Item = TypeVar("Item")
Cause = Literal[
    "undecodable",
    "too_large",
    "too_deep",
    "too_many_features",
    "too_many_classes",
    "bad_id",
    "bad_label",
    "bad_time",
    "bad_feature",
    "no_features",
    "continuous_target",
    "orphan_label",
    "label_expired",
    "duplicate_id",
    "evicted",
    "reset",
    "skipped",
]


class DeadLetter(Struct, kw_only=True):
    """A record that was not applied, and why."""

    id: str
    cause: Cause
    detail: str
    field: str | None
    source: str  # the topic or file
    partition: int
    offset: int  # in a file, the 0-based number of the record
    stream: str | None
    original: bytes  # only a prefix, if `truncated`
    preview: str  # the start of `original`, as text
    size: int
    truncated: bool
    sha256: str


class Prediction(Struct):
    """A prediction, made before the label was seen. Its last three fields identify it.

    A record whose label is not in the source has two, which differ in whether they have a position.
    """

    stream: str
    position: int | None  # None: the record has no label yet
    id: str
    label: Label | None
    prediction: Label | None  # None: there was no model yet
    generation: int
    partition: int
    offset: int


def as_decided(runs: list[Predictions], rows: Iterable[Item]) -> Iterable[Item]:
    """An item for each row of the runs, put in an order that does not depend on batches."""
    if len(runs) < 2:
        return rows
    order = (2 * turn + (run.positions[0] is not None) for run in runs for turn in run.turns)
    return map(itemgetter(1), sorted(zip(order, rows, strict=True), key=itemgetter(0)))


class Counts(Struct):
    """A partition's totals. read = applied + repeats + left out + dead_lettered + waiting."""

    read: int = 0
    applied: int = 0
    repeats: int = 0
    left_out: dict[LeftOut, int] = {}
    dead_letters: dict[str, int] = {}  # by cause
    forwarded: int = 0  # rows that its join passed on, less those that its streams were passed
    labels: int = 0  # those of `read` that were only a label
    joined: int = 0  # labels that met their record
    defaulted: int = 0  # records that got the default label
    tombstones: int = 0  # not part of `read`
    evicted: int = 0  # streams

    @property
    def dead_lettered(self) -> int:
        return sum(self.dead_letters.values())

    @property
    def waiting(self) -> int:
        """Records that await their label, or the end of their stream's warm-up."""
        settled = self.applied + self.repeats + sum(self.left_out.values()) + self.dead_lettered
        return self.read - settled - self.forwarded


class StreamStatus(NamedTuple):
    """One stream as it stands."""

    position: int  # rows learnt
    offset: int  # of its last record
    warmup: float  # from 0 to 1
    awaiting_label: int
    accuracy: float | None  # over the last window
    balanced_accuracy: float | None
    user_accuracy: float | None
    user_balanced_accuracy: float | None
    rmse: float | None  # of a numeric target, likewise
    mae: float | None
    user_rmse: float | None
    user_mae: float | None
    sample_size: int
    version: int
    open_episodes: int
    missing_values: int  # in all rows so far
    absent_fields: list[str]  # features that have had no value for a long run of rows
    user_metrics: UserMetrics | None  # over the latest span of labelled rows
    estimate: Estimate | None  # over that of the records that came without a label


@dataclass
class Outputs:
    """All that came of one batch. Each list is in order within each stream."""

    generation: int
    partition: int
    events: list[Event] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    views: list["RegionView"] = field(default_factory=list)  # to draw each region of learnt rows
    models: list[ModelUpdate] = field(default_factory=list)  # in parts that each fit a message
    obsolete: list[bytes] = field(default_factory=list)  # keys to delete once `models` is stored
    dead_letters: list[DeadLetter] = field(default_factory=list)
    predictions: list[Predictions] = field(default_factory=list)
    readings: list[tuple[str, "DetectorReading"]] = field(
        default_factory=list
    )  # with the stream's name
    scored: list["ScoredRun"] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    evicted: list[str] = field(default_factory=list)  # names of streams
    relayed: list["Relayed"] = field(default_factory=list)

    def extend(self, later: "Outputs") -> None:
        for part in fields(self)[2:]:
            getattr(self, part.name).extend(getattr(later, part.name))


class Relayed(NamedTuple):
    """A message for a relay topic."""

    stage: Literal["join", "learn"]
    partition: int
    key: bytes | None
    value: bytes


class Message(NamedTuple):
    """An output, ready for its topic."""

    kind: Literal["events", "regions", "models", "dead_letters", "predictions"]
    key: bytes
    value: bytes | None  # None deletes a model's part; send it once its successor is stored
    timestamp: int | None  # for an event, that of the record that set it off


class SnapshotPart(NamedTuple):
    """The saved state of one stream, or of the partition itself (named "")."""

    name: str
    w_p: bytes
    w_c: bytes
    model: bytes
