"""Labels as the engine's class codes, and back."""

import zlib
from functools import lru_cache
from typing import Any

import numpy as np

from cmdrift.features.infer import ENOUGH, finite
from cmdrift.features.values import BadRow, Problem, class_key, quoted, to_number
from cmdrift.numeric.arrays import Ints
from cmdrift.results import Label


class Classes:
    """The classes seen so far, each under the spelling in which it first came."""

    def __init__(self, labels: list[Label], limit: int) -> None:
        self.limit = limit
        self.set_labels(labels)

    @property
    def is_full(self) -> bool:
        return len(self.labels) >= self.limit

    def set_labels(self, labels: list[Label]) -> None:
        self.labels = labels
        self._by_key = {class_key(label): code for code, label in enumerate(labels)}
        self._by_spelling = {label: code for code, label in enumerate(labels)}

    def codes(self, labels: list[Any]) -> list[int | None]:
        """None for a label that is new, or is no label at all."""
        try:
            return list(map(self._by_spelling.__getitem__, labels))
        except KeyError:
            return list(map({label: self.code(label) for label in set(labels)}.get, labels))

    def encode(self, labels: list[Any]) -> Ints:
        """As `codes`, with -1 for None."""
        return np.array([-1 if code is None else code for code in self.codes(labels)], np.int64)

    def decode(self, codes: Ints) -> list[Label | None]:
        labels = [*self.labels, None]  # the code -1 means no prediction
        return [labels[code] for code in codes.tolist()]

    def code(self, label: Any) -> int | None:
        if label in self._by_spelling:
            return self._by_spelling[label]
        try:
            return self._by_key.get(class_key(label))
        except BadRow:
            return None

    def refusal(self, label: Any) -> Problem | None:
        """Why a label cannot be learnt, if it cannot."""
        try:
            key = class_key(label)
        except BadRow as error:
            return error.problem
        if key in self._by_key or not self.is_full:
            return None
        return Problem(
            "too_many_classes",
            None,
            f"the label {quoted(label)} would pass max_classes ({self.limit:,}); "
            "if it is a number to predict, set task to regression and start afresh",
        )

    def add(self, label: Label) -> int:
        """The code of a valid label, whatever the limit."""
        code = self._by_key.setdefault(class_key(label), len(self.labels))
        if code == len(self.labels):
            self.labels.append(label)
            self._by_spelling[label] = code
        return code


@lru_cache(maxsize=256)
def tag_of(label: Any) -> int:
    """A small number that few classes share. Unlike a code, it never changes."""
    try:
        return zlib.crc32(class_key(label).encode(errors="replace")) % 127
    except BadRow:
        return -1


def continuous_target(labels: list[Label]) -> Problem | None:
    """The problem with warm-up labels that are measurements or IDs, and not classes."""
    keys = set(map(class_key, set(labels)))
    numbers = finite(map(to_number, keys))
    fractions = (numbers % 1 != 0).sum()
    share = 0.3 if fractions > len(keys) / 2 else 0.85 if len(numbers) > len(keys) / 2 else 0.95
    if len(keys) < ENOUGH or len(keys) < min(share * len(labels), share * 1000):
        return None
    return Problem(
        "continuous_target",
        None,
        f"the label looks continuous, or like an ID ({len(keys)} different values in "
        f"{len(labels)} rows), and not like classes: choose another label or, if it is a number to "
        "predict, set task to regression",
    )
