"""`locate_drift`: the region in which two windows differ, outside any stream."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cmdrift.config.method import Config, Metric, Profile, RegionMethod, Solve
from cmdrift.detectors.statistics.memory import CLASS, Scored
from cmdrift.detectors.statistics.moves import has_moved
from cmdrift.detectors.statistics.segments import everywhere
from cmdrift.detectors.statistics.twins import relabelling
from cmdrift.numeric.arrays import Flags, Floats
from cmdrift.numeric.neighbors import as_columns, pooled, space_of
from cmdrift.numeric.ranks import knots_of
from cmdrift.numeric.scaling import scaling_of
from cmdrift.numeric.windows import checked_values, checked_windows
from cmdrift.region import Membership
from cmdrift.region.cmdrdi import discrepancy_density
from cmdrift.region.definition import change_score, changed_region, extended_region

OPTIMISM = 0.05  # how much more a model errs on new rows than on those that it learnt
LEAST_CHANGE = 10.0  # log odds


@dataclass(frozen=True)
class DriftRegion:
    """The part of the feature space in which two windows differ."""

    region: Membership
    origin: Floats

    def contains(self, X: ArrayLike) -> Flags:
        """Which rows of X lie inside."""
        if np.shape(X) == (0, len(self.origin)):
            return np.zeros(0, np.bool_)
        return self.region(as_columns(checked_values(X, "X", len(self.origin)) - self.origin))


def locate_drift(
    X_previous: ArrayLike,
    y_previous: ArrayLike,
    X_current: ArrayLike,
    y_current: ArrayLike,
    profile: Profile = "default",
    region: RegionMethod | None = None,
    solve: Solve | None = None,
    metric: Metric | None = None,
    seed: int = 0,
) -> DriftRegion:
    """Where the labels changed between two windows or, if only P(x) moved, where rows are new.

    `profile="paper"` runs CM-DRDI.

    >>> X = np.random.default_rng(0).random((1000, 2))
    >>> y = (X[:, 1] > 0.5) ^ ((X[:, 0] > 0.8) & (np.arange(1000) >= 500))
    >>> locate_drift(X[:500], y[:500], X[500:], y[500:]).contains([[0.9, 0.2], [0.4, 0.2]])
    array([ True, False])
    """
    config = Config.of(profile, region=region, solve=solve, metric=metric, seed=seed)
    previous, current, origin = checked_windows(X_previous, y_previous, X_current, y_current)
    scaling = scaling_of(pooled(previous, current))
    if config.region == "cmdrdi":
        weights = scaling.by_relevance() if config.scale else np.ones(len(origin))
        space = space_of(weights, config.metric)
        return DriftRegion(discrepancy_density(previous, current, space, config).contains, origin)
    before, after = Scored.of(previous, 0), Scored.of(current, len(previous.labels))
    score = change_score(before, after)
    for rows in (before, after):
        rows.columns[CLASS] = score.expected(rows.features)
    after.risks[:] = min(before.is_error.mean() + OPTIMISM, 0.9)
    changed = changed_region(before, after, score, LEAST_CHANGE)
    if has_moved(before.features, after.features, knots_of(previous.columns)):
        new = after.take(np.flatnonzero(changed.contains(after.features)))
        extended = extended_region(before.features, after.features)
        if (
            extended.segments
            and relabelling(before, new, everywhere(), scaling.relevance) < LEAST_CHANGE
        ):
            return DriftRegion(extended.contains, origin)
    return DriftRegion(changed.contains, origin)
