"""Keeps the newest whole model of each stream, whatever order its messages come in."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmdrift.features.classes import Classes
from cmdrift.model import Model
from cmdrift.numeric.arrays import Floats
from cmdrift.results import ModelUpdate

Copy = tuple[tuple[int, int, int], str]  # a version's rank, and the digest of one worker's bytes
_MOST_UNFINISHED = 4  # versions of a stream; a writer finishes one before it starts the next


class NoModel(LookupError):
    """There is no model to predict with, or not yet."""


class Average:
    """The mean of several models' class probabilities, or of their numbers."""

    def __init__(self, models: list[Model]) -> None:
        if len({model.task for model in models}) > 1:
            raise NoModel("Some streams predict classes, and others a number: name a stream.")
        self.models, self.task = models, models[0].task
        classes = Classes([], limit=sum(len(model.labels) for model in models))
        self._columns = [list(map(classes.add, model.labels)) for model in models]
        self.labels = classes.labels

    def predict(self, X: Any) -> NDArray[Any]:
        if self.task == "regression":
            return np.asarray(np.mean([model.predict(X) for model in self.models], axis=0))
        return np.asarray(np.array(self.labels, object)[self.predict_proba(X).argmax(axis=1)])

    def predict_proba(self, X: Any) -> Floats:
        chances = [model.predict_proba(X) for model in self.models]
        total = np.zeros((len(chances[0]), len(self.labels)))
        for columns, each in zip(self._columns, chances, strict=True):
            total[:, columns] += each
        return total / len(self.models)


@dataclass
class _Latest:
    """One stream in one partition."""

    model: Model | None = None
    arrived: int = 0
    unfinished: dict[Copy, dict[int, ModelUpdate]] = field(default_factory=dict)


class ModelVersions:
    def __init__(self) -> None:
        self._streams: dict[str, dict[int, _Latest]] = {}  # by stream and partition

    def has(self, stream: str | None) -> bool:
        """A model of this stream or, given none, of any."""
        return any(map(self._newest, self._streams if stream is None else [stream]))

    def add(self, part: ModelUpdate, timestamp: int = 0) -> None:
        """Raises `StateError` for a damaged version, and keeps the model that it had."""
        latest = self._streams.setdefault(part.stream, {}).setdefault(part.partition, _Latest())
        if latest.model and part.rank <= latest.model.update.rank:
            return
        copy = part.rank, part.digest
        parts = latest.unfinished.setdefault(copy, {})
        parts[part.part] = part
        latest.unfinished = dict(sorted(latest.unfinished.items())[-_MOST_UNFINISHED:])
        if len(parts) == part.parts:
            latest.unfinished[copy] = {}  # If it is damaged, a second copy starts afresh.
            latest.model, latest.arrived = Model.from_update(parts.values()), timestamp
            latest.unfinished = {
                c: each for c, each in latest.unfinished.items() if c[0] > part.rank
            }

    def remove(self, key: bytes) -> None:
        """A tombstone. With no newer version in sight, it means that the stream was evicted."""
        stream, _, name = key.decode(errors="replace").rpartition("/")
        by_partition = self._streams.get(stream, {})
        for partition, latest in list(by_partition.items()):
            is_current = latest.model and latest.model.update.id == name.partition(".")[0]
            if is_current and not latest.unfinished:
                del by_partition[partition]
        if not by_partition:
            self._streams.pop(stream, None)

    def models(self) -> dict[str, Model]:
        return {name: model for name in sorted(self._streams) if (model := self._newest(name))}

    def choose(self, stream: str | None) -> Model | Average:
        if stream is not None:
            if model := self._newest(stream):
                return model
            raise NoModel(f"Stream {stream!r} has no model.")
        if not (models := list(self.models().values())):
            raise NoModel("No model has been published yet.")
        # A reset may leave the models of streams that are no more.
        generation = max(model.update.generation for model in models)
        models = [model for model in models if model.update.generation == generation]
        if len(models) == 1:
            return models[0]
        if any(model.update.stream != str(model.update.partition) for model in models):
            raise NoModel(f"Each of {len(models):,} keys has its own model: name a stream.")
        return Average(models)

    def _newest(self, stream: str) -> Model | None:
        """A key moves when its topic grows, and the model that it left behind is the older."""
        found = [
            (latest.model.update.generation, latest.arrived, partition, latest.model)
            for partition, latest in self._streams.get(stream, {}).items()
            if latest.model
        ]
        return max(found)[-1] if found else None
