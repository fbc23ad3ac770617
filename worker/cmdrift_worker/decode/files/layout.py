"""Which column is which, and how a chunk of columns becomes records."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cmdrift.features.infer import listed
from cmdrift.features.rows import Block
from cmdrift.features.values import MAX_TEXT, BadRow, Problem, quoted
from cmdrift.numeric.arrays import Floats
from cmdrift.stream.records import Records
from cmdrift_worker.decode.batch import Batch, Decoded, stream_name, to_id
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings

Column = Floats | list[Any]


class Reading(NamedTuple):
    """What a format's reader gives."""

    chunks: Iterator[Decoded]
    label: str
    notes: list[str]
    progress: Callable[[], float] | None = None  # if the place in the file does not tell


class Layout(NamedTuple):
    """The names of the columns with a part to play, as the file spells them."""

    label: str
    id: str | None
    prediction: str | None
    stream: str | None
    features: tuple[str, ...]
    notes: list[str]


@dataclass
class Originals(Sequence[bytes]):
    """Records' bytes, made only for the few that are dead-lettered or must wait."""

    length: int
    make: Callable[[int], bytes]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return self.make(range(self.length)[index])


def find_column(wanted: str, names: Sequence[str]) -> str | None:
    """A column by its name, or else by its name in other letter case."""
    alike = (name for name in names if name.strip().casefold() == wanted.casefold())
    return wanted if wanted in names else next(alike, None)


def lay_out(names: Sequence[str], settings: Settings, options: FileSettings) -> Layout:
    for twice in (name for name, count in Counter(names).items() if count > 1):
        raise UserError(f"two of its columns are named {quoted(twice)}")

    def required(wanted: str, flag: str) -> str:
        if found := find_column(wanted, names):
            return found
        columns = listed([name[:MAX_TEXT] for name in names])
        raise UserError(f"it has no column {quoted(wanted)} for {flag}; it has {columns}")

    def optional(wanted: str, default: str) -> str | None:
        found = (
            find_column(wanted, names) if wanted == default else required(wanted, f"--{default}")
        )
        return None if found == label else found

    paths, notes = settings.records, []
    if paths.stream_by == "key" and not options.stream_column:
        raise UserError("a file has no keys; name the column of streams with --stream-column")
    label = required(paths.label, "--label") if paths.label else find_column("label", names)
    stream = options.stream_column and required(options.stream_column, "--stream-column")
    name, prediction = optional(paths.id, "id"), optional(paths.prediction, "prediction")
    rest = [column for column in names if column not in (label, name, prediction, stream)]
    if label is None and rest:
        label = rest.pop()
        notes.append(f"The label is the last column, {quoted(label)}; --label chooses another.")
    if prediction:
        notes.append(f"{quoted(prediction)} is taken as your own model's prediction.")
    if label is None or not rest:
        raise UserError(f"it needs a label and a feature, but has only {listed(list(names))}")
    return Layout(label, name, prediction, stream, tuple(rest), notes)


def check_width(width: int, settings: Settings) -> None:
    if width > (limit := settings.fields.max_features):
        raise UserError(f"it has {width:,} feature columns, more than max_features ({limit:,})")


def to_decoded(
    layout: Layout,
    columns: dict[str, Any],
    batch: Batch,
    offsets: Sequence[int],
    refused: list[tuple[int, Problem]],
) -> Decoded:
    """`columns` holds the rows at `offsets`, by name. Labels and predictions are already plain."""
    numbers = np.full((len(layout.features), len(offsets)), np.nan)
    others = {}
    for place, name in enumerate(layout.features):
        if isinstance(columns[name], list):
            others[name] = columns[name]
        else:
            numbers[place] = columns[name]
    ids, bad = list(map(str, offsets)), {}
    own_ids: list[str | None] = [None] * len(ids) if layout.id else []
    for at, value in enumerate(columns[layout.id] if layout.id else ()):
        try:
            own_ids[at] = to_id(value, layout.id or "")
            ids[at] = own_ids[at] or ids[at]
        except BadRow as error:
            bad[at] = error.problem
    records = Records(
        offsets,
        ids,
        Block(layout.features, np.ascontiguousarray(numbers.T), others),
        columns[layout.label],
        columns[layout.prediction] if layout.prediction else None,
        batch.original,
        own_ids=own_ids or None,
    )
    streams = list(map(stream_name, columns[layout.stream])) if layout.stream else None
    if bad:
        good = [at for at in range(len(offsets)) if at not in bad]
        records, streams = records.take(good), streams and [streams[at] for at in good]
    return Decoded(batch, records, streams, refused + [(offsets[at], bad[at]) for at in bad])


def to_floats(column: Any) -> Floats:
    """A column of float64, with NaN for null. Arrow's own `to_numpy` would import pandas."""
    array = column.combine_chunks() if hasattr(column, "chunks") else column
    validity, data = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data or b"", np.float64, rows.stop)[rows]
    if not array.null_count:
        return values
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows]
    return np.where(valid, values, np.nan)
