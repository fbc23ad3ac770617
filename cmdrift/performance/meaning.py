"""Which class each number of a score is the probability of. Where that is in doubt, it asks."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cmdrift.features.infer import listed
from cmdrift.features.values import BadRow, class_key, quoted, to_number
from cmdrift.numeric.arrays import Flags, Floats
from cmdrift.performance.metrics import Tally
from cmdrift.performance.rows import OTHER, ScoredRows
from cmdrift.results import Label, UserScore

Entry = tuple[int, Any, Any, Any, float]
"""A row as it came: its position, score, label, the user's prediction, and its weight."""

CERTAIN = 4.0  # standard errors
_POSITIVE = {"0": "1", "-1": "1", "no": "yes", "n": "y", "f": "t", "negative": "positive"}
_STRAY = 0.05  # of the second class's rows; so few of other labels are taken for mistakes
_RARE, _SLACK = 0.35, 0.2  # shares of the rows
_NAME_IT = "Name the class with --score-classes."


class Unclear(Exception):
    """Its text says what the user must tell us."""


class Meaning(NamedTuple):
    """Classes go by their `class_key`."""

    columns: list[str]  # those that are measured: the positive one of two, or else all
    labels: list[Label]  # the same, as the user spells them
    order: list[str]  # of the probabilities in a list
    known: list[str]  # a prediction that is none of these is no label

    def read(self, entries: Sequence[Entry]) -> ScoredRows:
        """Without the rows whose score has another shape."""
        positions, scores, labels, predictions, weights = (
            list(zip(*entries, strict=True)) or [()] * 5
        )
        if len(self.columns) == 1 and {float}.issuperset(map(type, scores)):
            values = np.array(scores, np.float64)[:, None]
        else:
            values = np.array([*map(self._columns_of, scores)]).reshape(-1, len(self.columns))
        likeliest = values.argmax(axis=1) if values.shape[1] > 1 else (values[:, 0] >= 0.5) - 1
        theirs, is_given = self._coded(predictions)
        rows = ScoredRows(
            np.array(positions, np.int64),
            values,
            self._coded(labels)[0],
            np.where(is_given, theirs, likeliest).astype(np.int16),
            np.array(weights, np.float32),
        )
        return rows.take(~np.isnan(values[:, 0]))

    def _columns_of(self, score: UserScore) -> list[float]:
        if isinstance(score, list) and len(score) == len(self.order):
            score = dict(zip(self.order, score, strict=True))
        if isinstance(score, dict) and not score.keys().isdisjoint(self.known):
            absent = max(1 - math.fsum(score.values()), 0.0) if len(self.columns) == 1 else 0.0
            return [score.get(key, absent) for key in self.columns]
        if isinstance(score, float) and len(self.columns) == 1:
            return [score]
        return [math.nan] * len(self.columns)

    def _coded(self, labels: Sequence[Any]) -> tuple[Any, Flags]:
        """Each one's column, and whether it is a known class."""
        codes = dict.fromkeys(self.known, OTHER) | {key: at for at, key in enumerate(self.columns)}
        spelt = {label: codes.get(_key(label), OTHER - 1) for label in set(labels)}
        found = np.fromiter(map(spelt.__getitem__, labels), np.int16, len(labels))
        return np.maximum(found, OTHER), found >= OTHER


