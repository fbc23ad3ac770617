"""Which column is which, and how a chunk of columns becomes records."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from cmdrift.features.infer import is_insisted_on, listed
from cmdrift.features.rows import Block
from cmdrift.features.values import MAX_TEXT, BadRow, Problem, quoted
from cmdrift.numeric.arrays import Floats
from cmdrift.performance.scores import to_score
from cmdrift.results import UserScore
from cmdrift.stream.records import Originals, Records, Source
from cmdrift.stream.times import to_time
from cmdrift_worker.decode.batch import Decoded, stream_name, to_id
from cmdrift_worker.decode.files.lines import UNDECODED, WRONG_ENCODING
from cmdrift_worker.decode.formats.json import parse_json
from cmdrift_worker.decode.score_fields import WHOLE, gathered, score_fields
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings, LabelFileSettings
from cmdrift_worker.settings.processing import Settings

Column = Floats | list[Any]
_ROW_NUMBERS = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")  # as pandas names its index
_TIME_NAME = re.compile(r"time|date|(\b|_)(at|on|ts|day|when)$", re.IGNORECASE)


class Layout(NamedTuple):
    """The names of the columns with a part to play, as the file spells them."""

    label: str | None  # None if the labels are elsewhere
    id: str | None
    prediction: str | None
    time: str | None
    stream: str | None
    features: tuple[str, ...]  # with the score's columns, which are read as features are
    categorical: frozenset[str]  # as the file declares
    notes: list[str]
    scores: dict[str, str]  # the class of each of those
    parse: Callable[[bytes], Any] = parse_json  # a record's fields, from its original bytes
    has_cells: bool = False  # then those are all text


Reading = tuple[Layout, Iterator[Decoded]]  # what a format's reader gives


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

    def column(wanted: str | None, flag: str, is_needed: bool) -> str | None:
        found = find_column(wanted, names) if wanted else None
        if wanted and is_needed and not found:
            columns = listed([name[:MAX_TEXT] for name in names])
            raise UserError(f"it has no column {quoted(wanted)} for {flag}; it has {columns}")
        return found

    paths, notes = settings.records, list[str]()
    is_records = not isinstance(options, LabelFileSettings)
    is_joined = bool(not is_records or paths.labels_topic)
    has_labels = not is_records or not (is_joined or settings.fields.task == "unlabelled")
    if is_records and paths.stream_by == "key" and not options.stream_column:
        raise UserError("a file has no keys; name the column of streams with --stream-column")
    label = column(paths.label, "--label", has_labels)
    found = (
        column(paths.id, "--id", paths.id != "id" or is_joined),
        column(paths.prediction, "--prediction", is_records and paths.prediction != "prediction"),
        column(paths.time, "--time", is_records),
        column(options.stream_column, "--stream-column", True),
    )
    name, prediction, time, stream = (None if each == label else each for each in found)
    wanted = score_fields(paths.score, names) if paths.score else {}
    if paths.score and not wanted:
        column(paths.score, "--score", is_records)
    scores = {n: c for each, c in wanted.items() if (n := column(each, "--score", is_records))}
    rest = [each for each in names if each not in found and each not in scores]
    index = [
        n for n in filter(_ROW_NUMBERS.fullmatch, rest) if not is_insisted_on(n, settings.fields)
    ]
    rest = [each for each in rest if each not in index]
    if not paths.label:
        label = _guess_label(rest, is_records, notes) if has_labels else find_column("label", rest)
    features = tuple(each for each in rest if each != label)
    if is_records and not features:
        raise UserError(
            f"it needs {'a label and ' * has_labels}a feature, but has only {listed(list(names))}"
        )
    if index:
        notes.append(f"Leaving out {quoted(index[0])}, an index; --keep overrules that.")
    if prediction:
        notes.append(f"{quoted(prediction)} is taken as your own model's prediction.")
    parts = label, name, prediction, time, stream, (*features, *scores)
    return Layout(*parts, frozenset(declared), notes, scores)


def _guess_label(names: list[str], is_records: bool, notes: list[str]) -> str:
    label, how = usual_label(names), "the column"
    if not label:
        last = names[-1:] if is_records else [n for n in names if not _TIME_NAME.search(n)]
        if len(last) != 1:
            raise UserError("it has no column 'label'; name the label with --label")
        label, how = last[0], "the last column," if is_records else how
    if label.casefold() != "label":
        notes.append(f"The label is {how} {quoted(label)}; --label chooses another.")
    return label


def check_width(width: int, settings: Settings) -> None:
    if width > (limit := settings.fields.max_features):
        raise UserError(f"it has {width:,} feature columns, more than max_features ({limit:,})")


def to_decoded(
    layout: Layout,
    columns: dict[str, Any],
    offsets: Sequence[int],
    original: Callable[[int], bytes],
    refused: dict[int, Problem],
) -> Decoded:
    """`columns` holds the rows at `offsets`, by name. Labels and predictions are already plain."""
    features = layout.features[: len(layout.features) - len(layout.scores)]
    numbers = np.full((len(features), len(offsets)), np.nan)
    others = {}
    for place, name in enumerate(features):
        if isinstance(columns[name], list):
            others[name] = columns[name]
        else:
            numbers[place] = columns[name]
    bad: dict[int, Problem] = {}

    def converted(name: str, convert: Callable[[Any, str], Any]) -> list[Any]:
        values = [None] * len(offsets)
        for at, value in enumerate(columns[name]):
            try:
                values[at] = convert(value, name)
            except BadRow as error:
                bad[at] = error.problem
        return values

    own_ids = converted(layout.id, to_id) if layout.id else None
    ids = list(map(str, offsets))
    records = Records(
        offsets,
        [own or row for own, row in zip(own_ids, ids, strict=True)] if own_ids else ids,
        Block(features, numbers.T.copy(), others, categorical=layout.categorical),
        columns[layout.label] if layout.label else [None] * len(offsets),
        columns[layout.prediction] if layout.prediction else None,
        Originals(original, offsets),
        own_ids=own_ids,
        times=converted(layout.time, to_time) if layout.time else None,
        streams=list(map(stream_name, columns[layout.stream])) if layout.stream else None,
        scores=_scores(layout.scores, columns) if layout.scores else None,
    )
    refused = refused | {offsets[at]: problem for at, problem in bad.items()}
    letters = [(Source(offset, original(offset)), refused[offset]) for offset in refused]
    return Decoded(records.without(set(bad)), letters, [], max([*offsets[-1:], *refused]))


def _scores(fields: dict[str, str], columns: dict[str, Column]) -> list[UserScore | None]:
    cells = (c if isinstance(c, list) else c.tolist() for c in map(columns.__getitem__, fields))
    rows = (
        next(cells)
        if WHOLE in fields.values()
        else (gathered(fields, r) for r in zip(*cells, strict=True))
    )
    return list(map(to_score, rows))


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
