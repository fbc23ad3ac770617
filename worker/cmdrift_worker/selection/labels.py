"""Labels that came apart from their records, kept on disk by ID."""

from collections.abc import Iterable
from itertools import repeat

import msgspec

from cmdrift.features.rows import row_at
from cmdrift.results import NO_TIME
from cmdrift.stream.record_fields import STUDIED, RecordFields
from cmdrift.stream.records import Records
from cmdrift_worker.decode.scratch import scratch_database

_TABLES = """
    CREATE TABLE labels (id TEXT PRIMARY KEY, time, label) WITHOUT ROWID;
    CREATE TABLE messages (turn INTEGER PRIMARY KEY, id, label, is_label);
"""
_ADD = """
    INSERT INTO labels VALUES (?, ?, ?) ON CONFLICT (id)
    DO UPDATE SET time = excluded.time, label = excluded.label WHERE excluded.time >= time
"""
# A message with a label that follows a record without one is its label, whatever else it holds.
_SORT_OUT = """
    DELETE FROM messages WHERE turn IN (
        SELECT turn FROM (
            SELECT *, lag(label IS NULL, 1, 0) OVER (PARTITION BY id ORDER BY turn) AS is_awaited
            FROM messages
        )
        WHERE label IS NULL OR NOT (is_label OR is_awaited)
    );
    INSERT OR REPLACE INTO labels SELECT id, turn, label FROM messages ORDER BY turn;
"""
_LOOK_UP = "SELECT key, label FROM json_each(?) JOIN labels ON labels.id = value"


class LabelStore:
    """Of two labels with one ID, the later stands."""

    def __init__(self) -> None:
        self._database = scratch_database(_TABLES)
        self._is_by_stream = self._has_labels = False

    def close(self) -> None:
        self._database.close()

    def add(self, labels: Records) -> None:
        self._has_labels |= bool(labels.ids)
        values = map(msgspec.json.encode, labels.labels)
        rows = zip(labels.ids, labels.times or repeat(NO_TIME), values, strict=False)
        self._database.executemany(_ADD, rows)

    def take_from(self, chunks: Iterable[Records], fields: RecordFields) -> None:
        """The labels that are among the records. Each is of a record in its own stream."""
        self._is_by_stream = self._has_labels = True
        for records in chunks:
            are_labels = fields.are_labels(records.features).tolist()
            rows = (
                (
                    records.order[at],
                    name,
                    None if label is None else msgspec.json.encode(label),
                    label is not None and are_labels[at],
                )
                for at, (name, label) in enumerate(
                    zip(self._names(records), records.labels, strict=True)
                )
                if name
            )
            self._database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
        self._database.executescript(_SORT_OUT)

    def without_labels(self, records: Records) -> Records:
        """Less the messages that `take_from` took."""
        if not (self._is_by_stream and records.ids):
            return records
        span = records.order[0], records.order[-1]
        found = self._database.execute("SELECT turn FROM messages WHERE turn BETWEEN ? AND ?", span)
        turns = {turn for (turn,) in found}
        return records.without({at for at, turn in enumerate(records.order) if turn in turns})

    def joined(self, records: Records) -> Records:
        """A record's own label stands."""
        if not (self._has_labels and None in records.labels):
            return records
        labels, names = list(records.labels), msgspec.json.encode(self._names(records)).decode()
        for at, label in self._database.execute(_LOOK_UP, (names,)):
            labels[at] = msgspec.json.decode(label) if labels[at] is None else labels[at]
        return records._replace(labels=labels)

    def _names(self, records: Records) -> list[str | None]:
        ids: list[str | None] = records.own_ids or [None] * len(records.ids)
        if not (self._is_by_stream and records.streams):
            return ids
        pairs = zip(records.streams, ids, strict=True)
        return [name and f"{len(stream)}:{stream}{name}" for stream, name in pairs]


def study(fields: RecordFields, records: Records) -> None:
    """Count the messages with IDs of their own, and note the fields of the first unlabelled."""
    for at, (name, label) in enumerate(zip(records.own_ids or (), records.labels, strict=False)):
        if label is not None:
            fields.kinds["labelled"] += bool(name)
        elif name:
            fields.kinds["unlabelled"] += 1
            if fields.kinds["unlabelled"] <= STUDIED:
                fields.study(row_at(records.features, at))
