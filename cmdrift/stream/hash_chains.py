"""A hash table for entries that leave in the order in which they came, so none is unlinked.

Entries are numbered from 0, and lie in a ring. Each has a `hash`, and a `step`: how far back the
last entry of the same bucket lies. `newest` has each bucket's last number, or -1.
"""

import numpy as np

from cmdrift.numeric.arrays import Ints
from cmdrift.numeric.compiled import inner, unsigned
from cmdrift.stream.items import Table

_MOST_PER_BUCKET = 8


def buckets_for(entries: int) -> Ints:
    return np.full(1 << (entries // _MOST_PER_BUCKET).bit_length(), -1)


@inner
def link(ring: Table, newest: Ints, number: int, key: np.uint64) -> None:
    entry, bucket = ring[number % len(ring)], key & unsigned(len(newest) - 1)
    entry.hash, entry.step = key, min(number - newest[bucket], len(ring))
    newest[bucket] = number


@inner
def find(ring: Table, newest: Ints, first: int, key: np.uint64) -> int:
    """The newest entry with a hash, from number `first` on, or -1."""
    number: int = newest[key & unsigned(len(newest) - 1)]
    while number >= first and ring[number % len(ring)].hash != key:
        number -= ring[number % len(ring)].step
    return number if number >= first else -1
