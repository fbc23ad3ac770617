"""`DriftPipeline`: predict, detect, locate and repair, on arrays, frames or dicts."""

import warnings
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cmdrift.config.features import FeatureConfig
from cmdrift.config.method import Config
from cmdrift.features.infer import Field
from cmdrift.features.rows import SCALARS, pick, take
from cmdrift.features.tables import to_column, to_features
from cmdrift.features.values import lacks_label
from cmdrift.model import Model
from cmdrift.numeric.arrays import State
from cmdrift.results import Id, InputWarning, Label
from cmdrift.state.formats import STREAM
from cmdrift.stream.learner import Course
from cmdrift.stream.records import Answer, Examples, Questions
from cmdrift.stream.reporting import Origin, Report

Labels = NDArray[np.object_]
_FIELD_SETTINGS = {declared.name for declared in fields(FeatureConfig)}


class Rejected(NamedTuple):
    """A row that was not learnt."""

    id: Id
    cause: str
    field: str | None
    detail: str


@dataclass
class Result(Report):
    """What came of one call. A bad warm-up row is rejected by the call that ends the warm-up."""

    # One for each row given, made before its label was seen; None while there is no model.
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
        self._course = Course(self.config, FeatureConfig(**chosen), Origin())
        self._read = 0

    @property
    def position(self) -> int:
        """How many rows have been learnt."""
        return self._course.ledger.end

    @property
    def schema(self) -> list[Field]:
        """What each field was taken to be. Empty until the warm-up ends."""
        return list(self._course.intake.encoder.fields.values()) if self._course.intake else []

    def process(self, X: Any, y: Any, ids: Any = None, user_predictions: Any = None) -> Result:
        """Predict each row, then learn from it. A row whose label is missing is only predicted.

        X: a 2-D array, a data frame, or a list of dicts (nested or flat) or of lists.
        y: labels, as text, numbers or booleans.
        ids: what regions will call the rows; by default their 0-based numbers.
        user_predictions: your own model's, to see its accuracy inside each region.
        """
        features = to_features(X, self._course.fields.max_features)
        count = len(features)
        labels = to_column(y, "y", count)
        names = (
            range(self._read, self._read + count) if ids is None else to_column(ids, "ids", count)
        )
        theirs = None
        if user_predictions is not None:
            theirs = to_column(user_predictions, "user_predictions", count)
            theirs = [None if lacks_label(guess) else guess for guess in theirs]
        self._read += count

        examples = Examples(features, labels, names, theirs)
        result = Result(predictions=np.empty(count, object))
        if unlabelled := set(filter(lacks_label, set(labels))):
            self._feed_and_ask(examples, [label in unlabelled for label in labels], result)
        else:
            result.rejected += self._feed(examples, None, result, result.predictions).values()
        self._speak(result)
        return result

    def process_one(self, x: Any, y: Any) -> Result:
        """`process` for one row: a dict, a list or a 1-D array."""
        X = x[None] if isinstance(x, np.ndarray) else [x]
        if type(y) not in SCALARS or lacks_label(y):
            return self.process(X, [y])
        features = to_features(X, self._course.fields.max_features)
        result, self._read = Result(predictions=np.empty(1, object)), self._read + 1
        example = Examples(features, [y], (self._read - 1,))
        result.rejected += self._feed(example, None, result, result.predictions).values()
        self._speak(result)
        return result

    def predict(self, X: Any) -> Labels:
        """The model's labels as it stands, or None while there is no model. Changes nothing."""
        features = to_features(X, self._course.fields.max_features)
        return np.array(self._course.predict(features), dtype=object)

    def sample(self) -> list[tuple[Id, dict[str, Any], Label]]:
        """The filtered sample: each row's ID, features and label."""
        update = self._course.final_model()
        return Model(update).sample() if update else []

    def state(self) -> State:
        return {
            "config": asdict(self.config),
            "fields": asdict(self._course.fields),
            "read": self._read,
            "course": self._course.state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        pipeline = cls(Config(**state["config"]), **state["fields"])
        pipeline._read = state["read"]
        pipeline._course.restore(state["course"])
        return pipeline

    def to_bytes(self) -> bytes:
        """The whole state, as plain versioned data."""
        return STREAM.encode(self.state())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Opens what any release saved. Raises `StateError`, a `ValueError`, if it can't."""
        with STREAM.reading():
            return cls.from_state(STREAM.decode(data))

    def _feed_and_ask(self, rows: Examples, lacking: list[bool], result: Result) -> None:
        asked = np.flatnonzero(lacking).tolist()
        labelled = np.flatnonzero(np.logical_not(lacking)).tolist()
        turns = [row - before for before, row in enumerate(asked)]
        questions = Questions(take(rows.features, asked), turns, [Answer() for _ in asked])
        guesses = np.empty(len(labelled), object)
        refused = self._feed(rows.take(labelled), questions, result, guesses)
        result.predictions[labelled] = guesses
        rejected = {labelled[at] if at >= 0 else at: each for at, each in refused.items()}
        for row, answer in zip(asked, questions.answers, strict=True):
            result.predictions[row] = answer.label
            if answer.problem:
                rejected[row] = Rejected(rows.ids[row], *answer.problem)
        result.rejected += map(rejected.__getitem__, sorted(rejected))

    def _feed(
        self, examples: Examples, questions: Questions | None, report: Report, out: Labels
    ) -> dict[int, Rejected]:
        """Returns the refused examples by their index. Those of earlier calls are negative."""
        held = [record_id for _, _, record_id, _ in self._course.held]
        step = self._course.feed(examples, questions)
        guesses, refused = step.predictions, {}
        if step.problems:
            ids = [*held, *examples.ids]
            for at, problem in sorted(step.problems.items()):
                refused[at - len(held)] = Rejected(ids[at], *problem)
            learnt = iter(guesses)
            guesses = [None if at in step.problems else next(learnt) for at in range(step.settled)]
        guesses = pick(guesses, range(len(held), step.settled))
        out[: len(guesses)] = guesses
        for name in ("events", "regions", "views", "model_updates", "readings", "notices"):
            if found := getattr(step, name):
                getattr(report, name).extend(found)
        return refused

    def _speak(self, result: Result) -> None:
        """Nobody reads a list of notices unprompted, so raise or warn."""
        for notice in result.notices:
            if notice.level == "warning" or any(f.reason.startswith("looks") for f in self.schema):
                warnings.warn(notice.text, InputWarning, stacklevel=3)
        if result.rejected:
            first = result.rejected[0]
            if self._course.intake is None:
                raise ValueError(f"Cannot learn: {first.detail}.")
            text = f"{len(result.rejected):,} rows were rejected. Row {first.id}: {first.detail}."
            warnings.warn(text, InputWarning, stacklevel=3)
