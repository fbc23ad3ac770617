"""An episode's region, the rows in it, and how much the model is hurt there."""

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.memory import Scored
from cmdrift.detectors.statistics.rates import share_rise
from cmdrift.detectors.statistics.scan import SegmentScan, recent_rows
from cmdrift.detectors.statistics.segments import everywhere
from cmdrift.engine.episodes import OpenEpisode
from cmdrift.engine.output import Harm, LocatedRegion
from cmdrift.learners.predictor import Predictor
from cmdrift.numeric.arrays import Flags, Rows
from cmdrift.numeric.neighbors import Points
from cmdrift.region.cmdrdi import discrepancy_density
from cmdrift.region.definition import (
    RegionDefinition,
    change_score,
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
    # A rare segment has few rows in a window, so w_c then reaches further back.
    start = min([len(inside[1]) - config.window, *np.flatnonzero(inside[1])[-FEWEST_ROWS:][:1]])
    start = max(start, after.positions.searchsorted(scan.end - recent_rows(config)))
    current, in_current = after.take(slice(start, None)), inside[1][start:]
    origin = predictor.origin
    columns, boxes = rules_of(region, before, after, inside, predictor.scaling, origin)
    is_conflict = in_current & current.is_error & episode.is_change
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
        _harm(episode, status, before, after, inside),
    )


def _fitted(
    episode: OpenEpisode, before: Scored, after: Scored, config: Config, predictor: Predictor
) -> RegionDefinition:
    current = after.take(slice(-config.window, None))
    if config.region == "cmdrdi":
        windows = (_filled(rows, predictor) for rows in (episode.previous, current))
        density = discrepancy_density(next(windows), next(windows), predictor.space, config)
        return RegionDefinition([], None, density, predictor.scaling.center.copy())
    if episode.alarm.trial is None:
        return extended_region(episode.previous.features, current.features)
    if not episode.is_change:
        return failing_region(before, after)
    region = changed_region(before, after, change_score(before, after))
    return region if region.segments else RegionDefinition([everywhere()])


def _filled(rows: Scored, predictor: Predictor) -> Points:
    known = np.where(np.isnan(rows.features), predictor.scaling.center[:, None], rows.features)
    return Points(known, rows.labels.astype(np.int64))


def _rows(rows: Scored, predictor: Predictor) -> Rows:
    return predictor.rows_of(Points(rows.features, rows.labels.astype(np.int64)), rows.positions)


def _harm(
    episode: OpenEpisode, status: Status, before: Scored, after: Scored, inside: tuple[Flags, Flags]
) -> Harm:
    """New territory has no errors of its own before, so there those of all rows stand in."""
    was = before.is_error[inside[0]] if inside[0].sum() >= FEWEST_ROWS else before.is_error
    now = after.is_error[inside[1]] if inside[1].any() else after.is_error
    odds = share_rise(was.sum(), len(was), now.sum(), len(now))
    # The errors behind an alarm may be those of an earlier reference, and gone with it.
    is_alarming = status == "opened" and (episode.is_change or odds >= VISIBLE)
    is_harmful = odds >= HARMFUL or (episode.alarm.trial and (episode.confirmed or is_alarming))
    return Harm(bool(is_harmful), float(was.mean()), float(now.mean()))
