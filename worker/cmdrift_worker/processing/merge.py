"""Merges partitions and topics by their records' time."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from cmdrift.numeric.arrays import Ints
from cmdrift.results import NO_TIME
from cmdrift.stream.deadlines import NEVER
from cmdrift.stream.records import NO_RECORDS, Records, concatenated
from cmdrift_worker.decode.batch import Decoded

Bound = tuple[int, int]
"""A time and an origin. Of equal times the lower origin goes first, so a label before a record."""
_LOOK_AHEAD = 4
ROWS_AT_ONCE = 10_000


class Head(NamedTuple):
    """An origin's next records."""

    records: Records
    times: Ints  # that they are merged by


def from_origin(decoded: Decoded, origin: int) -> Decoded:
    """With its origin on each record, and times to merge by. These never fall."""
    records, times = decoded.records, decoded.merge_times
    if times is None:
        given = np.array(records.times or [NO_TIME] * len(records.ids), np.int64)
        times = given.copy()
        # A stray time from the future must not hold back the records behind it.
        for step in range(1, _LOOK_AHEAD + 1):
            np.minimum(times[:-step], given[step:], out=times[:-step])
    return decoded._replace(
        records=records._replace(origins=[origin] * len(times)),
        refused=[(source._replace(origin=origin), problem) for source, problem in decoded.refused],
        merge_times=np.maximum.accumulate(times),
    )


def take_earliest(heads: dict[int, Head], bound: Bound, most: int) -> Head:
    """Take out the records up to a bound, and no further than the end of any head."""
    time, last = min(bound, *((int(head.times[-1]), origin) for origin, head in heads.items()))
    counts = {
        origin: int(head.times.searchsorted(time, "right" if origin <= last else "left"))
        for origin, head in sorted(heads.items())
    }
    times = np.concatenate([heads[origin].times[:count] for origin, count in counts.items()])
    order = times.argsort(kind="stable")[:most]
    owners = np.repeat(np.arange(len(counts)), list(counts.values()))[order]
    parts = []
    for origin, count in zip(counts, np.bincount(owners).tolist(), strict=False):
        if count:
            records, own = heads.pop(origin)
            parts.append(records.take(range(count)))
            if count < len(own):
                heads[origin] = Head(records.take(range(count, len(own))), own[count:])
    if len(parts) < 2:
        return Head(parts[0] if parts else NO_RECORDS, times[order])
    return Head(concatenated(parts).take(order.argsort().argsort().tolist()), times[order])


def together(parts: list[Head], read: list[Decoded]) -> Decoded:
    """Merged records, with what else was `read` meanwhile."""
    return Decoded(
        concatenated([part.records for part in parts]),
        [each for decoded in read for each in decoded.refused],
        [offset for decoded in read for offset in decoded.tombstones],
        merge_times=np.concatenate([np.empty(0, np.int64), *(part.times for part in parts)]),
    )


def merged(origins: Mapping[int, Iterator[Decoded]]) -> Iterator[Decoded]:
    """For history, where each origin can be read as far as is needed."""
    unfinished = dict(origins)
    heads: dict[int, Head] = {}
    while unfinished:
        parts: list[Head] = []
        read: list[Decoded] = []
        while unfinished and sum(len(part.times) for part in parts) < ROWS_AT_ONCE:
            if not (empty := sorted(unfinished.keys() - heads.keys())):
                parts.append(take_earliest(heads, (NEVER, 0), ROWS_AT_ONCE))
            elif (decoded := next(unfinished[empty[0]], None)) is None:
                del unfinished[empty[0]]
            else:
                read.append(decoded := from_origin(decoded, empty[0]))
                if decoded.records.ids and decoded.merge_times is not None:
                    heads[empty[0]] = Head(decoded.records, decoded.merge_times)
                else:
                    break
        yield together(parts, read)
