"""How far off predictions of a number are, and what happened to it inside a region."""

import math
import sys
from typing import NamedTuple, Self

import numpy as np

from cmdrift.numeric.arrays import Floats
from cmdrift.numeric.compiled import kernel
from cmdrift.regression.targets import Targets


class Errors(NamedTuple):
    """Of our model and of the user's own, in the target's units."""

    rmse: float | None = None
    mae: float | None = None
    user_rmse: float | None = None
    user_mae: float | None = None

    @classmethod
    def of(cls, targets: Floats, ours: Floats, theirs: Floats) -> Self:
        """
        >>> Errors.of(np.array([0.0, 0.0]), np.array([1.0, -7.0]), np.full(2, np.nan))
        Errors(rmse=5.0, mae=4.0, user_rmse=None, user_mae=None)
        """
        return cls.of_totals(error_terms(targets, ours, theirs).sum(axis=0))

    @classmethod
    def of_totals(cls, totals: Floats) -> Self:
        """From sums of `error_terms`."""
        figures: list[float | None] = []
        for rows, squares, distances in totals.reshape(2, 3).tolist():
            figures += (math.sqrt(squares / rows), distances / rows) if rows else (None, None)
        return cls(*figures)


TERMS, LARGEST_TERM = 6, sys.float_info.max


@kernel
def error_terms(targets: Floats, ours: Floats, theirs: Floats) -> Floats:
    """As (rows, TERMS): 1, the error's square and its size; ours, then the user's. Or else 0."""
    terms = np.zeros((len(targets), TERMS))
    for i, target in enumerate(targets):
        for at, error in ((0, abs(ours[i] - target)), (TERMS // 2, abs(theirs[i] - target))):
            if not np.isnan(error):
                terms[i, at], terms[i, at + 1] = 1, min(error * error, LARGEST_TERM)
                terms[i, at + 2] = min(error, LARGEST_TERM)
    return terms


def terms_of(data: bytes) -> Floats:
    return np.frombuffer(data, np.float64).reshape(-1, TERMS)


class Level(NamedTuple):
    """Some rows' targets, beside a model that has stopped learning."""

    mean: float | None
    expected: float | None
    errors: Errors

    @classmethod
    def of(cls, rows: Targets) -> Self:
        known = rows.expected[~np.isnan(rows.expected)]
        mean, expected = (float(n.mean()) if len(n) else None for n in (rows.values, known))
        return cls(mean, expected, Errors.of(rows.values, rows.expected, rows.theirs))


class Shift(NamedTuple):
    before: Level  # the onset
    after: Level
