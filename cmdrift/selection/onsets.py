"""Finds where an episode's onset lies among records that need not be the stream's own.

A region's `onset` counts the rows that were learnt, so it is no row number of any file. The onset
is placed by its time, and by the records that the region names on either side of it.
"""

from typing import NamedTuple

import numpy as np

from cmdrift.numeric.arrays import Floats, Ints
from cmdrift.results import NO_TIME, Region
from cmdrift.selection.errors import UnknownOnset
from cmdrift.stream.records import Records

AGREEING = 0.9  # of the named records, for a way of placing the onset to be believed
BY_CHANCE = 1e-6  # at most, that rows of other numbers would all lie inside the region
_BEFORE, _AFTER = -0.5, 0.5


class Sighting(NamedTuple):
    """A record that a region names, as it was found."""

    time: int
    order: int
    is_inside: bool


class Onset(NamedTuple):
    """By time, by order, or by time with order to settle ties and stand in for absent times."""

    time: int | None = None
    last_before: int | None = None  # the `order` of that record
    direction: int = 1  # -1 where the newest record comes first
    tie: float = _AFTER  # the distance of records at `time` itself, if order does not tell

    def distances(self, records: Records) -> Floats:
        """How far each record lies after the onset: below 0 if before it, and NaN if unknown."""
        return self.distances_of(times_of(records), np.array(records.order, np.int64))

    def distances_of(self, times: Ints, order: Ints) -> Floats:
        by_order = np.full(len(order), np.nan)
        if self.last_before is not None:
            by_order = (order - self.last_before) * self.direction + _BEFORE
        if self.time is None:
            return by_order
        sides = np.sign(by_order)
        tied = self.tie if self.last_before is None else sides * (1 - 0.5 / (np.abs(by_order) + 1))
        by_time = np.where(times == self.time, tied, times - self.time)
        return np.where(times == NO_TIME, sides * np.inf, by_time)


def times_of(records: Records) -> Ints:
    return np.array(records.times or [NO_TIME] * len(records.ids), np.int64)


def named_ids(region: Region) -> tuple[list[str], list[str]]:
    """The records before the onset and after it, each in their stream's order."""
    last = [] if region.last_previous_id is None else [region.last_previous_id]
    before = dict.fromkeys(map(str, [*region.previous_ids, *last]))
    return list(before), list(map(str, region.current_ids))


def are_named_records(region: Region, sightings: dict[str, Sighting], trusts_ids: bool) -> bool:
    """Or else other records have these IDs. IDs that are not trusted must prove themselves."""
    last_id = str(region.last_previous_id)
    insides = [each.is_inside for name, each in sightings.items() if name != last_id]
    if trusts_ids:
        return not insides or bool(np.mean(insides) >= AGREEING)
    return all(insides) and region.share ** len(insides) < BY_CHANCE


def place_onset(
    region: Region, sightings: dict[str, Sighting], has_times: bool, is_same_clock: bool
) -> Onset:
    """`is_same_clock` says that the records' times are those that the stream went by."""
    last_id = str(region.last_previous_id)
    before, after = ([sightings[n] for n in ids if n in sightings] for ids in named_ids(region))
    # Any record inside the region that follows the last one of w_p is after the onset.
    last = before[-1] if before and (last_id in sightings or after) else None
    orders = [Onset(None, last.order, direction) for direction in (1, -1)] if last else []
    by_order = next((each for each in orders if _agrees(each, before, after)), None)

    time = region.onset_time
    if last and last.time != NO_TIME and (time is None or not is_same_clock):
        time = last.time
    if has_times and time is not None:
        if by_order:
            by_both = by_order._replace(time=time)
            return by_both if _agrees(by_both, before, after) else by_order
        is_before = any(each.time == time for each in before)
        is_after = time == region.onset_time or any(each.time == time for each in after)
        return Onset(time, tie=(np.nan if is_after else _BEFORE) if is_before else _AFTER)
    if by_order:
        return by_order
    why_not_time = "the onset has no time" if has_times else "the records have no times"
    why_not_ids = "the records around it are not in their stream's order"
    if not last:
        why_not_ids = "the records around it were not found by IDs of their own"
    raise UnknownOnset(
        f"cannot tell which records came before the onset of {region.episode}: "
        f"{why_not_time}, and {why_not_ids}"
    )


def _agrees(onset: Onset, before: list[Sighting], after: list[Sighting]) -> bool:
    for side, sightings in (-1, before), (1, after):
        times, order, _ = np.array(sightings, np.int64).reshape(-1, 3).T
        if sightings and np.mean(side * onset.distances_of(times, order) > 0) < AGREEING:
            return False
    return True
