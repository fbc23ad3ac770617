"""Puts a file's labels in the order of their times, in which a topic would have them."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import repeat

import msgspec

from cmdrift.results import NO_TIME
from cmdrift.stream.records import Records, any_of, no_features
from cmdrift_worker.decode.batch import Decoded
from cmdrift_worker.decode.scratch import keeping_on_disk, scratch_database

_ROWS_AT_ONCE = 10_000
_TABLE = "CREATE TABLE labels (time, offset, parts, original)"


def in_time_order(chunks: Iterable[Decoded]) -> Iterator[Decoded]:
    """Sorted on disk. Newest first, as exports often are, most would seem to come too late."""
    with keeping_on_disk("the labels"), closing(scratch_database(_TABLE)) as database:
        for decoded in chunks:
            records = decoded.records
            theirs = records.user_predictions or repeat(None)
            parts = map(msgspec.json.encode, zip(records.ids, records.labels, theirs, strict=False))
            times = records.times or repeat(NO_TIME)
            rows = zip(times, records.offsets, parts, records.originals, strict=False)
            database.executemany("INSERT INTO labels VALUES (?, ?, ?, ?)", rows)
            yield decoded._replace(records=records.take([]), merge_times=None)
        ordered = database.execute("SELECT * FROM labels ORDER BY time, offset")
        while found := ordered.fetchmany(_ROWS_AT_ONCE):
            yield Decoded(_records(found), [], [])


def _records(rows: list[tuple[int, int, bytes, bytes]]) -> Records:
    times, offsets, parts, originals = map(list, zip(*rows, strict=True))
    ids, labels, theirs = map(list, zip(*map(msgspec.json.decode, parts), strict=True))
    records = Records(offsets, ids, no_features(len(ids)), labels, any_of(theirs), originals, ids)
    return records._replace(times=None if times[-1] == NO_TIME else times)
