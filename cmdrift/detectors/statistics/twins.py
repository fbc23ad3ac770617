"""Whether labels changed, whatever P(x) did: new rows are matched with old rows just like them."""

import numpy as np

from cmdrift.detectors.statistics.memory import CLASS, FEATURES, Scored
from cmdrift.detectors.statistics.moves import differs
from cmdrift.detectors.statistics.rates import share_rise
from cmdrift.detectors.statistics.segments import Segment, covered
from cmdrift.numeric.arrays import Flags, Int32s, Ints, Singles, grown
from cmdrift.numeric.compiled import kernel
from cmdrift.numeric.neighbors import Points, Space, distances, nearest, search_among, space_of
from cmdrift.numeric.ranks import knots_of, ranked
from cmdrift.numeric.scaling import MOST_RELEVANT, scaling_of

TWINS = 6  # old rows for each new one
RIVALS = 4  # a twin must be nearer than all but this many of the other new rows
SAME_TIME = 30  # rows; new rows this close together may be alike for that reason alone
MOST_OLD, MOST_NEW, FEWEST = 1200, 200, 12
SAMPLED = 1500
FAR = 3.0  # the rank of a missing value, so that its twins are missing too
LEAST_WEIGHT = 0.15
RANGE_MARGIN, MANY_OUTSIDE = 0.1, 0.2
MANY_ALONE = 0.4  # of a segment's rows, beyond its old range while the others stay in theirs
TRUSTED_ERRORS = 5.0
SMALL, CROWDED = 0.12, 0.25  # a segment's share of all rows, and of its own that come in a row
SHARED_ERRORS = 0.1  # of the rise in a segment, among the other rows


@kernel
def _nearest_old(old: Singles, new: Singles, positions: Ints, space: Space, rivals: int) -> Ints:
    """For each new row, its nearest old rows, or -1 where new rows of other times are nearer.

    With no `rivals`, the nearest old rows will do however far they are.
    """
    twins, found = np.full((len(positions), TWINS), -1), np.empty(rivals, np.int64)
    old_gaps, new_gaps = np.empty(old.shape[1], np.float32), np.empty(len(positions), np.float32)
    search = search_among(max(len(old_gaps), len(new_gaps)))
    for row in range(len(positions)):
        distances(new, 0, new[:, row], space, new_gaps)
        others = len(positions)
        for other in range(len(positions)):
            if abs(positions[other] - positions[row]) < SAME_TIME:
                new_gaps[other], others = np.inf, others - 1
        if rivals and others < FEWEST:
            continue
        reach = 0.0 if rivals else np.inf
        for rival in found[: nearest(new_gaps, found, search) if rivals else 0]:
            reach = max(reach, new_gaps[rival] + 1e-20)
        distances(old, 0, new[:, row], space, old_gaps)
        # Identical rows take turns, so that discrete features still give many different twins.
        for other in range(int(row / len(positions) * len(old_gaps))):
            old_gaps[other] += np.float32(1e-30)
        count = nearest(old_gaps, twins[row], search)
        for at in range(TWINS):
            if at >= count or old_gaps[twins[row, at]] > reach:
                twins[row, at] = -1
    return twins


def _bearing(features: Singles, labels: Int32s) -> tuple[Singles, Flags]:
    """How much each feature bears on the label, from 0 to 1, and whether beyond chance."""
    ranks = ranked(features, knots_of(features, 250), 0.5)
    blank = grown(ranks, len(ranks) + 1)  # the last feature shows the relevance of nothing
    power = scaling_of(Points(blank, labels.astype(np.int64))).relevance ** 2
    return np.sqrt(power[:-1] - power[-1]), power[:-1] > 1.5 * power[-1]


def _is_beyond(old: Singles, new: Singles) -> Flags:
    """For each feature of each new row, whether it is outside the old rows' range."""
    knots = knots_of(old, 250)
    low, high = knots[:, 1:2], knots[:, -2:-1]
    margin = RANGE_MARGIN * (high - low)
    return np.asarray((new < low - margin) | (new > high + margin))


def _has_left_range(before: Scored, used: Ints, new: Singles) -> Flags:
    """The new rows that are beyond the old ones, in a feature that tells and in which many are."""
    old = before.features[used]
    is_outside = _is_beyond(old, new)
    left = np.flatnonzero(is_outside.mean(axis=1) > MANY_OUTSIDE)
    if len(left):
        left = left[_bearing(old[left], before.labels)[1]]
    return np.asarray(is_outside[left].any(axis=0))


