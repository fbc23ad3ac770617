"""A published model, ready to predict in any process: no pickle, no Kafka."""

from collections.abc import Iterable
from typing import Any, Literal, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from cmdrift.config.features import MOST_FEATURES, FeatureConfig
from cmdrift.features.encoder import Encoder
from cmdrift.features.infer import Field
from cmdrift.features.numbers import NO_CLASSES
from cmdrift.features.strict import encode_strictly
from cmdrift.features.tables import to_features
from cmdrift.learners.committee_1 import Predictor1
from cmdrift.learners.predictor import Predictor
from cmdrift.numeric.arrays import Floats, Ints, grown
from cmdrift.regression.published import Published
from cmdrift.results import Id, Label, ModelUpdate
from cmdrift.state.codec import StateError
from cmdrift.state.formats import MODEL
from cmdrift.state.storage import restored


class Model:
    """A stream's model as it stood at one version."""

    def __init__(self, update: ModelUpdate) -> None:
        """From a whole update. Raises `StateError` if it is damaged."""
        state = MODEL.decode(update.data)
        self.update = msgspec.structs.replace(update, data=b"")  # its stream, version and reason
        with MODEL.reading():
            self.labels: list[Label] = state["labels"]  # the columns of `predict_proba`
            self.sample_ids: list[Id] = state["sample_ids"]
            self._class_counts: Ints | None = state.get("class_counts")
            self._encoder = Encoder.from_state(state["schema"], FeatureConfig())
            self._predictor: Predictor | Published
            if "regression" in state:
                self._predictor = restored(Published, state["regression"])
            else:
                kind = Predictor1 if state["predictor"].get("committee_1") else Predictor
                self._predictor = kind.from_state(state["predictor"])
                self._predictor.weigh(state.get("class_weights", []))

    @classmethod
    def from_update(cls, parts: ModelUpdate | Iterable[ModelUpdate | bytes | str]) -> Self:
        """From an update, or from all its parts: messages or lines of JSON, in any order."""
        if isinstance(parts, ModelUpdate | bytes | str):
            parts = [parts]
        return cls(join_parts(map(read_update, parts)))

    @property
    def schema(self) -> list[Field]:
        return list(self._encoder.fields.values())

    @property
    def task(self) -> Literal["classification", "regression"]:
        return "regression" if isinstance(self._predictor, Published) else "classification"

    def predict(self, X: Any) -> NDArray[Any]:
        """A label, or a number, for each row of an array, a data frame or a list of dicts."""
        if isinstance(self._predictor, Published):
            return self._predictor.predict(self._encoded(X))
        return np.asarray(np.array(self.labels, dtype=object)[self.predict_proba(X).argmax(axis=1)])

    def predict_proba(self, X: Any) -> Floats:
        """(rows, labels)"""
        if isinstance(self._predictor, Published):
            raise ValueError(NO_CLASSES)
        return self._predictor.predict_proba(self._encoded(X))[:, : len(self.labels)]

    def _encoded(self, X: Any) -> Floats:
        return encode_strictly(self._encoder, to_features(X, MOST_FEATURES))

    def sample(self) -> list[tuple[Id, dict[str, Any], Label]]:
        """The filtered sample: each row's ID, features and label."""
        if isinstance(self._predictor, Published):
            columns, numbers = self._predictor.sample, self._predictor.targets.tolist()
            labels = [int(number) if number.is_integer() else number for number in numbers]
        else:
            columns, codes = self._predictor.sample.enabled()[0]
            labels = [self.labels[code] for code in codes]
        values = columns.T + self._predictor.origin
        # Rows are kept in single precision, so drop the digits that are only its noise.
        noise = np.spacing(np.abs(columns.T)).astype(np.float64)
        scale = 10 ** -np.ceil(np.log10(np.maximum(noise, 1e-22)))
        values = np.round(values * scale) / scale
        values = grown(values, len(values), self._encoder.width)
        return list(zip(self.sample_ids, self._encoder.decode(values), labels, strict=True))

    def sample_weights(self) -> Floats:
        """For each row of `sample`: under these, each class has its share of the stream.

        Their mean is 1. All are 1 for a numeric target, and in a model of release 0.1.0.
        """
        if isinstance(self._predictor, Published) or self._class_counts is None:
            return np.ones(len(self.sample_ids))
        codes, stands_for = (
            self._predictor.sample.enabled()[0].labels,
            self._predictor.class_weights,
        )
        # Half a row more, or a class that has not come of late would count for nothing.
        counts = (grown(self._class_counts, len(stands_for)) + 0.5) * stands_for
        weights: Floats = counts[codes] / np.bincount(codes)[codes]
        return weights / weights.mean() if len(weights) else weights


def read_update(part: ModelUpdate | bytes | str) -> ModelUpdate:
    if isinstance(part, ModelUpdate):
        return part
    try:
        return msgspec.json.decode(part, type=ModelUpdate)
    except msgspec.DecodeError as error:
        raise StateError(f"this is not a model update: {error}") from error


def join_parts(parts: Iterable[ModelUpdate]) -> ModelUpdate:
    """One version's parts as a whole update. Duplicates do no harm."""
    found = list(parts)
    if len({(part.stream, part.partition, part.rank) for part in found}) != 1:
        raise StateError("the parts must all be of one version of one stream's model")
    # Two workers may each have sent this version, with sums rounded in their own way.
    copies: dict[str, dict[int, ModelUpdate]] = {}
    for part in found:
        copies.setdefault(part.digest, {})[part.part] = part
    ordered = min(
        ([copy[number] for number in sorted(copy)] for copy in copies.values()),
        key=lambda copy: copy[0].parts - len(copy),
    )
    first = ordered[0]
    if len(ordered) != first.parts:
        raise StateError(f"the model is incomplete: {len(ordered)} of {first.parts} parts")
    return msgspec.structs.replace(
        first,
        id=first.id.partition(".")[0],
        data=b"".join(part.data for part in ordered),
        added_ids=[name for part in ordered for name in part.added_ids],
        removed_ids=[name for part in ordered for name in part.removed_ids],
        parts=1,
        digest="",
    )
