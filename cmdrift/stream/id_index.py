"""Finds a record's number from the hash of its ID, in 16 bytes a record."""

from array import array

import numpy as np
from numpy.typing import NDArray

from cmdrift.numeric.arrays import Ints
from cmdrift.numeric.compiled import kernel, unsigned
from cmdrift.stream.fingerprints import Fingerprints

_MOST_PER_BUCKET = 4


class IdIndex:
    """A hash table for records that leave in the order in which they came, so none is unlinked."""

    def __init__(self, start: int = 0) -> None:
        self.start = start  # the number of the first hash
        self.hashes = array("Q")  # Append to it.
        self._steps = array("I")  # how far back the last record of the same bucket lies
        self._newest = np.full(16, -1)  # by bucket

    def find(self, wanted: Fingerprints) -> Ints:
        """The number of the newest record with each hash, or -1."""
        count, linked = len(self.hashes), len(self._steps)
        if count > _MOST_PER_BUCKET * len(self._newest):
            self._newest, linked = np.full(1 << (count.bit_length() - 1), -1), 0
        self._steps.frombytes(bytes(4 * (count - len(self._steps))))
        hashes, steps = np.frombuffer(self.hashes, np.uint64), np.frombuffer(self._steps, np.uint32)
        return _link_and_find(wanted, hashes, steps, self._newest, self.start, linked)

    def drop_before(self, number: int) -> None:
        del self.hashes[: number - self.start], self._steps[: number - self.start]
        self.start = number


@kernel
def _link_and_find(
    wanted: Fingerprints,
    hashes: Fingerprints,
    steps: NDArray[np.uint32],
    newest: Ints,
    start: int,
    linked: int,
) -> Ints:
    mask = unsigned(len(newest) - 1)
    for at in range(linked, len(hashes)):
        steps[at] = min(start + at - newest[hashes[at] & mask], 2**32 - 1)
        newest[hashes[at] & mask] = start + at
    found = np.empty(len(wanted), np.int64)
    for row, key in enumerate(wanted):
        at = newest[key & mask] - start
        while at >= 0 and hashes[at] != key:
            at -= steps[at]
        found[row] = start + at if at >= 0 else -1
    return found
