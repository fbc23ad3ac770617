"""What a replay read, and how. `cmdrift select` takes its defaults from this."""

import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from cmdrift.features.rows import named, row_at
from cmdrift.features.values import to_category
from cmdrift.stream.records import Records
from cmdrift_worker.decode.batch import Decoded
from cmdrift_worker.errors import UserError
from cmdrift_worker.processing.messages import to_json
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings

READING = "reading.json"
# No address is among them: a folder must not choose where a command sends its credentials.
KEPT_SETTINGS = (
    *("label", "id", "score", "features_path", "time", "labels_topic", "stream_by"),
    *("label_wait", "default_label", "max_features", "max_message_bytes", "max_depth"),
)
FILE_SETTINGS = ("format", "delimiter", "decimal", "na", "header", "encoding")
_EVERY, _MOST_FIELDS = 256, 32


class RowChecksums(Struct):
    """Of one row in 256, where a file has no IDs. They tell if its row numbers hold in another."""

    fields: list[str] = []
    checksums: dict[int, int] = {}  # by row number

    def noting(self, chunks: Iterable[Decoded]) -> Iterator[Decoded]:
        for decoded in chunks:
            if (records := decoded.records).ids and not records.own_ids:
                self.fields = self.fields or list(named(row_at(records.features, 0)))[:_MOST_FIELDS]
                self.checksums |= self._of(records)
            yield decoded

    def differ_from(self, records: Records) -> bool:
        return any(self.checksums.get(row, own) != own for row, own in self._of(records).items())

    def _of(self, records: Records) -> dict[int, int]:
        places = ((at, row) for at, row in enumerate(records.offsets) if row % _EVERY == 0)
        rows = {number: named(row_at(records.features, at)) for at, number in places}
        return {
            number: zlib.crc32(ascii([to_category(row.get(n)) for n in self.fields]).encode())
            for number, row in rows.items()
        }


class ReplayedInput(Struct, kw_only=True):
    file: str | None = None
    labels: str | None = None  # a file
    topic: str | None = None
    settings: dict[str, Any] = {}
    rows: RowChecksums = msgspec.field(default_factory=RowChecksums)

    @classmethod
    def of_topic(cls, topic: str, settings: Settings) -> "ReplayedInput":
        return cls(topic=topic, settings=_kept(settings))

    @classmethod
    def of_file(
        cls,
        path: str,
        labels: str | None,
        settings: Settings,
        options: FileSettings,
        rows: RowChecksums,
    ) -> "ReplayedInput":
        stream_by = "key" if options.stream_column else "topic"
        kept = _kept(settings.with_records(labels_topic=None, stream_by=stream_by))
        for name in (*FILE_SETTINGS, "stream_column"):
            if (value := getattr(options, name)) is not None:
                kept[name] = value
        return cls(file=absolute(path), labels=absolute(labels), settings=kept, rows=rows)

    @classmethod
    def load(cls, folder: Path) -> "ReplayedInput":
        """An empty one if the folder has none."""
        try:
            return msgspec.json.decode((folder / READING).read_bytes(), type=cls)
        except FileNotFoundError:
            return cls()
        except (OSError, msgspec.DecodeError) as error:
            raise UserError(f"Cannot read {folder / READING}: {error}.") from error

    def save(self, folders: Iterable[Path]) -> None:
        for folder in folders:
            (folder / READING).write_bytes(to_json(self) + b"\n")


def absolute(path: str | None) -> str | None:
    if path is None or path == "-":
        return path
    return os.fsencode(Path(path).resolve()).decode(errors="replace")


def _kept(settings: Settings) -> dict[str, Any]:
    values = settings.state_settings()
    return {name: values[name] for name in KEPT_SETTINGS if values[name] is not None}
