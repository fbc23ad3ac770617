"""The method as a River classifier. Only this module needs River to be installed."""

from collections import Counter
from typing import Any

from river.base import Classifier

from cmdrift.pipeline import DriftPipeline, Result


class RiverClassifier(Classifier):  # type: ignore[misc]
    """Takes the settings of `DriftPipeline` by name. `result` is what came of the latest row.

    Until the warm-up ends, it predicts each class's share of the labels so far.
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = settings
        self.pipeline, self.result = DriftPipeline(**settings), Result()
        self._early_labels: Counter[Any] = Counter()
        self._is_early = True

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        self._is_early = self._is_early and not self.pipeline.labels
        if self._is_early and self._early_labels.total() < self.pipeline.config.warmup:
            self._early_labels[y] += 1
        self.result = self.pipeline.process_one(x, y)

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """Empty for a row that the schema refuses, as River's evaluator then skips it."""
        if not (labels := self.pipeline.labels):
            total = self._early_labels.total()
            return {label: count / total for label, count in self._early_labels.items()}
        try:
            return dict(zip(labels, self.pipeline.predict_proba([x])[0].tolist(), strict=True))
        except ValueError:
            return {}
