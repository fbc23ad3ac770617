"""Finds a delimited file's separator, its header, and where its records begin."""

import csv
from collections import Counter
from typing import NamedTuple

from cmdrift.features.rows import positional_names
from cmdrift.features.values import spells_null, to_number
from cmdrift_worker.decode.files.lines import check_header
from cmdrift_worker.decode.files.numbers import readings
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings

_SAMPLE_LINES, _SAMPLE_COLUMNS = 200, 30


class Header(NamedTuple):
    delimiter: str
    names: list[str]
    lines: int  # before the first record
    notes: list[str]


def split_line(line: str, delimiter: str, quote: str = '"', escape: str | None = None) -> list[str]:
    reader = csv.reader(
        [line], delimiter=delimiter, quotechar=quote, escapechar=escape, skipinitialspace=True
    )
    try:
        return next(reader, [])
    except csv.Error:  # a cell of more than 128 KB
        return []


def find_header(head: list[str], label: str, options: FileSettings) -> Header:
    head = head[:_SAMPLE_LINES]
    delimiter = options.delimiter or _find_delimiter(head)
    rows = [[cell.strip() for cell in split_line(line, delimiter)] for line in head]
    width = _usual_width(rows)
    if width < 2:
        raise UserError("it has only one column; if it is CSV, set --delimiter")
    body = [row for row in rows if len(row) == width and any(row)]
    body = body[len(body) // 2 :]
    numeric = [at for at in range(width) if _is_numeric([row[at] for row in body[:20]])]
    # Every line may end in a separator, and spreadsheets keep empty columns at the right.
    filled = max((at + 1 for row in body for at in range(width) if row[at]), default=width)

    at = None if options.header is False else _header_row(rows, body, filled, numeric, label)
    if at is None and options.header:
        at = next(i for i, row in enumerate(rows) if len(row) == width and any(row))
    if at is None:
        numbered = (
            i for i, row in enumerate(rows) if len(row) == width and _has_number(row, numeric)
        )
        start, names = next(numbered, 0), list(positional_names(filled))
        notes = [f"The file has no header, so its columns are x1 to x{filled}."]
    else:
        start, names, notes = at, _names(rows[at], filled, width), []
    if titles := sum(map(any, rows[:start])):
        notes.append(f"Skipped {titles} line{'s' * (titles > 1)} above the table.")
    return Header(delimiter, names, start + (at is not None), notes)


def _is_number(cell: str) -> bool:
    return not spells_null(cell) and (to_number(cell) is not None or bool(readings(cell)))


def _is_numeric(cells: list[str]) -> bool:
    return 2 * sum(map(_is_number, cells)) > sum(not spells_null(cell) for cell in cells)


def _has_number(row: list[str], numeric: list[int]) -> bool:
    return any(_is_number(row[at]) for at in numeric if at < len(row))


def _usual_width(rows: list[list[str]]) -> int:
    counts = Counter(len(row) for row in rows if any(row))
    return max(counts, key=lambda width: (counts[width] * (width > 1), width), default=0)


def _find_delimiter(head: list[str]) -> str:
    """The one that cuts most lines alike, and of those, the one that lays most numbers bare."""

    def merit(delimiter: str) -> tuple[bool, bool, float, int]:
        rows = [split_line(line, delimiter) for line in head]
        width = _usual_width(rows)
        alike = [row for row in rows if len(row) == width > 1]
        cells = [cell for row in alike[-20:] for cell in row[:_SAMPLE_COLUMNS]]
        numbers = round(sum(map(_is_number, cells)) / max(1, len(cells)), 1)
        # A cut through "1,5" or "a;b" may fit every record, but not the first line.
        return len(alike) > len(rows) / 2, len(rows[0]) == width > 1, numbers, len(alike)

    merits = {delimiter: merit(delimiter) for delimiter in "\t;|,"}
    best = max(merits, key=merits.__getitem__)
    return " " if not merits[best][0] and merit(" ")[2] >= 0.5 else best


def _header_row(
    rows: list[list[str]], body: list[list[str]], width: int, numeric: list[int], label: str
) -> int | None:
    def fullness(at: int) -> int:
        return sum(map(bool, rows[at]))

    wide = [at for at in range(len(rows)) if fullness(at) > max(1, width / 2)]
    if not wide:
        return None
    first_record = next(
        (at for at in wide if 2 * sum(_has_number(rows[at], [c]) for c in numeric) > len(numeric)),
        wide[0] + 1,
    )
    for at in wide[:30]:
        if at <= first_record and label.casefold() in map(str.casefold, rows[at]):
            return at
    if above := [at for at in wide if at < first_record and not _has_number(rows[at], numeric)]:
        at = max(above, key=fullness)
        # Without numbers to go by: names do not come again as values.
        again = [
            any(row is not rows[at] and row[c] == cell for row in body)
            for c, cell in enumerate(rows[at][:width])
        ]
        return None if not numeric and all(again) else at
    row = rows[wide[0]]
    counted = row[:-1] == list(map(str, range(len(row) - 1)))  # as pandas names columns
    words = any(
        c < len(row) and to_number(row[c]) is None and not readings(row[c]) for c in numeric
    )
    unique = all(row[-1] != other[-1] for other in rows if other and other is not row)
    return wide[0] if unique and (words or (counted and len(row) > 2)) else None


def _names(row: list[str], filled: int, width: int) -> list[str]:
    check_header("".join(row))
    count = max(filled, *(at + 1 for at, cell in enumerate(row) if cell), 0)
    if len(row) < filled or count > width:
        raise UserError(f"its header names {len(row)} columns, but its rows have {width}")
    row = [row[0].removeprefix("# "), *row[1:count]]  # numpy writes its header as a comment
    return [name or f"column{at}" for at, name in enumerate(row, 1)]
