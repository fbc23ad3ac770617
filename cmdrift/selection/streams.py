"""Records by their streams, and without repeats."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from cachetools import LRUCache

from cmdrift.stream.records import Records
from cmdrift.stream.repeats import RecentRecords

ONLY_STREAM = "0"
Rows = range | list[int]


def by_stream(records: Records) -> dict[str, Rows]:
    if not records.streams:
        return {ONLY_STREAM: range(len(records.ids))} if records.ids else {}
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for at, name in enumerate(records.streams):
        groups[name].append(at)
    return dict(groups)


def of_streams(records: Records, names: Collection[str]) -> Records:
    """All the records, if no stream is named."""
    if not names:
        return records
    groups = by_stream(records)
    if all(name in names for name in groups):
        return records
    return records.take(sorted(at for name in names for at in groups.get(name, ())))


def without_repeats(chunks: Iterable[Records], max_streams: int) -> Iterator[Records]:
    """Less the records that their streams would count as repeats."""
    recent: LRUCache[str, RecentRecords] = LRUCache(max_streams)
    for records in chunks:
        repeats: set[int] = set()
        for name, rows in by_stream(records).items() if records.own_ids else ():
            if name not in recent:
                recent[name] = RecentRecords(True, None)
            repeats.update(rows[at] for at in recent[name].repeats(records.take(rows)))
        yield records.without(repeats)
