"""An episode's region, the rows in it, and how much the model is hurt there."""

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.memory import Scored
from cmdrift.detectors.statistics.paper.cells import opinions
from cmdrift.detectors.statistics.rates import share_rise
from cmdrift.detectors.statistics.scan import SegmentScan, recent_rows
from cmdrift.detectors.statistics.segments import everywhere
from cmdrift.engine.episodes import OpenEpisode
from cmdrift.engine.escapes import escaped_segment
from cmdrift.engine.output import Harm, LocatedRegion
from cmdrift.learners.predictor import Predictor
from cmdrift.numeric.arrays import Flags, Rows
from cmdrift.numeric.neighbors import Points
from cmdrift.region.cmdrdi import discrepancy_density
from cmdrift.region.definition import (
    RegionDefinition,
    changed_region,
    extended_region,
    failing_region,
)
from cmdrift.region.rules import rules_of
from cmdrift.results import Status

FEWEST_ROWS = 10
HARMFUL, VISIBLE = 15.0, 3.0  # log odds of more errors


def locate(
    episode: OpenEpisode,
    status: Status,
    end: int,
    config: Config,
    scan: SegmentScan,
    predictor: Predictor,
) -> LocatedRegion:
    """The region is fitted to all rows from the onset up to `end`. w_c is their last window."""
    before, after = episode.compared(scan, end)
    previous = episode.reference.scored(episode.previous)
    region = _fitted(episode, before, after, config, predictor)
    inside = region.contains(before.features), region.contains(after.features)
    is_harmful = _is_harmful(
        episode, status, *(rows.is_error for rows in _hurt(before, after, inside))
    )
    weights = predictor.class_weights
    if (weights != 1).any():  # report the errors that a model of the unsampled stream makes
        before, after = map(episode.reference.weighted(weights).scored, (before, after))
    rates = (
        np.average(rows.is_error, weights=weights[rows.labels])
        for rows in _hurt(before, after, inside)
    )
    # A rare segment has few rows in a window, so w_c then reaches further back.
    start = min([len(inside[1]) - config.window, *np.flatnonzero(inside[1])[-FEWEST_ROWS:][:1]])
    start = len(inside[1]) - config.window if config.is_paper else start
    start = max(start, after.positions.searchsorted(scan.end - recent_rows(config)))
    current, in_current = after.take(slice(start, None)), inside[1][start:]
    origin = predictor.origin
    columns, boxes = rules_of(region, (before, after), inside, predictor.scaling, origin, weights)
    is_error = current.is_error
    if test := episode.alarm.test:
        is_error = opinions(test.reference, current.features)[0] != current.labels
    is_conflict = in_current & is_error & episode.is_change
    return LocatedRegion(
        episode.number,
        episode.alarm.kind,
        scan.end - 1,
        status,
        _rows(previous, predictor),
        _rows(current, predictor),
        region.contains(previous.features),
        in_current,
        current.positions[is_conflict],
        columns,
        boxes,
        region,
        origin.copy(),
        Harm(is_harmful, float(next(rates)), float(next(rates))),
        weights,
        np.append(before.positions[inside[0]], after.positions[inside[1]]),
        float(np.average(inside[1], weights=weights[after.labels])),
    )


def _fitted(
    episode: OpenEpisode, before: Scored, after: Scored, config: Config, predictor: Predictor
) -> RegionDefinition:
    current = after.take(slice(-config.window, None))
    if config.region == "cmdrdi":
        windows = (_filled(rows, predictor) for rows in (episode.previous, current))
        density = discrepancy_density(next(windows), next(windows), predictor.space, config)
        return RegionDefinition([], None, density, predictor.scaling.center.copy())
    if not episode.is_change and (
        box := escaped_segment(episode.previous.features, after.features)
    ):
        return RegionDefinition([box])
    if not episode.alarm.severity:
        return extended_region(episode.previous.features, current.features)
    if not episode.is_change:
        return failing_region(before, after)
    region = changed_region(before, after)
    return region if region.segments else RegionDefinition([everywhere()])


def _filled(rows: Scored, predictor: Predictor) -> Points:
    known = np.where(np.isnan(rows.features), predictor.scaling.center[:, None], rows.features)
    return Points(known, rows.labels.astype(np.int64))


def _rows(rows: Scored, predictor: Predictor) -> Rows:
    return predictor.rows_of(Points(rows.features, rows.labels.astype(np.int64)), rows.positions)


def _hurt(before: Scored, after: Scored, inside: tuple[Flags, Flags]) -> tuple[Scored, Scored]:
    """New territory has no errors of its own before, so there those of all rows stand in."""
    old, new = map(np.flatnonzero, inside)
    return before.take(old) if len(old) >= FEWEST_ROWS else before, after.take(new) if len(
        new
    ) else after


def _is_harmful(episode: OpenEpisode, status: Status, was: Flags, now: Flags) -> bool:
    odds = share_rise(was.sum(), len(was), now.sum(), len(now))
    # The errors behind an alarm may be those of an earlier reference, and gone with it.
    is_alarming = status == "opened" and (episode.is_change or odds >= VISIBLE)
    return bool(odds >= HARMFUL or (episode.alarm.severity and (episode.confirmed or is_alarming)))
