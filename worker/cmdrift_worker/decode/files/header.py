"""Finds how a delimited file is written, its header, and where its records begin."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

from cmdrift.features.rows import positional_names
from cmdrift.features.values import spells_null, to_number
from cmdrift_worker.decode.files.numbers import readings
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings

_SAMPLE_LINES, _SAMPLE_COLUMNS = 200, 30


class Dialect(NamedTuple):
    delimiter: str
    quote: str = '"'
    escape: str | None = None
    ending: str = ""  # of each line, as a spreadsheet that expects another delimiter leaves it
    header: str = ""  # the line, which comes again where files were joined
    parse: Callable[[str], list[str]] | None = None  # for ARFF
    special: str = ""  # characters that only `parse` understands

    def split(self, line: str) -> list[str]:
        reader = csv.reader(
            [line],
            delimiter=self.delimiter,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=True,
        )
        try:
            return next(reader, [])
        except csv.Error:  # a cell of more than 128 KB
            return []


class Header(NamedTuple):
    dialect: Dialect
    names: list[str]
    lines: int  # before the first record
    notes: list[str]


def find_header(head: list[str], label: str, options: FileSettings) -> Header:
    head = head[:_SAMPLE_LINES]
    dialect = _find_dialect(head, options.delimiter or _find_delimiter(head))
    head = [line.rstrip(dialect.ending) for line in head]
    rows = [[cell.strip() for cell in dialect.split(line)] for line in head]
    if (width := _usual_width(rows)) < 2:
        raise UserError("it is no table, or has only one column; if it is CSV, set --delimiter")
    whole = [at for at, row in enumerate(rows) if len(row) == width and any(row)]
    body = [rows[at] for at in whole[len(whole) // 2 :]]
    if not (options.format or options.delimiter) and 2 * sum(map(_is_cut, body)) > len(body):
        raise UserError("it looks like code or a log, with brackets; if it is CSV, set --format")
    numeric = [at for at in range(width) if _is_numeric([row[at] for row in body[:20]])]
    # Every line may end in a separator, and spreadsheets keep empty columns at the right.
    filled = max(at + 1 for row in body for at in range(width) if row[at])

    at = None if options.header is False else _header_row(rows, body, filled, numeric, label)
    if at is None and not options.header:
        filled_in = (at for at in whole if any(rows[at][1:]))
        start = next((at for at in filled_in if not _is_caption(rows[at], body, numeric)), 0)
        names = list(positional_names(filled))
        notes = [f"It has no header, so its columns are x1 to x{filled}; --header overrules that."]
    else:
        at = whole[0] if at is None else at
        names, notes, start = _names(rows[at], filled, width), [], at + 1
        if not _numbers(rows[at], numeric):
            dialect = dialect._replace(header=head[at])
        start += any(_is_caption(row, body, numeric) for row in rows[start : start + 1])
    if titles := sum(map(any, rows[:start])) - (at is not None):
        notes.append(f"Skipped {titles} line{'s' * (titles > 1)} above the records.")
    return Header(dialect, names, start, notes)


@lru_cache(maxsize=256)
def _is_number(cell: str) -> bool:
    return not spells_null(cell) and (to_number(cell) is not None or bool(readings(cell)))


def _is_numeric(cells: list[str]) -> bool:
    return 2 * sum(map(_is_number, cells)) > sum(not spells_null(cell) for cell in cells)


def _numbers(row: list[str], numeric: list[int]) -> int:
    return sum(_is_number(row[at]) for at in numeric if at < len(row))


def _words(row: list[str], numeric: list[int]) -> int:
    return sum(not (spells_null(row[at]) or _is_number(row[at])) for at in numeric if at < len(row))


def _is_cut(row: list[str]) -> bool:
    """Whether a bracket opens in one cell and closes in a later one."""
    return bool(re.search(r"[(\[{][^()\[\]{}\n]*+\n[^()\[\]{}]*+[)\]}]", "\n".join(row)))


def _is_caption(row: list[str], body: list[list[str]], numeric: list[int]) -> bool:
    """Such as a title or a row of units: words where numbers belong, and no record's value."""
    values = set(chain(*body)) - {"", "-"}
    return _words(row, numeric) > 0 and not any(cell in values or readings(cell) for cell in row)


