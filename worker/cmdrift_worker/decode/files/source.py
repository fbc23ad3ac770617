"""Opens a file, or standard input, and picks its reader."""

import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import msgspec

from cmdrift.features.rows import row_at
from cmdrift_worker.decode.batch import Decoded
from cmdrift_worker.decode.files.layout import Reading
from cmdrift_worker.decode.files.lines import Lines
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings

_NO_ALIAS = (None, "id", "features", "label", "prediction")
_READ_ERRORS = (OSError, EOFError, UnicodeError, zlib.error)
_UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91": "compressed with bzip2",
    b"Obj\x01": "an Avro container",
}


class FileSource:
    """A file's records. Read them once, as `chunks` or as `messages`."""

    def __init__(self, name: str, reading: Reading, settings: Settings, file: Any) -> None:
        self.name = name
        self.notes = reading.notes  # what was assumed about the file
        # The settings to process it with: the label is the column that was found.
        self.settings = replace(settings, records=replace(settings.records, label=reading.label))
        self._reading, self._file = reading, file
        # Messages repeat their parts under the user's names, so a worker may share the settings.
        named = {part: getattr(settings.records, part) for part in ("label", "id", "prediction")}
        self._aliases = {part: name for part, name in named.items() if name not in _NO_ALIAS}
        self._size = os.fstat(file.fileno()).st_size if file.seekable() else 0

    def progress(self) -> float | None:
        """The share that has been read, if the size is known."""
        if self._reading.progress:
            return self._reading.progress()
        if self._file.closed:  # A reader closes it at its end.
            return 1.0
        return min(1.0, self._file.tell() / self._size) if self._size else None

    def chunks(self) -> Iterator[Decoded]:
        """For `Processor.apply`. A record's offset is its 0-based number."""
        with _explained(self.name):
            yield from self._reading.chunks

    def messages(self) -> Iterator[tuple[bytes | None, bytes]]:
        """Each record as a Kafka key and value. An unreadable one keeps its original bytes."""
        for batch, records, streams, refused, _ in self.chunks():
            found: dict[int, tuple[bytes | None, bytes]] = {}
            for offset, _ in refused:
                found[offset] = None, batch.original(offset)
            for at, offset in enumerate(records.offsets):
                message: dict[str, Any] = {
                    "id": records.ids[at],
                    "features": row_at(records.features, at),
                }
                extra = {
                    "label": records.labels[at],
                    "prediction": records.user_predictions and records.user_predictions[at],
                }
                message |= {k: v for k, v in extra.items() if v is not None}
                for part, name in self._aliases.items():
                    if part in message:
                        message.setdefault(name, message[part])
                value = msgspec.json.encode(message)
                found[offset] = streams[at].encode() if streams else None, value
            yield from map(found.__getitem__, sorted(found))


@contextmanager
def open_file(
    path: str | os.PathLike[str], settings: Settings, options: FileSettings
) -> Iterator[FileSource]:
    """The path "-" is standard input. Raises UserError if the file cannot be understood."""
    path = os.fspath(path)
    name = "standard input" if path == "-" else os.fsencode(path).decode(errors="replace")
    with ExitStack() as stack:
        with _explained(name):
            file: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            data = file
            if file.peek(2).startswith(b"\x1f\x8b"):
                data = stack.enter_context(gzip.open(file))
            start = data.peek(8)
            if options.format == "parquet" or (not options.format and start.startswith(b"PAR1")):
                from cmdrift_worker.decode.files.parquet import read_parquet

                if data is not file or not file.seekable():  # Parquet's index is at its end.
                    shutil.copyfileobj(data, data := stack.enter_context(tempfile.TemporaryFile()))
                reading = read_parquet(data, settings, options)
            else:
                reading = _read_text(data, name, start, settings, options)
        yield FileSource(name, reading, settings, file)


def _read_text(
    data: io.BufferedIOBase, name: str, start: bytes, settings: Settings, options: FileSettings
) -> Reading:
    for magic, kind in _UNSUPPORTED.items():
        if start.startswith(magic):
            raise UserError(f"it is {kind}; save it as CSV, JSON Lines, Parquet or ARFF")
    lines = Lines(data, options.encoding)
    kind = options.format or _text_format(name, lines.head)
    if kind == "jsonl":
        from cmdrift_worker.decode.files.jsonl import read_jsonl

        return read_jsonl(lines, settings, options)
    if kind == "arff":
        from cmdrift_worker.decode.files.arff import read_arff

        return read_arff(lines, settings, options)
    from cmdrift_worker.decode.files.delimited import read_csv

    if kind == "tsv" and not options.delimiter:
        options = replace(options, delimiter="\t")
    return read_csv(lines, settings, options)


def _text_format(name: str, head: list[str]) -> str:
    starts = [line.lstrip()[:10].lower() for line in head]
    if next((s for s in starts if not s.startswith("%")), "@relation").startswith("@relation"):
        return "arff"
    objects = sum(start.startswith(("{", "[")) for start in starts)
    by_name = name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))
    if by_name or objects > len(starts) / 2 or starts[0] in ("{", "["):
        return "jsonl"
    return "csv"


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Readers give only the cause. This makes it a sentence about the file."""
    try:
        yield
    except (UserError, *_READ_ERRORS) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise UserError(f"Cannot read {name}: {cause.rstrip('.')}.") from error
