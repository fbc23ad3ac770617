"""CSV and TSV, and the data section of ARFF.

Arrow parses a clean chunk at once. Any other goes through `csv` a record at a time, so that each
bad record keeps its own bytes.
"""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from cmdrift.features.values import BadRow, Problem, spells_null
from cmdrift.results import Label
from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.decode.decoder import too_large
from cmdrift_worker.decode.files.header import find_header, split_line
from cmdrift_worker.decode.files.layout import (
    Column,
    Originals,
    Reading,
    check_width,
    lay_out,
    to_decoded,
    to_floats,
)
from cmdrift_worker.decode.files.lines import UNDECODED, WRONG_ENCODING, Lines
from cmdrift_worker.decode.files.numbers import Mark, decimal_marks, read_number
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings

_NULLS = ["", "?", "NA", "N/A", "n/a", "#N/A", "null", "NULL"]
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_MOST_LINES = 200  # of one record


class Dialect(NamedTuple):
    delimiter: str
    quote: str = '"'
    escape: str | None = None
    comment: str | None = None
    sparse: Callable[[str], list[str]] | None = None  # expands a line that is in braces


def read_csv(lines: Lines, settings: Settings, options: FileSettings) -> Reading:
    header = find_header(lines.head, settings.records.label or "label", options)
    lines.skip(header.lines)
    table = Table(lines, Dialect(header.delimiter), header.names, settings, options)
    return Reading(table.chunks(), table.layout.label, header.notes + table.layout.notes)


