"""`DriftPipeline`: predict, detect, locate and repair, on arrays, frames or dicts."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cmdrift.config.features import FeatureConfig
from cmdrift.config.join import JoinConfig
from cmdrift.config.method import Config
from cmdrift.features.infer import Field
from cmdrift.features.rows import SCALARS, plain
from cmdrift.features.tables import to_column, to_features, to_ids, to_row
from cmdrift.features.values import BadRow, Problem, lacks_label
from cmdrift.model import Model
from cmdrift.notebook import Summary, Table, to_frame
from cmdrift.numeric.arrays import Floats, State
from cmdrift.performance.metrics import measured
from cmdrift.performance.rows import ScoredRows
from cmdrift.performance.scores import to_scores
from cmdrift.results import Estimate, Id, InputWarning, Label, UserMetrics
from cmdrift.state.formats import STREAM
from cmdrift.stream.join import LabelJoin
from cmdrift.stream.learner import StreamLearner
from cmdrift.stream.output import Refusal, StreamOutput
from cmdrift.stream.record_log import InMemory
from cmdrift.stream.records import Originals, Records, no_features
from cmdrift.stream.repeats import RecentRecords
from cmdrift.stream.reporting import StreamId
from cmdrift.stream.single import Learnt, SingleRows, run_of
from cmdrift.stream.times import to_time
from cmdrift.stream.unlabelled import UnlabelledRecords

Labels = NDArray[np.object_]
_STREAM = StreamId()
_FIELD_SETTINGS = {declared.name for declared in fields(FeatureConfig)}
_JOIN_SETTINGS = {declared.name for declared in fields(JoinConfig)}


class Rejected(NamedTuple):
    """A row that was not learnt."""

    id: Id
    cause: str
    field: str | None
    detail: str


@dataclass(repr=False)
class Result(StreamOutput):
    """What came of one call. A bad warm-up row is rejected by the call that ends the warm-up."""

    # One for each row given, a repeat too, made before it is learnt; None while there is no model.
    predictions: Labels = field(default_factory=lambda: np.empty(0, object))
    rejected: list[Rejected] = field(default_factory=list)

    @property
    def user_metrics(self) -> UserMetrics | None:
        """Of your own model, over the rows with a score that this call learnt."""
        parts = [run.rows for run in self.scored]
        return measured(ScoredRows.joined(parts), self.scored[0].classes) if parts else None

    def to_frame(self, table: Table = "events", backend: str = "pandas") -> Any:
        """One of its tables, as a frame of pandas, polars or pyarrow."""
        return to_frame(self, table, backend)

    def __repr__(self) -> str:
        return Summary.of(self, len(self.predictions)).text()

    def _repr_html_(self) -> str:
        return Summary.of(self, len(self.predictions)).html()


class _RowResult(Result):
    """Of one row that was learnt. Few of its lists are ever read, so each is made only then."""

    applied = 1
    _learnt: Learnt

    @classmethod
    def of(cls, learnt: Learnt) -> Self:
        result = cls.__new__(cls)
        result._learnt, result.predictions = learnt, np.empty(1, object)
        result.predictions[0] = learnt[0]
        return result

    def __getattr__(self, name: str) -> Any:
        if name not in _EMPTY_FIELDS:
            raise AttributeError(f"a result has no attribute {name!r}")
        value = [run_of(_STREAM.stream, self._learnt)] if name == "runs" else _EMPTY_FIELDS[name]()
        setattr(self, name, value)
        return value


_EMPTY_FIELDS: dict[str, Any] = {each.name: each.default_factory for each in fields(Result)}


class DriftPipeline:
    """One stream's detectors and model. Any split of the rows into calls gives the same results.

    Takes a `Config`, or its settings and those of `FeatureConfig` by name. With `late_labels`, or
    any setting of `JoinConfig`, a row that lacks its label waits for `process_labels`.

    >>> from cmdrift.generators import sea
    >>> result = DriftPipeline().process(*sea(4000, thresholds=(7, 11)))
    >>> [event.kind for event in result.events if event.status == "confirmed"]
    ['change']
    """

    def __init__(
        self, config: Config | None = None, *, late_labels: bool = False, **settings: Any
    ) -> None:
        waits = {name: settings.pop(name) for name in _JOIN_SETTINGS & settings.keys()}
        chosen = {name: settings.pop(name) for name in _FIELD_SETTINGS & settings.keys()}
        if config and settings:
            raise ValueError(f"give a Config or {', '.join(settings)}, not both")
        self.config = config or Config.of(**settings)
        self._single = SingleRows(StreamLearner(self.config, FeatureConfig(**chosen), _STREAM))
        self._max_features = self._learner.fields.max_features
        self._recent = RecentRecords(not self.config.is_paper, self._learner.fields)
        self._join = None
        if (late_labels or waits) and self._learner.is_unlabelled:
            raise ValueError("task='unlabelled' has no labels to wait for")
        if late_labels or waits:
            self._join = LabelJoin(self._learner, JoinConfig(**waits), self._recent, InMemory())
        self._read = 0

    @property
    def _learner(self) -> StreamLearner:
        return self._single.catch_up()

    @property
    def position(self) -> int:
        """How many rows have been learnt or, if the task is `unlabelled`, watched."""
        return self._single.learner.progress + len(self._single.rows)

    @property
    def waiting(self) -> int:
        """How many rows await their label, or their turn to be learnt."""
        return self._join.records.waiting + self._join.overdue.waiting if self._join else 0

    @property
    def schema(self) -> list[Field]:
        """What each field was taken to be. Empty until the warm-up ends."""
        return list(self._learner.schema.encoder.fields.values()) if self._learner.schema else []

    @property
    def user_metrics(self) -> UserMetrics | None:
        """Of your own model, over the latest labelled rows: as many as it takes to tell."""
        return self._learner.user_model.metrics()

    def estimate(self, scores: Any = None, user_predictions: Any = None) -> Estimate | None:
        """How your own model is likely to do, before labels come. Changes nothing.

        It is of the rows with these scores, or else of the latest that came without a label. It
        rests on what each score meant so far, so it can't see a change of concept. None until
        about 100 labelled rows have had a score.
        """
        if scores is not None:
            scores = to_scores(scores, len(scores))
            if user_predictions is not None:
                user_predictions = to_column(user_predictions, "user_predictions", len(scores))
        return self._learner.user_model.estimate(scores, user_predictions)

    def process(
        self,
        X: Any,
        y: Any,
        ids: Any = None,
        user_predictions: Any = None,
        times: Any = None,
        scores: Any = None,
    ) -> Result:
        """Predict each row, then learn from it. A row whose label is missing is only predicted.

        X: a 2-D array, a data frame, or a list of dicts (nested or flat) or of lists.
        y: labels, as text, numbers or booleans; None if no row has one.
        ids: what regions will call the rows; by default their 0-based numbers. A row with the ID
            and the content of one of the last 10,000 is a repeat, and is only predicted.
        user_predictions: your own model's, to see its accuracy inside each region.
        times: when each row happened, as datetimes, ISO text or Unix times.
        scores: your own model's probability for each row, or a row of one for each class.
        """
        problems: dict[int, Problem] = {}
        features = to_features(X, self._max_features, problems)
        count = len(features)
        labels = [None] * count if y is None else to_column(y, "y", count)
        offsets = range(self._read, self._read + count)
        names = offsets if ids is None else to_column(ids, "ids", count)
        theirs = None
        if user_predictions is not None:
            theirs = to_column(user_predictions, "user_predictions", count)
            theirs = [None if lacks_label(guess) else guess for guess in theirs]
        own_ids = None if ids is None else to_ids(names)
        columns = features, labels, theirs, Originals(_no_original, offsets), own_ids
        records = Records(offsets, names, *columns, _to_times(times, count))
        if scores is not None:
            records = records._replace(scores=to_scores(scores, count))
        unread = [Refusal(names[at], records.sources(at), why) for at, why in problems.items()]
        records = records.without(set(problems))
        if self._join:
            if times is None and self._join.config.wait:
                raise ValueError("label_wait goes by the rows' times, so give `times`")
            given = [None if lacks_label(label) else label for label in records.labels]
            return self._learn(records._replace(labels=given), None, count, unread)
        repeats, lacking = self._recent.repeats(records), set(filter(lacks_label, set(labels)))
        lacking = set() if self._learner.is_unlabelled else lacking
        if not (repeats or lacking):
            return self._learn(records, None, count, unread)
        skipped = repeats | {at for at, label in enumerate(records.labels) if label in lacking}
        result = self._learn(records.without(skipped), records.take(sorted(skipped)), count, unread)
        result.repeats = [records.ids[at] for at in sorted(repeats)]
        return result

    def process_labels(self, ids: Any, y: Any, times: Any = None) -> Result:
        """Join labels to the rows with these IDs, which may have come or be yet to come.

        >>> pipeline = DriftPipeline(late_labels=True)
        >>> _ = pipeline.process([[0.5], [0.7]], None, ids=["a", "b"])
        >>> _ = pipeline.process_labels(["a"], ["UP"])
        >>> pipeline.waiting
        1
        """
        if not self._join:
            raise ValueError("no row waits for a label: set late_labels=True or label_wait")
        count = len(ids)
        names, labels = to_column(ids, "ids", count), to_column(y, "y", count)
        own_ids, offsets = to_ids(names), range(self._read, self._read + count)
        if None in own_ids or any(map(lacks_label, labels)):
            raise ValueError("each label needs an ID and a value")
        columns = no_features(count), labels, None, [b""] * count, own_ids, _to_times(times, count)
        return self._learn(Records(offsets, names, *columns, origins=[-1] * count), None, 0)

    def process_one(self, x: Any, y: Any, score: Any = None) -> Result:
        """`process` for one row: a dict, a list or a 1-D array."""
        if type(y) not in SCALARS and isinstance(y, np.generic):
            y = plain(y)
        row, offset = None, self._read
        if type(y) in SCALARS and score is None and not self._join:
            try:
                row = to_row(x, self._max_features)
            except BadRow:
                row = None  # `process` tells of it
        if row and (taken := self._single.learn(row, y, offset)):
            (learnt, found), self._read = taken, offset + 1
            result = _RowResult.of(learnt)
            if found:
                self._single.hand_over(found, result)
                result.runs, result.applied = [run_of(_STREAM.stream, learnt)], 1
                _placeless(result)
            return result
        if row and not lacks_label(y):
            return self._learn(Records((offset,), (offset,), [row], [y], None, (b"",)), None, 1)
        X = x[None] if isinstance(x, np.ndarray) else [x]
        return self.process(X, [y], scores=None if score is None else [score])

    def predict(self, X: Any) -> Labels:
        """The model's labels as it stands, or None while there is no model. Changes nothing."""
        features = to_features(X, self._max_features)
        return np.array(self._single.learner.predict(features), dtype=object)

    @property
    def labels(self) -> list[Label]:
        """The columns of `predict_proba`. Empty while there is no model."""
        schema, engine = self._single.learner.schema, self._single.learner.engine
        return list(schema.classes.labels) if schema and engine else []

    def predict_proba(self, X: Any) -> Floats:
        """(rows, labels). Changes nothing."""
        return self._single.learner.predict_proba(to_features(X, self._max_features))

    def sample(self) -> list[tuple[Id, dict[str, Any], Label]]:
        """The filtered sample: each row's ID, features and label."""
        update = self._learner.final_model()
        return Model(update).sample() if update else []

    def sample_weights(self) -> Floats:
        """For each row of `sample`: under these, each class has its share of the stream."""
        update = self._learner.final_model()
        return Model(update).sample_weights() if update else np.empty(0)

    def state(self) -> State:
        learner, w_p, w_c = self._learner.state()
        settings = {"config": asdict(self.config), "fields": asdict(self._learner.fields)}
        seen: State = {"read": self._read, "recent": self._recent.state(), "join": None}
        if self._join:
            seen["join"] = {"config": asdict(self._join.config), "state": self._join.state()}
        return {**settings, **seen, "learner": learner, "w_p": w_p, "w_c": w_c}

    @classmethod
    def from_state(cls, state: State) -> Self:
        waits = state["join"]["config"] if state["join"] else {}
        pipeline = cls(Config(**state["config"]), **state["fields"], **waits)
        pipeline._read = state["read"]
        if pipeline._join:
            pipeline._join.restore(state["join"]["state"])
        else:
            pipeline._recent.restore(state["recent"])
        pipeline._learner.restore(state["learner"], state["w_p"], state["w_c"])
        return pipeline

    def to_bytes(self) -> bytes:
        """The whole state, as plain versioned data."""
        return STREAM.encode(self.state())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Opens what any release saved. Raises `StateError`, a `ValueError`, if it can't."""
        with STREAM.reading():
            return cls.from_state(STREAM.decode(data))

    def _learn(
        self,
        records: Records,
        to_predict: Records | None,
        count: int,
        unread: Sequence[Refusal] = (),
    ) -> Result:
        """The rows' offsets are their 0-based numbers. Those of earlier calls may come back now."""
        first, predictions = self._read, np.empty(count, object)
        result, self._read = Result(predictions=predictions), first + count
        if self._join:
            self._join.process(records, result)
        elif to_predict:
            self._learner.learn(records, result, unlabelled := UnlabelledRecords(to_predict, False))
            for at, problem in unlabelled.problems.items():
                result.refused.append(Refusal(to_predict.ids[at], to_predict.sources(at), problem))
        else:
            self._learner.learn(records, result)
        for run in result.runs:
            start, stop = run.offsets[0] - first, run.offsets[-1] - first + 1
            if start >= 0 and stop - start == len(run.offsets) and not self._join:
                predictions[start:stop] = run.predictions
                continue
            for offset, label in zip(run.offsets, run.predictions, strict=True):
                if offset >= first:
                    predictions[offset - first] = label
        if result.refused or result.notices or unread:
            has_failed = bool(result.refused) and self._learner.is_warming_up and not self._join
            result.refused += unread
            refused = sorted(result.refused, key=lambda each: each.sources[0].offset)
            result.rejected = [Rejected(each.id, *each.problem) for each in refused]
            self._warn(result, has_failed)
        return _placeless(result)

    def _warn(self, result: Result, has_failed: bool) -> None:
        """Nobody reads a list of notices unprompted, so raise or warn."""
        for notice in result.notices:
            if notice.level == "warning" or any(f.is_left_out_by_guess for f in self.schema):
                warnings.warn(notice.text, InputWarning, stacklevel=4)
        if result.rejected:
            first = result.rejected[0]
            if has_failed:
                raise ValueError(f"Cannot learn: {first.detail}.")
            text = f"{len(result.rejected):,} rows were rejected. Row {first.id}: {first.detail}."
            warnings.warn(text, InputWarning, stacklevel=4)


def _placeless(result: Result) -> Result:
    for event in result.events:  # rows have no place in a partition or file
        event.partition = event.offset = event.sequence = None
    return result


def _to_times(times: Any, count: int) -> list[int] | None:
    if times is None:
        return None
    return [to_time(value, "times") for value in to_column(times, "times", count)]


def _no_original(offset: int) -> bytes:
    return b""
