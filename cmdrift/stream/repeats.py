"""Finds exact repeats: records with the ID and the content of a recent one."""

import zlib
from typing import Any

import msgspec
import numpy as np

from cmdrift.numeric.arrays import Ints
from cmdrift.numeric.compiled import kernel
from cmdrift.stream.fingerprints import Fingerprints, fingerprints
from cmdrift.stream.hash_chains import buckets_for, find, link
from cmdrift.stream.items import Table
from cmdrift.stream.records import Records

REMEMBERED = 10_000  # records
_ENTRY = np.dtype([("hash", np.uint64), ("step", np.uint16)])


class RecentRecords:
    """The fingerprints of a stream's latest records. Those with no ID of their own cost nothing.

    Under other `settings` no earlier record is recognised, so that one which the old settings
    refused can be sent again.
    """

    def __init__(self, is_on: bool, settings: object) -> None:
        self._is_on, self._salt = is_on, zlib.crc32(msgspec.json.encode(settings))
        self._table: tuple[Table, Ints] | None = None  # It takes 116 KB.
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
        return np.roll(self._table[0]["hash"][: self._count], -self._count)

    def restore(self, state: Fingerprints) -> None:
        if len(state):
            self._add(state)

    def _add(self, prints: Fingerprints) -> list[int]:
        if self._table is None:
            self._table = np.zeros(REMEMBERED, _ENTRY), buckets_for(REMEMBERED)
        rows: list[int] = _look_up_and_add(prints, self._count, *self._table).tolist()
        self._count += len(prints)
        return rows


@kernel
def _look_up_and_add(prints: Fingerprints, count: int, ring: Table, newest: Ints) -> Ints:
    """The rows whose fingerprint was among the REMEMBERED before it."""
    is_repeat = np.zeros(len(prints), np.bool_)
    for row, fingerprint in enumerate(prints):
        is_repeat[row] = find(ring, newest, max(count + row - REMEMBERED, 0), fingerprint) >= 0
        link(ring, newest, count + row, fingerprint)
    return np.flatnonzero(is_repeat)