class Table:
    def __init__(
        self,
        lines: Lines,
        dialect: Dialect,
        names: list[str],
        settings: Settings,
        options: FileSettings,
    ) -> None:
        self.layout = lay_out(names, settings, options)
        check_width(len(self.layout.features), settings)
        self._lines, self._dialect, self._names = lines, dialect, names
        self._max_bytes = settings.records.max_message_bytes
        csv.field_size_limit(max(csv.field_size_limit(), self._max_bytes))
        rows = [split_line(line, *dialect[:3]) for line in self._records(lines.head)]
        rows = [row for row in rows if len(row) >= len(names)]
        sample = dict(zip(names, zip(*rows, strict=False), strict=False))
        cells = {name: sample.get(name, ()) for name in self.layout.features}
        self._marks: dict[str, Mark | None] = dict.fromkeys(cells, options.decimal)
        if not options.decimal:
            self._marks = decimal_marks(dict(cells), dialect.delimiter)
        self._mark: Mark = "comma" if set(self._marks.values()) == {"comma"} else "point"
        self._spare = mode(map(len, rows)) - len(names) if rows else 0  # empty cells at line ends
        # Arrow reads these as numbers, and fails if that is wrong. They are revised as we go.
        self._numeric = {name for name in cells if self._looks_plain(name, cells[name][:20])}

    def chunks(self) -> Iterator[Decoded]:
        start = 0
        for lines in filter(None, map(self._records, self._lines.chunks())):
            decoded = self._decode(lines, start)
            start += len(decoded.batch.offsets)
            yield decoded

    def _decode(self, lines: list[str], start: int) -> Decoded:
        problems: dict[int, Problem] = {}
        if (cells := self._parse_clean(lines)) is None:
            lines, cells = self._parse_each(lines, problems)
        originals = Originals(len(lines), lambda at: self._lines.original(lines[at]))
        batch = Batch(range(start, start + len(lines)), [], originals, [])
        good = (
            [o for o in batch.offsets if o - start not in problems] if problems else batch.offsets
        )
        refused = [(start + at, problem) for at, problem in problems.items()]
        return to_decoded(self.layout, self._convert(cells), batch, good, refused)

    def _records(self, lines: list[str]) -> list[str]:
        """Without comments, and without the rows of bare separators that spreadsheets leave."""
        if comment := self._dialect.comment:
            lines = [line for line in lines if not line.lstrip().startswith(comment)]
        separators, empty = f"{self._dialect.delimiter} \t", 2 * self._dialect.quote
        return [
            line
            for line in lines
            if (rest := line.strip(separators))
            and (rest[:2] != empty or rest.replace(empty, "").strip(separators))
        ]

    def _looks_plain(self, name: str, cells: Any) -> bool:
        mark = "," if self._mark == "comma" else r"\."
        number = re.compile(rf"\s*[-+]?[0-9]*{mark}?[0-9]*([eE][-+]?[0-9]+)?\s*")
        plain = (cell in _NULLS or number.fullmatch(cell) for cell in cells)
        return self._marks[name] in (self._mark, None) and all(plain)

    def _parse_clean(self, lines: list[str]) -> dict[str, Column] | None:
        """The columns, if each line is one well-formed record."""
        delimiter, quote, escape, _, sparse = self._dialect
        text = "\n".join(lines)
        if (
            max(map(len, lines)) * 4 > self._max_bytes
            or (quote in text and (text.count(quote) % 2 or f"{delimiter} {quote}" in text))
            or (sparse and "{" in text)
            or delimiter == " "
        ):
            return None
        kinds = [pa.float64() if name in self._numeric else pa.string() for name in self._names]
        types = {str(at): kind for at, kind in enumerate(kinds + [pa.null()] * self._spare)}
        try:
            data = text.encode()
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=list(types)
                ),
                arrow_csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char=quote,
                    escape_char=escape or False,
                    newlines_in_values=True,
                ),
                arrow_csv.ConvertOptions(
                    column_types=types,
                    null_values=_NULLS,
                    decimal_point="," if self._mark == "comma" else ".",
                ),
            )
        except (pa.ArrowInvalid, UnicodeError):
            return None
        if table.num_rows != len(lines):
            return None
        return {
            name: to_floats(column) if name in self._numeric else column.to_pylist()
            for name, column in zip(self._names, table.columns, strict=False)
        }

    def _parse_each(
        self, lines: list[str], problems: dict[int, Problem]
    ) -> tuple[list[str], dict[str, Column]]:
        """The text of each record, and the columns of the good ones."""
        records, rows, at = [], [], 0
        while at < len(lines):
            span = self._span(lines, at)
            records.append("\n".join(lines[at : at + span]))
            at += span
            try:
                rows.append(self._cells(records[-1]))
            except BadRow as error:
                problems[len(records) - 1] = error.problem
        columns = map(list, zip(*rows, strict=True)) if rows else ([] for _ in self._names)
        return records, dict(zip(self._names, columns, strict=True))

    def _span(self, lines: list[str], at: int) -> int:
        """How many lines a record takes. A quote that is never closed costs only its own line."""
        delimiter, quote, escape = self._dialect[:3]
        if lines[at].count(quote) % 2 == 0:
            return 1
        near = lines[at : at + _MOST_LINES]
        following = chain(near, self._lines.peek(_MOST_LINES - len(near)))
        reader = csv.reader(
            following, delimiter=delimiter, quotechar=quote, escapechar=escape, strict=True
        )
        with suppress(csv.Error):
            if len(next(reader)) == len(self._names) + self._spare:
                if (beyond := reader.line_num - len(near)) > 0:
                    lines += self._lines.peek(beyond)
                    self._lines.skip(beyond)
                return reader.line_num
        return 1

    def _cells(self, record: str) -> list[str]:
        dialect, width = self._dialect, len(self._names)
        if len(self._lines.original(record)) > self._max_bytes:
            raise too_large(self._max_bytes)
        if not record.isascii() and UNDECODED.search(record):
            raise BadRow("undecodable", None, f"it is in another encoding; {WRONG_ENCODING}")
        if dialect.sparse and record.lstrip().startswith("{"):
            return dialect.sparse(record)
        # An open quote would swallow this line break.
        cells = split_line(f"{record}\n", *dialect[:3])
        if cells and cells[-1].endswith("\n") and not record.endswith(dialect.quote):
            raise BadRow("undecodable", None, "it has a quote that is never closed")
        if len(cells) < width or "".join(cells[width:]).strip():
            detail = f"it has {len(cells):,} cells, but the file has {width:,} columns"
            raise BadRow("undecodable", None, detail)
        return cells[:width]

    def _convert(self, cells: dict[str, Any]) -> dict[str, Any]:
        layout, columns = self.layout, dict(cells)
        for name in layout.features:
            if isinstance(cells[name], list):
                columns[name] = self._feature(name, cells[name])
        for name in filter(None, (layout.label, layout.prediction)):
            labels = {cell: _label(cell) for cell in set(cells[name])}
            columns[name] = list(map(labels.__getitem__, cells[name]))
        for name in filter(None, (layout.id, layout.stream)):
            columns[name] = list(map(str.strip, cells[name]))
        return columns

    def _feature(self, name: str, cells: list[str]) -> Column:
        mark = self._marks[name]
        if mark != "comma":
            with suppress(ValueError):
                return np.array(cells, dtype=np.float64)
        values = {cell: read_number(cell, mark) for cell in set(cells)}
        words = [cell for cell, value in values.items() if cell is value and cell not in _NULLS]
        if len(words) > 10 or 0 < len(words) == len(values):
            self._numeric.discard(name)
        kept = {cell: value for cell, value in values.items() if not spells_null(cell)}
        return list(map(kept.get, cells))


def _label(cell: str) -> Label | None:
    """Text has no types, so whole numbers are taken as the numbers that other formats give."""
    cell = cell.strip()
    return None if spells_null(cell) else int(cell) if _INTEGER.fullmatch(cell) else cell
