"""How long each field, column or class has been around, and how long it has been gone."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

Key = TypeVar("Key", int, str)

SHORTEST_WAIT, LONGEST_WAIT = 2, 50  # periods
SCARCE = 100  # rows


class Lifetime(NamedTuple):
    first: int  # periods
    last: int
    rows: int


class Lifetimes(Struct, Generic[Key]):
    known: dict[Key, Lifetime] = {}
    counts: dict[Key, int] = {}  # of the rows in this period

    def count(self, keys: list[Key]) -> None:
        """One for each row that has it. A Counter is slow to make, and quick on many."""
        self.add(Counter(keys).items() if len(keys) > 20 else zip(keys, repeat(1)))

    def add(self, rows_by_key: Iterable[tuple[Key, int]]) -> None:
        counts = self.counts
        for key, rows in rows_by_key:
            counts[key] = counts.get(key, 0) + rows

    def end_period(self, period: int, keys: Iterable[Key]) -> None:
        """Any that is not among the keys is forgotten."""
        earlier, self.known = self.known, {}
        for key in keys:
            first, last, rows = earlier.get(key) or (period, period, 0)
            count = self.counts.get(key, 0)
            self.known[key] = Lifetime(first, period if count else last, rows + count)
        self.counts = {}

    def stale(self, period: int) -> set[Key]:
        """Those that have been gone for twice as long as they were around."""
        return {
            key
            for key, (first, last, _) in self.known.items()
            if period - last >= min(max(2 * (last - first), SHORTEST_WAIT), LONGEST_WAIT)
        }

    def scarce(self, keys: Iterable[Key]) -> set[Key]:
        """Those that few rows ever had. The others may well be back next season."""
        return {key for key in keys if self.known[key].rows < SCARCE}

    def is_recent(self, key: Key, period: int) -> bool:
        """Whether it came in this period or the one before."""
        return key in self.counts or (key in self.known and self.known[key].last >= period - 1)

    def renumber(self, numbers: Mapping[Key, Key]) -> None:
        """Any without a new number is forgotten."""
        self.known = {numbers[key]: each for key, each in self.known.items() if key in numbers}
        self.counts = {numbers[key]: each for key, each in self.counts.items() if key in numbers}
