"""What a pipeline reports, in the user's IDs, names and labels. These are also the messages."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

Label = str | int | float | bool
Id = str | int
# The user's model's probability, or one for each class. Text quotes a value that is neither.
UserScore = float | list[float] | dict[str, float] | str
Kind = Literal["change", "extension"]
# What a position counts: rows that were learnt, or records that arrived without a label.
Basis = Literal["learnt", "arrivals"]
Status = Literal["opened", "confirmed", "closed"]
Reason = Literal["warmup", "repair", "periodic", "final"]
Level = Literal["info", "warning", "error"]
LeftOut = Literal["corrected_label", "late_label", "sampling"]
NO_TIME = -(2**62)


class InputWarning(UserWarning):
    """Rows were refused, fields were left out or misnamed, or the schema changed."""


class UserMetrics(Struct, kw_only=True):
    """How the user's own model did on some labelled rows, by its scores. None is undefined."""

    rows: int
    positives: int  # rows of `label`; among more than two classes, of the rarest
    label: Label | None  # the class that the score is of; None where all classes are averaged
    roc_auc: float | None = None
    average_precision: float | None = None
    log_loss: float | None = None
    brier_score: float | None = None
    calibration_error: float | None = None  # the mean gap between score and rate, in ten bins
    mean_score: float | None = None  # equals `positive_rate`, if the score is calibrated
    positive_rate: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    accuracy: float | None = None


class RegionMetrics(Struct):
    """The user's own model inside a region and on all rows, since the onset and before it."""

    text: str
    inside: UserMetrics | None
    inside_before: UserMetrics | None
    overall: UserMetrics | None
    overall_before: UserMetrics | None


class Interval(Struct):
    """An estimate. The true figure lies from `low` to `high` nine times in ten."""

    value: float
    low: float
    high: float


ESTIMATED = "roc_auc", "average_precision", "log_loss", "precision", "recall", "f1", "accuracy"


class Estimate(Struct, kw_only=True):
    """How the user's own model is likely to do on records that have no labels yet."""

    rows: int
    positives: int  # expected
    label: Label | None
    calibration_rows: int  # labelled rows that tell what each score is worth
    roc_auc: Interval | None = None
    average_precision: Interval | None = None
    log_loss: Interval | None = None
    precision: Interval | None = None
    recall: Interval | None = None
    f1: Interval | None = None
    accuracy: Interval | None = None
    note: str = "Made without labels, so it can't see a change of concept."


class Condition(Struct, omit_defaults=True):
    """One test of one feature: above < value <= at_most, or a test of its category."""

    feature: str
    above: float | None = None
    at_most: float | None = None
    equals: Label | None = None
    differs_from: Label | None = None
    weights: dict[str, float] | None = None  # the value is this weighted sum of features
    missing: bool | None = None  # whether it has no value; a missing number fails other tests


class Majority(Struct):
    """The commonest label among some rows."""

    label: Label
    share: float


class Rate(Struct):
    """One label's share of some rows, before the onset and since."""

    label: Label
    before: float
    after: float


class Rule(Struct, kw_only=True):
    """One part of a region, and what happened inside it."""

    text: str
    where: str = ""  # the conditions in words, with which `text` begins
    conditions: list[Condition]  # all hold; none means everywhere
    before: Majority | None
    after: Majority | None
    traffic_before: float  # share of the rows before the onset
    traffic: float  # share of the rows since
    rate: Rate | None = None  # of the label that gained most, in a change
    error_before: float | None = None  # as in an event
    error: float | None = None
    mean_before: float | None = None  # of a numeric target
    mean: float | None = None
    expected: float | None = None  # the mean since the onset, had nothing changed


