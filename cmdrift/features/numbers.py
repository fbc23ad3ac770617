"""Labels that are a number to predict, and how they are told from numbered classes."""

import math
from typing import Any

import numpy as np

from cmdrift.features.classes import Classes
from cmdrift.features.infer import ENOUGH
from cmdrift.features.values import Problem, is_boolean, quoted, to_number
from cmdrift.numeric.arrays import Floats, Ints

NO_CLASSES = "the target is a number, so there are no classes: call `predict`"
LARGEST = 2.0**63
FEWEST_VALUES = 12  # different whole numbers; fewer are classes, however they lie
LEAST_NUMERIC = 0.9  # of the labels
MOST_CODES = 256
WIDEST_GAP = 3  # steps between neighbouring values, in the median
TELLING = 10.0  # the χ² of a rank correlation, before the cost of choosing its column


def target_of(label: Any) -> float:
    """NaN for anything but a finite number. Text with a leading zero is a code.

    >>> target_of("31"), target_of(0.5), target_of("007"), target_of(True)
    (31.0, 0.5, nan, nan)
    """
    if label is None or type(label) is float:
        return label if label is not None and abs(label) < LARGEST else math.nan
    number = None if is_boolean(label) else to_number(label)
    is_code = isinstance(label, str) and label[:1] == "0" and label[1:2].isdigit()
    return math.nan if is_code or number is None or not abs(number) < LARGEST else number


def targets_of(labels: list[Any]) -> Floats:
    return np.fromiter(map(target_of, labels), np.float64, len(labels))


class Numbers(Classes):
    """Takes the classes' place for a numeric target. Every number has the code 0."""

    def __init__(self) -> None:
        super().__init__([], 1)

    def codes(self, labels: list[Any]) -> list[int | None]:
        return list(map(self.code, labels))

    def code(self, label: Any) -> int | None:
        return None if math.isnan(target_of(label)) else 0

    def refusal(self, label: Any) -> Problem | None:
        detail = f"the label {quoted(label)} is not a number, as this stream's target is"
        return Problem("bad_label", None, detail) if self.code(label) is None else None

    def decode(self, codes: Any) -> list[Any]:
        """Predictions are already numbers, and NaN where there is none."""
        return [None if math.isnan(number) else number for number in codes.tolist()]


def is_quantity(labels: list[Any], features: Floats | None = None) -> bool:
    """Whether a stream's first labels measure something. `features` is (rows, columns).

    >>> is_quantity([0.3 * n for n in range(100)]), is_quantity([n * 7 % 40 for n in range(100)])
    (True, False)
    """
    numbers = targets_of(labels)
    is_number = ~np.isnan(numbers)
    if not labels or is_number.mean() < LEAST_NUMERIC:
        return False
    numbers = numbers[is_number]
    values, counts = np.unique(numbers, return_counts=True)
    others = len(numbers) - counts.max()  # than the commonest value, which may be a mass of zeros
    runs = 1 + np.count_nonzero(np.diff(numbers))
    has_runs = 2 * runs < len(numbers)
    is_diverse = len(values) > min(0.85 * others, 0.85 * (others if has_runs else runs), MOST_CODES)
    if 2 * np.count_nonzero(values % 1) > len(values):
        return bool(len(values) >= ENOUGH or (is_diverse and len(values) > FEWEST_VALUES / 2))
    if len(values) < FEWEST_VALUES or len(set(np.diff(numbers))) == 1:  # or a counter
        return False
    are_codes = -1 <= values[0] <= 1 + 3 * np.diff(values).mean() and values[-1] < MOST_CODES
    is_flat = np.histogram(numbers, 4)[0].min() > 0.11 * len(numbers)
    if are_codes and is_flat:
        return False
    if is_diverse:
        return True
    columns = np.empty((len(numbers), 0)) if features is None else features[is_number]
    columns = _ranks(np.nan_to_num(columns))
    if _is_ordered(numbers, columns):
        return True
    gaps = np.diff(values).round().astype(np.int64)
    is_sparse = np.median(gaps) > WIDEST_GAP * np.gcd.reduce(gaps)
    # Codes that are not evenly spread have a few common ones, often the first.
    are_codes &= len(values) < 25 or counts.max() > 0.15 * len(numbers) or _is_top_heavy(counts)
    return not (are_codes or is_sparse or has_runs or _are_clusters(numbers, columns))


def _is_top_heavy(counts: Ints) -> bool:
    """As classes are that are numbered by their frequency."""
    return bool(counts[:2].sum() >= 0.1 * counts.sum())


def _ranks(columns: Floats) -> Floats:
    """Of each column, with ties at their mean, scaled to a mean of 0 and a variance of 1 or 0."""
    ranks = np.empty(columns.shape)
    for at, (own, ordered) in enumerate(zip(columns.T, np.sort(columns.T), strict=True)):
        ranks[:, at] = ordered.searchsorted(own) + ordered.searchsorted(own, "right")
    ranks -= ranks.mean(axis=0)
    return np.asarray(ranks / np.maximum(ranks.std(axis=0), 1e-9))


def _is_ordered(numbers: Floats, columns: Floats) -> bool:
    """Whether a feature follows the values, or the middle ones are commonest. Codes do neither."""
    values, groups, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    means = np.zeros((len(values), columns.shape[1]))
    np.add.at(means, groups, columns / counts[groups, None])
    pairs = [(values, column) for column in means.T]
    if not _is_top_heavy(counts):
        pairs.append((np.abs(values - np.median(numbers)), counts.astype(np.float64)))
    squares = (_ranks(np.column_stack(pair)).prod(axis=1).mean() ** 2 for pair in pairs)
    best = -(len(values) - 2) * math.log(max(1 - max(squares, default=0), 1e-9))
    return best > TELLING + 2 * math.log(1 + len(pairs))


def _are_clusters(numbers: Floats, columns: Floats) -> bool:
    """Whether rows of one value are alike, and those of the next are no more so than any."""
    order = np.argsort(numbers, kind="stable")
    gaps, is_same = np.diff(columns[order], axis=0) ** 2 / 2, np.diff(numbers[order]) == 0
    is_telling = columns.any(axis=0) & (gaps.mean(axis=0) < 0.65)
    if not (is_telling.any() and is_same.any()):
        return False
    return bool(2 * gaps[~is_same][:, is_telling].mean() > 1 + gaps[is_same][:, is_telling].mean())
