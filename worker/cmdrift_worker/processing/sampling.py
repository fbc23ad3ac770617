"""Thins out the common classes before a stream, and tells the stream what each row stands for."""

import numpy as np
from msgspec import Struct

from cmdrift.config.features import Task
from cmdrift.features.numbers import FEWEST_VALUES, targets_of
from cmdrift.features.values import BadRow, class_key
from cmdrift.results import Label
from cmdrift.stream.fingerprints import id_hashes
from cmdrift.stream.learner import StreamLearner
from cmdrift.stream.record_log import join_ids
from cmdrift.stream.records import Records

BIASED = 0.0  # in place of a weight: no drift may be concluded from this row
_REVIEW_EVERY, _HALF_LIFE, _MOST_CLASSES = 200, 100_000, 256  # rows, rows, classes
# As shares of the commonest class's rows. The gap keeps a class from going to and fro.
_BECOMES_COMMON, _BECOMES_RARE = 1 / 4, 1 / 16


def is_chosen(records: Records, share: float) -> list[bool]:
    """By the ID alone, so that a record and its label agree, and so do two runs."""
    chosen: list[bool] = (id_hashes(join_ids(records)).astype(np.uint32) < share * 2**32).tolist()
    return chosen


class Sampler(Struct):
    counts: dict[str, int] = {}  # by class
    shares: dict[str, float] = {}  # that pass, of the common classes
    rows: int = 0
    biased_to: int = 0
    is_numeric: bool | None = None  # None until the first review has told

    def suspend(self, rows: int) -> None:
        self.biased_to = max(self.biased_to, self.rows + rows)

    def weight(self, label: Label, chosen: bool, share: float, task: Task = "auto") -> float | None:
        """None if the row is left out. Numbers are all one class, or rare ones would weigh more."""
        name = "" if self.is_numeric else _class_of(label)
        passing, is_biased = self.shares.get(name, 1.0), self.rows < self.biased_to
        if name in self.counts or len(self.counts) < _MOST_CLASSES:
            self.counts[name] = self.counts.get(name, 0) + 1
        self.rows += 1
        if self.rows % _REVIEW_EVERY == 0:
            self._review(share, task)
        if passing < 1 and not chosen:
            return None
        return BIASED if is_biased else 1 / passing

    def _review(self, share: float, task: Task) -> None:
        if self.is_numeric is None:
            self.is_numeric = task == "regression" or (task == "auto" and self._has_many_numbers())
            self.counts = {"": self.rows} if self.is_numeric else self.counts
        most = max(self.counts.values())
        shares = {
            name: share
            for name, count in self.counts.items()
            if share < 1
            and count >= most * (_BECOMES_RARE if name in self.shares else _BECOMES_COMMON)
        }
        if shares != self.shares:  # The mix of classes jumps.
            self.shares = shares
            self.suspend(round(20 / share))
        if self.rows % _HALF_LIFE == 0:
            self.counts = {name: count // 2 for name, count in self.counts.items() if count > 1}

    def _has_many_numbers(self) -> bool:
        """Whenever a stream may take them for a quantity. Classes lose little by that."""
        numbers = targets_of(list(self.counts))
        fractions = np.count_nonzero(numbers % 1 > 0)
        return bool(np.isfinite(numbers).sum() >= FEWEST_VALUES or fractions > FEWEST_VALUES / 2)


class ClassWeights(Struct):
    """Each class's mean weight, since the partitions of the join decide each for itself."""

    rows: dict[str, int] = {}  # since the last review
    weights: dict[str, float] = {}  # their sum

    def until_review(self) -> int:
        return _REVIEW_EVERY - sum(self.rows.values())

    def observe(self, labels: list[Label], weights: list[float], learner: StreamLearner) -> None:
        """At most `until_review` rows, which the learner has learnt."""
        for label, weight in zip(labels, weights, strict=True):
            if weight != BIASED:
                name = _class_of(label)
                self.rows[name] = self.rows.get(name, 0) + 1
                self.weights[name] = self.weights.get(name, 0.0) + weight
        if not self.until_review():
            means = {name: round(self.weights[name] / n, 6) for name, n in self.rows.items()}
            learner.weigh(learner.weights | means)
            self.rows, self.weights = {}, {}


def _class_of(label: Label) -> str:
    try:
        return class_key(label)
    except BadRow:
        return ""
