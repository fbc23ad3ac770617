"""A region as plain data that can be applied to any row, and how one is fitted."""

from typing import NamedTuple

import numpy as np

from cmdrift.detectors.statistics.memory import Scored
from cmdrift.detectors.statistics.rates import likelihoods, prior, rise
from cmdrift.detectors.statistics.segments import (
    Segment,
    costs_of,
    covered,
    everywhere,
    gains_of,
    rows_in,
)
from cmdrift.numeric.arrays import Flags, Singles
from cmdrift.numeric.neighbors import Points
from cmdrift.numeric.ranks import knots_of
from cmdrift.region.boxes import cover
from cmdrift.region.cmdrdi import DiscrepancyDensity
from cmdrift.region.curved import ChangeScore

MOST_SEGMENTS = 4
TRAINING_ROWS = 1000  # of each concept, for a ChangeScore
SCORE_COST, BOX_PREFERENCE = 12.0, 1.25  # a ChangeScore is measured on the rows that it learnt
LITTLE_LEFT = 1.5  # times the boxes' gain, for a region of nothing but the errors
NOVEL_SHARE = 0.7
LEAST_MOVE, LEAST_RISE = 8.0, 15.0  # log odds


class RegionDefinition(NamedTuple):
    """A union of segments, of the features or of a score. Or else CM-DRDI's density."""

    segments: list[Segment]
    score: ChangeScore | None = None
    density: DiscrepancyDensity | None = None
    center: Singles | None = None  # what the density takes a missing value for

    def contains(self, columns: Singles) -> Flags:
        if self.density and self.center is not None:
            known = columns[: len(self.center)]
            return self.density.contains(np.where(np.isnan(known), self.center[:, None], known))
        return covered(self.score.scores(columns)[None] if self.score else columns, self.segments)


def _boxes(features: Singles, gains: Singles) -> tuple[list[Segment], float]:
    costs = costs_of(knots_of(features, 250))
    return cover(features, gains, costs, MOST_SEGMENTS)


def _failing_boxes(before: Scored, after: Scored) -> tuple[list[Segment], float]:
    """A box after the first must also be worse than it was, as some places are always hard."""
    boxes, gain = _boxes(after.features, after.gains())
    for box in boxes[1:]:
        old, new = (
            rows.take(rows_in(rows.features, box, 0, len(rows.labels))) for rows in (before, after)
        )
        usual = likelihoods(old.risks, old.is_error) + prior(new.risks)
        if rise(usual, likelihoods(new.risks, new.is_error)) < LEAST_RISE:
            boxes = [other for other in boxes if other is not box]
    return boxes, gain


def failing_region(before: Scored, after: Scored) -> RegionDefinition:
    """Where the reference errs more than it used to. Failing any better answer, everywhere.

    Boxes that also leave out the earlier rows are preferred, as they name what is new.
    """
    boxes, gain = _failing_boxes(before, after)
    both = before.take(slice(-TRAINING_ROWS, None)), after
    features, gains = np.hstack([r.features for r in both]), np.vstack([r.gains() for r in both])
    novel, novel_gain = _boxes(features, gains)
    return RegionDefinition(novel if novel_gain > NOVEL_SHARE * gain else boxes or [everywhere()])


def changed_region(
    before: Scored, after: Scored, score: ChangeScore | None = None, least: float = 0.0
) -> RegionDefinition:
    """Boxes, which rules state exactly, unless the score explains the errors clearly better."""
    boxes, box_gain = _failing_boxes(before, after)
    gains = after.gains()
    if not score and gains.clip(0).sum(axis=0).max() - SCORE_COST < LITTLE_LEFT * box_gain:
        return RegionDefinition(boxes)  # and no score need be fitted
    score = score or change_score(before, after)
    cuts, gain = cover(score.scores(after.features)[None], gains, np.ones(1), 1)
    if max(box_gain, gain - SCORE_COST) < least:
        return RegionDefinition([])
    if cuts and (not boxes or gain - SCORE_COST > BOX_PREFERENCE * box_gain):
        return RegionDefinition(cuts, score)
    return RegionDefinition(boxes)


def change_score(before: Scored, after: Scored) -> ChangeScore:
    latest = (rows.take(slice(-TRAINING_ROWS, None)) for rows in (before, after))
    old, new = (Points(rows.features, rows.labels.astype(np.int64)) for rows in latest)
    return ChangeScore.of(old, new)


def extended_region(before: Singles, after: Singles) -> RegionDefinition:
    """Where the later rows have clearly more than their share. It may be empty."""
    features = np.hstack([before, after])
    is_later = np.arange(features.shape[1]) >= before.shape[1]
    gains = gains_of(np.full(len(is_later), is_later.mean(), np.float32), is_later, 0)
    segments, gain = _boxes(features, gains)
    return RegionDefinition(segments if gain > LEAST_MOVE else [])
