"""On a topic that carries both, tells a label whose record is unknown from a labelled record."""

import numpy as np

from cmdrift.config.features import MOST_FEATURES
from cmdrift.features.rows import Features, Row, filled
from cmdrift.features.values import MAX_TEXT, is_missing
from cmdrift.numeric.arrays import Flags, Ints, State
from cmdrift.numeric.compiled import kernel
from cmdrift.stream.items import Item, integers, item_state, new_item

STUDIED = 100  # records
# How unlike the waiting records a message is: it has few of their fields, and few of any.
ALIKE, UNLIKE, UNLIKE_AND_SMALLER = range(3)
# Records without a label but with an ID of their own; those that brought a label; and a flag.
_KINDS = np.dtype(integers("unlabelled", "labelled", "has_joined"))


class RecordFields:
    """The fields that the first waiting records filled. A label has few of them."""

    def __init__(self, state: State | None = None) -> None:
        self.names: set[str] = set(state["names"] if state else ())
        self.fewest: int = state["fewest"] if state else 0  # that one record filled
        self.kinds = new_item(_KINDS, state["kinds"] if state else {})

    def state(self) -> State:
        return {"names": sorted(self.names), "fewest": self.fewest, "kinds": item_state(self.kinds)}

    def study(self, row: Row) -> bool:
        """Returns whether the row was news."""
        names, before = {name for name in filled(row) if len(name) <= MAX_TEXT}, self._sizes()
        self.fewest = min(self.fewest or len(names), len(names)) or 1
        if len(self.names) < MOST_FEATURES:
            self.names |= names
        return self._sizes() != before

    def are_labels(self, features: Features) -> Flags:
        """If these messages have labels."""
        if (least := least_unlikeness(self.kinds)) > UNLIKE_AND_SMALLER:
            return np.zeros(len(features), bool)
        return self.unlikeness(features) >= least

    def unlikeness(self, features: Features) -> Ints:
        if isinstance(features, list):
            rows = list(map(filled, features))
            total = np.array(list(map(len, rows)), np.int64)
            shared = np.array([len(names & self.names) for names in rows], np.int64)
        else:
            is_filled = np.isfinite(features.numbers) & (features.numbers != 0)
            for name, column in features.others.items():
                full = {value for value in set(column) if value and not is_missing(value)}
                is_filled[:, features.names.index(name)] = list(map(full.__contains__, column))
            is_known = np.array([name in self.names for name in features.names], bool)
            total, shared = is_filled.sum(axis=1), is_filled[:, is_known].sum(axis=1)
        levels = np.where(total < self.fewest, UNLIKE_AND_SMALLER, UNLIKE)
        return np.where(3 * shared < 2 * self.fewest, levels, ALIKE)

    def _sizes(self) -> tuple[int, int]:
        return len(self.names), self.fewest


@kernel
def least_unlikeness(kinds: Item) -> int:
    """That makes a message a label.

    Until a label has joined, the waiting records may be other events, such as heartbeats. And a
    few records without a label may be accidents.
    """
    if kinds.has_joined:
        return UNLIKE
    is_expected: bool = 2 * kinds.unlabelled > max(kinds.labelled, 2)
    return UNLIKE_AND_SMALLER + (not is_expected)