class Event(Struct, kw_only=True):
    """A drift episode opens, is confirmed, or closes."""

    id: str
    episode: str
    status: Status
    stream: str
    kind: Kind
    basis: Basis = "learnt"
    follows: str | None = None  # the episode that told of these rows' fault when they arrived
    detector: str
    position: int  # 0-based row of the stream
    onset: int  # estimated first drifted row
    evidence: float  # log10 of the odds against "nothing changed"
    threshold: float
    confirmed: bool
    # Of the region as it stands, so that one message tells where the drift lies.
    rule: Rule | None = None  # its first
    share: float | None = None
    user_accuracy: float | None = None
    # Whether the model fails in the region, and its error rates there. "The model" is one that
    # stopped learning before the onset, as a deployed one has.
    harmful: bool = False
    error_before: float | None = None
    error: float | None = None
    user_metrics: RegionMetrics | None = None  # if the records carry a score
    # For a numeric target, in place of those rates: the same model's errors, and the user's own.
    rmse_before: float | None = None
    rmse: float | None = None
    mae_before: float | None = None
    mae: float | None = None
    user_rmse_before: float | None = None
    user_rmse: float | None = None
    user_mae_before: float | None = None
    user_mae: float | None = None
    # For a fault of the inputs, which has no labels: the mean of the user's score on all records.
    mean_score_before: float | None = None
    mean_score: float | None = None
    record_id: Id  # of the row at `position`
    time: int | None = None  # of that record, in milliseconds
    onset_time: int | None = None  # of the record at `onset`
    partition: int | None = None  # of that record
    offset: int | None = None  # of that record in its partition or file
    # Of the message that set the event off: Kafka's timestamp, and its place in the stream's input.
    timestamp: int | None = None
    sequence: int | None = None

    @property
    def is_harmful_extension(self) -> bool:
        """The model fails somewhere, and the rows don't tell whether the labels' meaning moved."""
        return self.kind == "extension" and self.harmful

    def sum_up(self, region: "Region") -> None:
        self.rule = region.rules[0] if region.rules else None
        self.share, self.user_accuracy = region.share, region.user_accuracy


class Region(Struct, kw_only=True):
    """Where an episode's drift lies: provisional when it opens or is confirmed, then final."""

    id: str
    episode: str
    stream: str
    kind: Kind
    basis: Basis = "learnt"
    final: bool
    position: int
    onset: int | None = None  # as in an event
    onset_time: int | None = None
    confirmed: bool = False
    last_previous_id: Id | None = None  # the row before the onset, inside the region or not
    previous_ids: list[Id]  # rows of w_p inside the region
    current_ids: list[Id]  # rows of w_c inside the region
    conflict_ids: list[Id]  # rows whose label contradicts the old concept
    features: list[str]  # those that matter, most telling first
    rules: list[Rule]
    share: float  # of w_c
    accuracy: float | None  # ours, on `current_ids`
    user_accuracy: float | None  # that of the user's own model, on the same rows
    balanced_accuracy: float | None = None  # the mean of each class's recall there
    user_balanced_accuracy: float | None = None
    user_metrics: RegionMetrics | None = None  # as in its event
    rmse: float | None = None  # for a numeric target, in place of the accuracies
    mae: float | None = None
    user_rmse: float | None = None
    user_mae: float | None = None
    definition: bytes = b""  # `RegionFilter` applies it to any row
    part: int = 0  # on Kafka, long lists of IDs are spread over several messages
    parts: int = 1


class ModelUpdate(Struct, kw_only=True):
    """A complete model. `Model.from_update` opens it."""

    id: str
    stream: str
    generation: int
    partition: int
    first_offset: int  # where the stream began; one that is evicted begins again later
    version: int
    position: int
    reason: Reason
    added_ids: list[Id]  # joined the sample since the last version
    removed_ids: list[Id]
    data: bytes
    format: int
    part: int = 0  # on Kafka, `data` and the IDs are spread over several messages
    parts: int = 1
    digest: str = ""  # of the whole `data`, if in parts; only parts that share it fit together

    @property
    def rank(self) -> tuple[int, int, int]:
        """Of two updates of one stream, the newer has the greater rank."""
        return self.generation, self.first_offset, self.version


class Predictions(NamedTuple):
    """The predictions for a run of one stream's records, by column."""

    stream: str
    positions: Sequence[int | None]
    offsets: Sequence[int]
    ids: Sequence[str]
    labels: Sequence[Label | None]
    predictions: Sequence[Label | None]
    marks: bytes  # for each row, the flags of `stream/scores.py`: who predicted, who was right
    turns: Sequence[int]  # when each was made or learnt: a place in the stream's input
    times: Sequence[int] | None
    partitions: Sequence[int] | None  # None where there is only one
    error_terms: bytes = b""  # for a numeric target, those of `regression/errors.py`


class Notice(Struct):
    """Something about a stream's input that its owner should know. Each is given once."""

    stream: str
    level: Level
    code: str
    text: str
