"""Tells a new release of the user's model from a change of concept. Both move its errors."""

from typing import Literal

import numpy as np

from cmdrift.numeric.arrays import Floats
from cmdrift.regression.regressor import fence_of
from cmdrift.regression.targets import Targets

DECISIVE = 3.0  # log odds
FEWEST, ENOUGH = 5, 200  # rows; with enough, the likelier cause is taken however slight its lead


def what_moved(before: Targets, after: Targets) -> Literal["target", "prediction", "unknown"]:
    """Each is held against our own baseline, which knows only the features."""
    old, new = (rows.take(~np.isnan(rows.guided + rows.expected)) for rows in (before, after))
    if len(old.values) < FEWEST or 2 * len(new.values) < len(after.values):
        return "target"  # the user's predictions had little part in the alarm
    if len(new.values) < FEWEST:
        return "unknown"
    target, noise = _move(old.values - old.expected, new.values - new.expected)
    prediction, _ = _move(old.theirs - old.expected, new.theirs - new.expected)
    rows = 1 / (1 / len(old.values) + 1 / len(new.values))
    if rows * abs(target - prediction) < 2 * DECISIVE * noise and len(new.values) < ENOUGH:
        return "unknown"
    return "target" if target >= prediction else "prediction"


def _move(old: Floats, new: Floats) -> tuple[float, float]:
    """The squared distance between two samples, by mean and spread, and the first's variance."""
    fence = fence_of(np.concatenate([old, new]))
    old, new = old.clip(*fence), new.clip(*fence)
    return float((new.mean() - old.mean()) ** 2 + (new.std() - old.std()) ** 2), float(old.var())
