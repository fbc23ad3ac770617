"""Which column is which, and how a chunk of columns becomes records."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from cmdrift.features.infer import is_insisted_on, listed
from cmdrift.features.rows import Block
from cmdrift.features.values import MAX_TEXT, BadRow, Problem, quoted
from cmdrift.numeric.arrays import Floats
from cmdrift.stream.records import Originals as RecordOriginals
from cmdrift.stream.records import Records, Source
from cmdrift_worker.decode.batch import Batch, Decoded, stream_name, to_id
from cmdrift_worker.decode.files.lines import UNDECODED, WRONG_ENCODING
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings

Column = Floats | list[Any]
_ROW_NUMBERS = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")  # as pandas names its index


class Layout(NamedTuple):
    """The names of the columns with a part to play, as the file spells them."""

    label: str
    id: str | None
    prediction: str | None
    stream: str | None
    features: tuple[str, ...]
    categorical: frozenset[str]  # as the file declares
    notes: list[str]


Reading = tuple[Layout, Iterator[Decoded]]  # what a format's reader gives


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
    folded = normalize("NFC", wanted).casefold()
    alike = (name for name in names if normalize("NFC", name).strip().casefold() == folded)
    return wanted if wanted in names else next(alike, None)


def usual_label(names: Sequence[str]) -> str | None:
    """The column whose name says that it is the label."""
    found = list(filter(None, (find_column(name, names) for name in ("class", "target"))))
    if (label := find_column("label", names)) or len(found) < 2:
        return label or next(iter(found), None)
    raise UserError(f"it has both {listed(found)}; name the label with --label")


def lay_out(
    names: Sequence[str], settings: Settings, options: FileSettings, declared: Collection[str] = ()
) -> Layout:
    if UNDECODED.search("".join(names)):
        raise UserError(f"its header is not in the expected encoding; {WRONG_ENCODING}")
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
    others = (paths.id, paths.prediction, options.stream_column)
    free = [name for name in names if name not in others]
    label = required(paths.label, "--label") if paths.label else usual_label(free)
    stream = options.stream_column and required(options.stream_column, "--stream-column")
    name, prediction = optional(paths.id, "id"), optional(paths.prediction, "prediction")
    rest = [column for column in names if column not in (label, name, prediction, stream)]
    if label is None and rest:
        label = rest.pop()
        notes.append(f"The label is the last column, {quoted(label)}; --label chooses another.")
    elif label and not paths.label and label.casefold() != "label":
        notes.append(f"The label is the column {quoted(label)}; --label chooses another.")
    if index := [
        n for n in filter(_ROW_NUMBERS.fullmatch, rest) if not is_insisted_on(n, settings.fields)
    ]:
        rest = [column for column in rest if column not in index]
        notes.append(f"Leaving out {quoted(index[0])}, an index; --keep overrules that.")
    if prediction:
        notes.append(f"{quoted(prediction)} is taken as your own model's prediction.")
    if label is None or not rest:
        raise UserError(f"it needs a label and a feature, but has only {listed(list(names))}")
    return Layout(label, name, prediction, stream, tuple(rest), frozenset(declared), notes)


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
        Block(
            layout.features, np.ascontiguousarray(numbers.T), others, categorical=layout.categorical
        ),
        columns[layout.label],
        columns[layout.prediction] if layout.prediction else None,
        RecordOriginals(batch.original, offsets),
        own_ids=own_ids or None,
    )
    if layout.stream:
        records = records._replace(streams=list(map(stream_name, columns[layout.stream])))
    refused = refused + [(offsets[at], bad[at]) for at in bad]
    letters = [(Source(offset, batch.original(offset)), problem) for offset, problem in refused]
    return Decoded(records.without(set(bad)), letters, [], batch.offsets[-1])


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
