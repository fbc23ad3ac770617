"""Learns how a stream's labels come, to tell a stray label from a labelled instance.

A label may bring fields of its own, such as an author, and some that records have too, such as a
time. In Protobuf it also has a zero for each feature that it leaves out.
"""

from collections.abc import Sequence

from msgspec import Struct

from cmdrift.config.features import MOST_FEATURES
from cmdrift.features.rows import Row, filled, named, present, spelt
from cmdrift.features.values import MAX_TEXT

_STRAY_RECORDS = 2  # this many without a label may be accidents
_STUDIED_RECORDS = 100
_MOST_SHARED = 2  # fields that a label is thought to share with records, until one has been seen


class LabelPattern(Struct):
    unlabelled: int = 0  # records that have waited
    unmatched: int = 0  # labelled records that completed none
    has_joined: bool = False
    # Of the first records that waited: the fields that any filled, and those that all did.
    record_fields: set[str] = set()
    usual_fields: set[str] = set()
    # Of the labels that have completed a record.
    label_fields: set[str] = set()
    labels_have_zeros: bool = False
    # Of records with none of the stream's features: the first IDs, and whether one got a label.
    strangers: set[str] = set()
    strangers_get_labels: bool = False

    @property
    def has_labels(self) -> bool:
        return self.has_joined or self.unmatched > 0

    @property
    def expects_strays(self) -> bool:
        return self.has_joined or self.unlabelled > max(_STRAY_RECORDS, self.unmatched / 2)

    def may_be_late(self, ids: Sequence[str]) -> bool:
        """Whether labelled records of these IDs could be the labels of earlier ones."""
        return bool(self.unlabelled or (self.strangers and not self.strangers.isdisjoint(ids)))

    def lets_stranger_wait(self, name: str) -> bool:
        """Only by waiting can it correct a schema that is outdated, or was made of stray labels."""
        if self.has_joined or self.strangers_get_labels:
            return True
        if len(self.strangers) < _STUDIED_RECORDS:
            self.strangers.add(name)
        return False

    def note_unmatched(self, name: str) -> None:
        self.unmatched += 1
        self.strangers_get_labels |= name in self.strangers

    def note_waiting(self, row: Row) -> None:
        if self.unlabelled < _STUDIED_RECORDS:
            names = filled(row)
            self.usual_fields = self.usual_fields & names if self.unlabelled else names
            _add(self.record_fields, names)
        self.unlabelled += 1

    def note_joined(self, label: Row, waiting: Row) -> None:
        self.has_joined = True
        if not label or not (names := present(label).keys() - self.label_fields):
            return
        in_label, in_record, record_names = filled(label), filled(waiting), named(waiting).keys()
        if 2 * len(in_label & record_names) <= len(in_record):  # Else it repeats the features.
            zeros = (names - in_label) & record_names
            self.labels_have_zeros |= not zeros.isdisjoint(in_record)
            _add(self.label_fields, names - zeros)

    def is_bare_label(self, row: Row) -> bool:
        """For a labelled record that completes none, in a stream that `expects_strays`."""
        if self.has_joined:
            own = filled(row) if self.labels_have_zeros else present(row)
            return self.label_fields.issuperset(own)
        # A worker that starts in mid-stream first meets the labels of records that it never saw.
        names, usual = filled(row), self.usual_fields
        shared = names & self.record_fields
        is_few = len(shared) <= _MOST_SHARED and 2 * len(shared) < len(usual)
        return is_few and shared <= usual and len(names) < len(usual)


def _add(known: set[str], names: set[str]) -> None:
    if len(known) < MOST_FEATURES:
        known.update(name for name in names if len(name) <= MAX_TEXT)


def completes(row: Row, waiting: Row) -> bool:
    """Whether a labelled record is the label of a waiting one of its ID, and not a new instance.

    A label may bring a few fields of its own, such as a timestamp, or repeat the features.
    """
    if not row:
        return True
    ours = named(waiting)
    shared = {name: value for name, value in present(row).items() if name in ours}
    if 2 * len(shared) <= len(ours):
        return True
    if 2 * len(filled(shared)) < len(filled(ours)):  # Protobuf gives zeros for what is absent.
        return True
    return all(spelt(ours[name]) == spelt(value) for name, value in shared.items())