def _usual_width(rows: list[list[str]]) -> int:
    counts = Counter(len(row) for row in rows if any(row))
    return max(counts, key=lambda width: (counts[width] * (width > 1), width), default=0)


def _find_delimiter(head: list[str]) -> str:
    """The one that cuts most lines alike, and of those, the one that lays most numbers bare."""

    def merit(delimiter: str) -> tuple[bool, bool, float, int]:
        rows = list(map(Dialect(delimiter).split, head))
        width = _usual_width(rows)
        alike = [row for row in rows if len(row) == width and any(row[1:])]
        cells = [cell for row in alike[-20:] for cell in row[:_SAMPLE_COLUMNS]]
        numbers = round(sum(map(_is_number, cells)) / max(1, len(cells)), 1)
        # A cut through "1,5" or "a;b" may fit every record, but not the first line.
        return len(alike) > len(rows) / 2, rows[0] in alike[:1], numbers, len(alike)

    merits = {delimiter: merit(delimiter) for delimiter in "\t;|,"}
    best = max(merits, key=merits.__getitem__)
    return " " if not merits[best][0] and merit(" ")[2] >= 0.5 else best


def _find_dialect(head: list[str], delimiter: str) -> Dialect:
    def most(pattern: str) -> bool:
        return 2 * sum(bool(re.search(pattern, line)) for line in head) > len(head)

    cut = re.escape(delimiter)
    quote = "'" if most(rf"""^[^"]*?(^|{cut}) ?'[^']*+'({cut}[^"]*+)?$""") else '"'
    ending = "".join(mark for mark in ";,|" if mark != delimiter and most(f"[{mark}]$"))
    return Dialect(delimiter, quote, ending=ending)


def _header_row(
    rows: list[list[str]], body: list[list[str]], width: int, numeric: list[int], label: str
) -> int | None:
    def fullness(at: int) -> int:
        return sum(map(bool, rows[at]))

    if not (wide := [at for at in range(len(rows)) if fullness(at) > max(1, width / 2)]):
        return None
    first_record = next(
        (at for at in wide if 2 * _numbers(rows[at], numeric) > len(numeric)), wide[0] + 1
    )
    for at in wide[:30]:
        if at <= first_record and label.casefold() in map(str.casefold, rows[at]):
            return at
    row = rows[wide[0]]
    is_unique = all(row[-1] != other[-1] for other in rows if other and other != row)
    above = [at for at in wide[:30] if at < first_record or not numeric]
    above = [at for at in above if not _numbers(rows[at], numeric)]
    if above := [at for at in above if _words(rows[at], numeric) or is_unique or not numeric]:
        at = max(above, key=fullness)
        # Names do not come again as values, unless as a whole header between joined files.
        others = [r for r in body if r is not rows[at] and (r != rows[at] or not numeric)]
        again = [
            any(r[c : c + 1] == [cell] for r in others) for c, cell in enumerate(rows[at]) if cell
        ]
        return at if 2 * sum(again) <= len(again) else None
    # Columns may be named by numbers: 0, 1, 2 as pandas does it, or years.
    counted = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 9]
    steps = [after - before for before, after in pairwise(counted)]
    is_counted = len(set(steps)) == 1 and steps[0] > 0 and len(counted) >= width - 1
    is_named = is_unique and (_words(row, numeric) or is_counted)
    return wide[0] if is_named or (is_counted and len(counted) > 3) else None


def _names(row: list[str], filled: int, width: int) -> list[str]:
    count = max(filled, *(at + 1 for at, cell in enumerate(row) if cell), 0)
    if len(row) < filled or count > width:
        raise UserError(f"its header names {len(row)} columns, but its rows have {width}")
    row = [row[0].removeprefix("# "), *row[1:count]]  # numpy writes its header as a comment
    return [name or f"Unnamed: {at}" for at, name in enumerate(row)]
