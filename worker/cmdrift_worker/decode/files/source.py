"""Opens a file, or standard input, and picks its reader."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from cmdrift.features.infer import listed
from cmdrift.features.rows import row_at
from cmdrift.results import NO_TIME
from cmdrift_worker.decode.batch import Decoded
from cmdrift_worker.decode.files.joining import as_labels, with_times
from cmdrift_worker.decode.files.jsonl import DOCUMENT, one_per_line, read_messages
from cmdrift_worker.decode.files.label_order import in_time_order
from cmdrift_worker.decode.files.layout import Reading
from cmdrift_worker.decode.files.lines import Lines, text_blocks
from cmdrift_worker.decode.files.parts import Parts
from cmdrift_worker.decode.files.recognize import SAVE_AS, text_format
from cmdrift_worker.decode.score_fields import WHOLE, scattered
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings, LabelFileSettings
from cmdrift_worker.settings.processing import Settings

_NO_ALIAS = (None, "id", "features", "label", "prediction")


class FileSource:
    """A file's records. Read them once, as `chunks` or as `messages`."""

    def __init__(self, name: str, reading: Reading, settings: Settings, parts: Parts) -> None:
        self.name, (layout, self._chunks) = name, reading
        self.layout = layout
        self.notes = layout.notes  # what was assumed about the file; reading may add more
        self.notes[:0] = parts.notes
        self._declared = [name for name in layout.features if name in layout.categorical]
        self._scores = layout.scores
        self.progress = parts.progress  # the share that has been read, if the size is known
        # The settings to process it with: the label is the column that was found.
        self.settings = settings.with_records(label=layout.label or settings.records.label)
        # Messages repeat their parts under the user's names, so a worker may share the settings.
        named = {part: getattr(settings.records, part) for part in ("label", "id", "prediction")}
        self._aliases = {part: name for part, name in named.items() if name not in _NO_ALIAS}

    def chunks(self) -> Iterator[Decoded]:
        """For `Processor.apply`. A record's offset is its 0-based number."""
        with _explained(self.name):
            yield from self._chunks

    def messages(self) -> Iterator[tuple[bytes | None, bytes]]:
        """Each record as a Kafka key and value. An unreadable one keeps its original bytes."""
        if self._declared:
            names = listed(self._declared)
            self.notes.append(f"JSON cannot declare {names} as categories; --categorical does.")
        time = self.settings.records.time
        for records, refused, *_ in self.chunks():
            found: dict[int, tuple[bytes | None, bytes]] = {}
            for source, _ in refused:
                found[source.offset] = None, source.original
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
                if records.scores and (score := records.scores[at]) is not None:
                    fields = self._scores or {"prediction": WHOLE}
                    message |= scattered(fields, score)
                if time and records.times and records.times[at] != NO_TIME:
                    message.setdefault(time, f"{np.datetime64(records.times[at], 'ms')}Z")
                value = msgspec.json.encode(message)
                found[offset] = records.streams[at].encode() if records.streams else None, value
            yield from map(found.__getitem__, sorted(found) if refused else found)


@contextmanager
def open_file(
    path: str | os.PathLike[str], settings: Settings, options: FileSettings
) -> Iterator[FileSource]:
    """The path "-" is standard input. Raises UserError if the file cannot be understood."""
    path = os.fspath(path)
    name = "standard input" if path == "-" else os.fsencode(path).decode(errors="replace")
    with ExitStack() as stack:
        with _explained(name):
            parts = Parts(path, stack)
            layout, chunks = _read(parts, settings, options)
        is_labels = isinstance(options, LabelFileSettings)
        if not layout.time:
            chunks = with_times(chunks, layout.notes, in_order=not is_labels)
        if is_labels:
            chunks = in_time_order(as_labels(chunk, layout) for chunk in chunks)
        yield FileSource(name, (layout, chunks), settings, parts)


def _read(parts: Parts, settings: Settings, options: FileSettings) -> Reading:
    """Arrow is slow to import, so the readers that need it are imported on demand."""
    kind = options.format or parts.format
    if kind in ("parquet", "feather", "arrow stream", "orc"):
        from cmdrift_worker.decode.files.arrow import read_arrow

        return read_arrow(parts, kind, settings, options)
    if kind and not options.format:
        what = (
            "a spreadsheet" if kind in ("xls", "xlsx", "ods") else f"in the format {kind.upper()}"
        )
        raise UserError(f"it is {what}; {SAVE_AS}")
    blocks = text_blocks(parts, options.encoding)
    start = next(filter(str.strip, blocks), "")
    blocks = chain([start], blocks)
    if kind in (None, "jsonl") and DOCUMENT.match(start):
        blocks = one_per_line(blocks)
    lines = Lines(blocks, options.encoding)
    kind = kind or text_format(lines.head)
    if kind == "jsonl":
        chunks = ([line.encode(errors="surrogateescape") for line in c] for c in lines.chunks())
        return read_messages(chunks, settings, options)
    from cmdrift_worker.decode.files.arff import read_arff
    from cmdrift_worker.decode.files.delimited import read_csv

    if kind == "tsv" and not options.delimiter:
        options = replace(options, delimiter="\t")
    return (read_arff if kind == "arff" else read_csv)(lines, settings, options)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Readers give only the cause. This makes it a sentence about the file."""
    try:
        yield
    except UserError as error:
        raise UserError(f"Cannot read {name}: {str(error).rstrip('.')}.") from error
