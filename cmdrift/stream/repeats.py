"""Finds exact repeats: records with the ID and the content of a recent one."""

import zlib
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from cmdrift.numeric.arrays import Ints
from cmdrift.numeric.compiled import kernel, unsigned
from cmdrift.stream.fingerprints import Fingerprints, fingerprints
from cmdrift.stream.records import Records

REMEMBERED = 10_000  # records
_BUCKETS = 2048


class _Table(NamedTuple):
    """A hash table from which old entries drop out by being overwritten. It takes 116 KB."""

    ring: Fingerprints  # by a record's number, modulo REMEMBERED
    steps: NDArray[np.uint16]  # likewise: how far back the last record of the same bucket lies
    newest: Ints  # by bucket, the number of its last record


class RecentRecords:
    """The fingerprints of a stream's latest records. Those with no ID of their own cost nothing.

    Under other `settings` no earlier record is recognised, so that one which the old settings
    refused can be sent again.
    """

    def __init__(self, is_on: bool, settings: object) -> None:
        self._is_on, self._salt = is_on, zlib.crc32(msgspec.json.encode(settings))
        self._table: _Table | None = None
        self._count = 0

    def repeats(self, records: Records) -> set[int]:
        """Remember some records, and return the rows that are repeats."""
        if not (self._is_on and records.own_ids):
            return set()
        ids: list[Any] = records.own_ids
        named: range | list[int] = range(len(ids))
        if not all(ids):
            named, ids = [at for at, name in enumerate(ids) if name], list(filter(None, ids))
        rows = self._add(fingerprints(records.take(named), ids, self._salt)) if ids else []
        return {named[at] for at in rows}

    def state(self) -> Fingerprints:
        """Oldest first."""
        if self._table is None:
            return np.empty(0, np.uint64)
        return np.roll(self._table.ring[: self._count], -self._count)

    def restore(self, state: Fingerprints) -> None:
        if len(state):
            self._add(state)

    def _add(self, prints: Fingerprints) -> list[int]:
        if self._table is None:
            ring, steps = np.zeros(REMEMBERED, np.uint64), np.zeros(REMEMBERED, np.uint16)
            self._table = _Table(ring, steps, np.full(_BUCKETS, -1))
        rows: list[int] = _look_up_and_add(prints, self._count, *self._table).tolist()
        self._count += len(prints)
        return rows


@kernel
def _look_up_and_add(
    prints: Fingerprints, count: int, ring: Fingerprints, steps: NDArray[np.uint16], newest: Ints
) -> Ints:
    """The rows whose fingerprint was among the REMEMBERED before it."""
    is_repeat = np.zeros(len(prints), np.bool_)
    for row, fingerprint in enumerate(prints):
        number, bucket = count + row, fingerprint % unsigned(_BUCKETS)
        earlier, oldest = newest[bucket], max(number - REMEMBERED, 0)
        step = min(number - earlier, REMEMBERED)
        while earlier >= oldest and ring[unsigned(earlier) % unsigned(REMEMBERED)] != fingerprint:
            earlier -= steps[unsigned(earlier) % unsigned(REMEMBERED)]
        is_repeat[row] = earlier >= oldest
        ring[number % REMEMBERED], steps[number % REMEMBERED] = fingerprint, step
        newest[bucket] = number
    return np.flatnonzero(is_repeat)
