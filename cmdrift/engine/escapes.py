"""A steady feature that leaves its range, as at a change of units, amid features that always move.

Beside an hour or a weekday any two windows differ, so CM-DD hardly alarms, and the clock tells them
apart better than the feature at fault does. This is AADD's extension test for one feature alone.
"""

import math
from typing import NamedTuple

import numpy as np

from cmdrift.detectors.statistics.moves import best_split, has_moved, was_seen
from cmdrift.detectors.statistics.rates import share_rise
from cmdrift.detectors.statistics.scan import SegmentScan
from cmdrift.detectors.statistics.segments import ABOVE, AT_MOST, Segment, covered, everywhere
from cmdrift.numeric.arrays import Flags, Singles
from cmdrift.numeric.ranks import knots_of

OUTSIDE = 0.6  # of the later rows, beyond all but 2% of the earlier ones
LATEST, SEARCHED, EARLIER = 100, 500, 1000  # rows
FEWEST_EARLIER = 300


class Escape(NamedTuple):
    onset: int
    evidence: float  # log10 of the odds


def escaped_segment(before: Singles, after: Singles) -> Segment | None:
    """Where such a feature has gone, going by the first of the later rows."""
    if before.shape[1] < FEWEST_EARLIER or not after.shape[1]:
        return None
    knots, (early, late) = knots_of(before), np.array_split(before, 2, axis=1)
    for column, is_above in np.argwhere(_has_left(after[:, :LATEST], knots)).tolist():
        own = slice(column, column + 1)
        if not has_moved(early[own], late[own], knots[own]) and has_moved(early, late, knots):
            segment, edge = everywhere(), knots[column, -2 if is_above else 1]
            segment.columns[0], segment.sides[0] = column, ABOVE if is_above else AT_MOST
            segment.edges[0] = edge if is_above else np.nextafter(edge, -np.inf, dtype=np.float32)
            return segment
    return None


def escapes_at(onset: int, scan: SegmentScan) -> bool:
    before = scan.memory.between(onset - SEARCHED, onset)
    after = scan.memory.between(onset, onset + LATEST)
    return escaped_segment(before.features, after.features) is not None


def latest_escape(scan: SegmentScan) -> Escape | None:
    """Not if the memory has such rows from earlier times."""
    memory, start = scan.memory, scan.end - SEARCHED
    latest = memory.rows.features[:, max(memory.count - LATEST, 0) : memory.count]
    if start < FEWEST_EARLIER or not _has_left(latest, scan.reference.knots).any():
        return None
    before = memory.between(start - EARLIER, start).features
    if not (segment := escaped_segment(before, latest)):
        return None
    older, searched = memory.between(0, start), memory.between(start, scan.end)
    was, now = (covered(rows.features, [segment]) for rows in (older, searched))
    if was_seen(was, float(was.mean()), OUTSIDE):
        return None
    first = best_split(now[None].astype(np.float32), 0.001)
    odds = share_rise(was.sum(), len(was), now[first:].sum(), len(now) - first)
    return Escape(int(searched.positions[first]), odds / math.log(10))


def _has_left(rows: Singles, knots: Singles) -> Flags:
    """(features, 2): whether most rows lie below the usual range, and above it."""
    sides = rows < knots[:, 1, None], rows > knots[:, -2, None]
    return np.column_stack([side.sum(axis=1) > OUTSIDE * rows.shape[1] for side in sides])
