"""`DriftPipeline`: predict, detect, locate and repair, on arrays, frames or dicts."""

import warnings
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cmdrift.config.features import FeatureConfig
from cmdrift.config.method import Config
from cmdrift.features.infer import Field
from cmdrift.features.rows import SCALARS
from cmdrift.features.tables import to_column, to_features
from cmdrift.features.values import lacks_label
from cmdrift.model import Model
from cmdrift.numeric.arrays import State
from cmdrift.results import Id, InputWarning, Label
from cmdrift.state.formats import STREAM
from cmdrift.stream.learner import StreamLearner
from cmdrift.stream.output import StreamOutput
from cmdrift.stream.records import Records
from cmdrift.stream.repeats import RecentRecords
from cmdrift.stream.reporting import StreamId
from cmdrift.stream.unlabelled import UnlabelledRecords

Labels = NDArray[np.object_]
_FIELD_SETTINGS = {declared.name for declared in fields(FeatureConfig)}


class Rejected(NamedTuple):
    """A row that was not learnt."""

    id: Id
    cause: str
    field: str | None
    detail: str


@dataclass
class Result(StreamOutput):
    """What came of one call. A bad warm-up row is rejected by the call that ends the warm-up."""

    # One for each row given, a repeat too, made before it is learnt; None while there is no model.
    predictions: Labels = field(default_factory=lambda: np.empty(0, object))
    rejected: list[Rejected] = field(default_factory=list)


class DriftPipeline:
    """One stream's detectors and model. Any split of the rows into calls gives the same results.

    Takes a `Config`, or its settings and those of `FeatureConfig` by name.

    >>> from cmdrift.generators import sea
    >>> result = DriftPipeline().process(*sea(4000, thresholds=(7, 11)))
    >>> [event.kind for event in result.events if event.status == "confirmed"]
    ['change']
    """

    def __init__(self, config: Config | None = None, **settings: Any) -> None:
        chosen = {name: settings.pop(name) for name in _FIELD_SETTINGS & settings.keys()}
        if config and settings:
            raise ValueError(f"give a Config or {', '.join(settings)}, not both")
        self.config = config or Config.of(**settings)
        self._learner = StreamLearner(self.config, FeatureConfig(**chosen), StreamId())
        self._recent = RecentRecords(not self.config.is_paper, self._learner.fields)
        self._read = 0

    @property
    def position(self) -> int:
        """How many rows have been learnt."""
        return self._learner.position

    @property
    def schema(self) -> list[Field]:
        """What each field was taken to be. Empty until the warm-up ends."""
        return list(self._learner.schema.encoder.fields.values()) if self._learner.schema else []

    def process(self, X: Any, y: Any, ids: Any = None, user_predictions: Any = None) -> Result:
        """Predict each row, then learn from it. A row whose label is missing is only predicted.

        X: a 2-D array, a data frame, or a list of dicts (nested or flat) or of lists.
        y: labels, as text, numbers or booleans.
        ids: what regions will call the rows; by default their 0-based numbers. A row with the ID
            and the content of one of the last 10,000 is a repeat, and is only predicted.
        user_predictions: your own model's, to see its accuracy inside each region.
        """
        features = to_features(X, self._learner.fields.max_features)
        count = len(features)
        labels = to_column(y, "y", count)
        offsets = range(self._read, self._read + count)
        names = offsets if ids is None else to_column(ids, "ids", count)
        theirs = None
        if user_predictions is not None:
            theirs = to_column(user_predictions, "user_predictions", count)
            theirs = [None if lacks_label(guess) else guess for guess in theirs]
        own_ids = None if ids is None else _as_text(names)
        records = Records(offsets, names, features, labels, theirs, _no_original, own_ids=own_ids)
        repeats, lacking = self._recent.repeats(records), set(filter(lacks_label, set(labels)))
        if not (repeats or lacking):
            return self._learn(records, None, count)
        skipped = repeats | {at for at, y in zip(offsets, labels, strict=True) if y in lacking}
        unlabelled = UnlabelledRecords(records.take([at - offsets.start for at in sorted(skipped)]))
        result = self._learn(records.without(skipped), unlabelled, count)
        result.repeats = records.ids_at(repeats)
        return result

    def process_one(self, x: Any, y: Any) -> Result:
        """`process` for one row: a dict, a list or a 1-D array."""
        X = x[None] if isinstance(x, np.ndarray) else [x]
        if type(y) not in SCALARS or lacks_label(y):
            return self.process(X, [y])
        features = to_features(X, self._learner.fields.max_features)
        offsets = (self._read,)
        return self._learn(Records(offsets, offsets, features, [y], None, _no_original), None, 1)

    def predict(self, X: Any) -> Labels:
        """The model's labels as it stands, or None while there is no model. Changes nothing."""
        features = to_features(X, self._learner.fields.max_features)
        return np.array(self._learner.predict(features), dtype=object)

    def sample(self) -> list[tuple[Id, dict[str, Any], Label]]:
        """The filtered sample: each row's ID, features and label."""
        update = self._learner.final_model()
        return Model(update).sample() if update else []

    def state(self) -> State:
        learner, w_p, w_c = self._learner.state()
        settings = {"config": asdict(self.config), "fields": asdict(self._learner.fields)}
        seen = {"read": self._read, "recent": self._recent.state()}
        return {**settings, **seen, "learner": learner, "w_p": w_p, "w_c": w_c}

    @classmethod
    def from_state(cls, state: State) -> Self:
        pipeline = cls(Config(**state["config"]), **state["fields"])
        pipeline._read = state["read"]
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

    def _learn(self, labelled: Records, unlabelled: UnlabelledRecords | None, count: int) -> Result:
        """The rows' offsets are their 0-based numbers. Those of earlier calls may come back now."""
        first, predictions = self._read, np.empty(count, object)
        result, self._read = Result(predictions=predictions), first + count
        self._learner.learn(labelled, result, unlabelled)
        for run in result.runs:
            start, stop = run.offsets[0] - first, run.offsets[-1] - first + 1
            if start >= 0 and stop - start == len(run.offsets):
                predictions[start:stop] = run.predictions
                continue
            for offset, label in zip(run.offsets, run.predictions, strict=True):
                if offset >= first:
                    predictions[offset - first] = label
        for event in result.events:
            event.offset = None  # rows have no place in a partition or file
        if result.refused or result.notices:
            refused = sorted(result.refused, key=lambda each: each.sources)
            result.rejected = [Rejected(each.id, *each.problem) for each in refused]
            self._warn(result)
        return result

    def _warn(self, result: Result) -> None:
        """Nobody reads a list of notices unprompted, so raise or warn."""
        for notice in result.notices:
            if notice.level == "warning" or any(f.is_left_out_by_guess for f in self.schema):
                warnings.warn(notice.text, InputWarning, stacklevel=4)
        if result.rejected:
            first = result.rejected[0]
            if self._learner.schema is None:
                raise ValueError(f"Cannot learn: {first.detail}.")
            text = f"{len(result.rejected):,} rows were rejected. Row {first.id}: {first.detail}."
            warnings.warn(text, InputWarning, stacklevel=4)


def _as_text(ids: Any) -> list[str | None]:
    """As a message's IDs are: 17, 17.0 and "17" are one, and None or NaN is no ID."""
    if {str, int}.issuperset(map(type, ids)):
        return list(map(str, ids))
    whole = (int(name) if type(name) is float and name.is_integer() else name for name in ids)
    return [None if name is None or name != name else str(name) for name in whole]


def _no_original(offset: int) -> bytes:
    return b""