def _has_controls(before: Scored, after: Scored, segment: Segment) -> bool:
    """Whether a segment's rows lie singly among others, which moved as they did and don't err.

    Then the move does not explain the errors, even if it is into new territory, such as a first
    weekend.
    """
    is_inside = [covered(rows.columns, [segment]) for rows in (before, after)]
    excess, inside = after.is_error - after.risks, is_inside[1]
    is_crowded = (inside[1:] & inside[:-1]).sum() > CROWDED * inside.sum()
    if segment.columns.max() < FEATURES or is_crowded or inside.mean() > SMALL:
        return False
    if excess[~inside].mean() > SHARED_ERRORS * excess[inside].mean():
        return False
    own, others = (
        _is_beyond(before.features[:, old], after.features[:, new]).mean(axis=1)
        for old, new in ((is_inside[0], inside), (~is_inside[0], ~inside))
    )
    if ((own > MANY_ALONE) & (others < own / 4)).any():
        return False
    # Each row is held against the one before it, which cancels all that follows the time.
    knots, steps = knots_of(np.hstack([before.features[:, -SAMPLED:], after.features]), 250), []
    for rows, flags in zip((before, after), is_inside, strict=True):
        is_control = flags[1:] & ~flags[:-1] & (np.diff(rows.positions) == 1)
        places = np.flatnonzero(is_control)[-MOST_NEW:]
        theirs, ours = (ranked(rows.take(places + at).features, knots, FAR) for at in (0, 1))
        steps.append(ours - theirs)
    return not differs(*steps)


def _twins(
    before: Scored,
    old: Scored,
    new: Scored,
    segment: Segment,
    relevance: Singles,
    has_controls: bool,
) -> Ints:
    """Distance weighs the features by their bearing on the label; the segment's count in full."""
    is_named = np.zeros(len(relevance), np.bool_)
    is_named[segment.columns[segment.columns >= FEATURES] - FEATURES] = True
    used = np.argsort(-relevance - is_named, kind="stable")[:MOST_RELEVANT]
    sample = slice(None, None, len(before.labels) // SAMPLED + 1)
    usual, olds, news = before.features[used, sample], old.features[used], new.features[used]
    weights = _bearing(usual, before.labels[sample])[0]
    weights = np.maximum(weights, _bearing(news, new.labels)[0])
    space = space_of(np.maximum(weights + LEAST_WEIGHT, is_named[used]), "euclidean")
    ratio = len(old.labels) / len(new.labels)
    knots = knots_of(np.hstack([olds[:, :: max(int(ratio), 1)], news]))
    ranks = ranked(olds, knots, FAR), ranked(news, knots, FAR)
    if has_controls:
        return _nearest_old(*ranks, new.positions, space, 0)
    rivals = min(RIVALS * max(round(2 / ratio), 1), FEWEST)
    twins = _nearest_old(*ranks, new.positions, space, rivals)
    twins[_has_left_range(before, used, news)] = -1
    return twins


def relabelling(
    before: Scored, after: Scored, segment: Segment, relevance: Singles, since: int = 0
) -> float:
    """The log odds that a segment's rows from `since` on contradict the reference more often than
    their old twins do. Rows in new territory have no twins, and say nothing.
    """
    old, new = before.within(segment, MOST_OLD), after.within(segment, MOST_NEW)
    if min(len(old.labels), len(new.labels) * (1 if since else 2)) < FEWEST:
        return 0.0
    twins = _twins(before, old, new, segment, relevance, _has_controls(before, after, segment))
    is_counted = new.positions >= since
    is_pair = (twins >= 0) & is_counted[:, None]
    if not is_pair.any():
        return 0.0
    news, counts = np.nonzero(is_pair)[0], []
    for rows, labels in ((twins[is_pair], old.labels), (news, new.labels)):
        worth = len(rows) ** 2 / (np.bincount(rows) ** 2).sum()  # as some are in many pairs
        counts += [worth * np.mean(labels[rows] != new.columns[CLASS, news]), worth]
    # Where nearly every row has a twin, the territory is old, and the rows' risks count as well.
    # Not so if they all share one or two, as in a burst of empty rows.
    trusted = TRUSTED_ERRORS * (is_pair[is_counted, 0].mean() * min(counts[1] / FEWEST, 1)) ** 4
    risk = max(float(new.risks.mean()), counts[0] / counts[1])
    return share_rise(counts[0] + trusted, counts[1] + trusted / risk, *counts[2:])
