"""On a topic that carries both, tells a label whose record is unknown from a labelled record."""

from msgspec import Struct

from cmdrift.config.features import MOST_FEATURES
from cmdrift.features.rows import Row, filled
from cmdrift.features.values import MAX_TEXT

STUDIED = 100  # records


class RecordFields(Struct):
    """The fields that the first waiting records filled. A label has few of them."""

    names: set[str] = set()
    fewest: int = 0  # that one record filled
    unlabelled: int = 0  # records, of those with an ID of their own
    labelled: int = 0  # messages that completed no record
    has_joined: bool = False

    def study(self, row: Row) -> None:
        names = {name for name in filled(row) if len(name) <= MAX_TEXT}
        self.fewest = min(self.fewest or len(names), len(names)) or 1
        if len(self.names) < MOST_FEATURES:
            self.names |= names

    @property
    def expects_labels(self) -> bool:
        """A few records without a label may be accidents."""
        return self.has_joined or 2 * self.unlabelled > max(self.labelled, 2)

    def is_label(self, row: Row) -> bool:
        """Until a label has joined, the waiting records may be other events, such as heartbeats."""
        names = filled(row)
        is_unlike = 3 * len(names & self.names) < 2 * self.fewest
        return self.expects_labels and is_unlike and (self.has_joined or len(names) < self.fewest)