def find_meaning(entries: Sequence[Entry], named: Sequence[str]) -> Meaning:
    """From labelled rows, and the setting `score_classes`. Raises Unclear."""
    [(shape, _)] = Counter(_shape(entry[1]) for entry in entries).most_common(1)
    _, scores, labels, predictions, _ = zip(
        *(entry for entry in entries if _shape(entry[1]) == shape), strict=True
    )
    spellings = {_key(label): label for label in reversed(labels)}
    keys, named = np.array(list(map(_key, labels)), object), list(map(_key, named))
    seen = Counter(keys.tolist())
    if shape == 1:
        if min(scores) >= 0.5 and len(set(map(_key, set(predictions))) & seen.keys()) > 1:
            raise Unclear(
                "It is never below 0.5, so it looks like the confidence in each prediction. Send "
                "the probability of one class, or one for each."
            )
        order = [named[-1] if named else _class_of(np.array(scores), keys, seen)]
    elif shape:
        order = named if len(named) == shape else _order_of(np.array(scores), keys, seen)
    else:
        order = sorted(set().union(*scores))
    if seen.keys().isdisjoint(order):
        raise Unclear(f"It is of {listed(order)}, but the labels are {listed(sorted(seen))}.")
    columns = order
    if len(named) == 1 or (len(named) == 2 == len(order)):
        columns = named[-1:]
    elif len(order) == 2:
        rarer = min(order, key=seen.__getitem__)
        last = rarer if seen[rarer] < _RARE * len(keys) else _sorted(order)[-1]
        columns = [_positive(order) or last]
    if not set(columns) <= set(order):
        raise Unclear(f"It is of {listed(order)}, but --score-classes names {listed(columns)}.")
    shown = [spellings.get(key, key) for key in columns]
    return Meaning(columns, shown, order if shape > 1 else [], sorted({*order, *seen}))


def separation(scores: Floats, is_class: Flags) -> float:
    """By how many standard errors a class's rows score higher than the others (Mann-Whitney)."""
    ours, others = int(is_class.sum()), int((~is_class).sum())
    if not (ours and others):
        return 0.0
    excess = float(Tally.of(scores, is_class, is_class, np.ones(len(scores))).roc_auc()) - 0.5
    return excess * math.sqrt(12 * ours * others / (ours + others + 1))


def _class_of(scores: Floats, keys: Any, seen: Counter[str]) -> str:
    """Of a single probability: the positive class by custom, or else the one that it rises with."""
    counts = seen.most_common()
    if len(counts) < 2:
        raise Unclear(f"Every label so far is {quoted(counts[0][0])}. {_NAME_IT}")
    if sum(count for _, count in counts[2:]) > _STRAY * counts[1][1]:
        raise Unclear(f"It is one probability, and there are {len(seen):,} classes. {_NAME_IT}")
    pair = [key for key, _ in counts[:2]]
    if positive := _positive(pair):
        return positive
    for key in pair:
        mean, share = scores.mean(), seen[key] / len(keys)
        is_plausible = abs(mean - share) < abs(mean - (1 - share)) + _SLACK
        if is_plausible and separation(scores, keys == key) >= CERTAIN:
            return key
    raise Unclear(f"The rows don't tell which of {listed(pair)} it is of. {_NAME_IT}")


def _order_of(scores: Floats, keys: Any, seen: Counter[str]) -> list[str]:
    """Of a list: class numbers from 0, or else an order that the rows bear out."""
    numbered = list(map(str, range(scores.shape[1])))
    if "0" in seen and len(seen) > 1 and seen.keys() <= set(numbered):
        return numbered
    order = _sorted([key for key, _ in seen.most_common(len(numbered))])
    if len(order) == len(numbered):
        found = np.array([separation(scores[:, at], keys == key) for at, key in enumerate(order)])
        if found.min() > 0 and found.sum() >= CERTAIN * math.sqrt(2 * len(order)):
            return order
        if len(order) == 2 and found.max() <= -CERTAIN:
            return order[::-1]
    raise Unclear(
        f"The rows don't tell which class each of its {len(numbered):,} probabilities is of. "
        "List the classes in their order with --score-classes."
    )


def _positive(pair: list[str]) -> str | None:
    for one, other in (pair, pair[::-1]):
        if _POSITIVE.get(other.lower()) == one.lower():
            return one
    return None


def _sorted(keys: list[str]) -> list[str]:
    """As scikit-learn orders classes."""
    numbers = {key: number for key in keys if (number := to_number(key)) is not None}
    return sorted(keys, key=numbers.__getitem__) if len(numbers) == len(keys) else sorted(keys)


def _shape(score: UserScore) -> int:
    """1 for a number, a list's length, and 0 for probabilities by name."""
    return len(score) if isinstance(score, list) else int(isinstance(score, float))


def _key(label: Any) -> str:
    try:
        return class_key(label)
    except BadRow:
        return ""
