"""CSV and TSV, and the data section of ARFF.

Arrow parses a clean chunk at once. Any other goes through `csv` a record at a time, so that each
bad record keeps its own bytes.
"""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from cmdrift.features.values import BadRow, Problem, is_missing, null_cells, quoted, spells_null
from cmdrift.results import Label
from cmdrift_worker.decode.batch import Decoded
from cmdrift_worker.decode.decoder import too_large
from cmdrift_worker.decode.files.header import Dialect, find_header
from cmdrift_worker.decode.files.layout import (
    Column,
    Reading,
    check_width,
    lay_out,
    to_decoded,
    to_floats,
)
from cmdrift_worker.decode.files.lines import UNDECODED, WRONG_ENCODING, Lines
from cmdrift_worker.decode.files.numbers import Mark, are_amounts, decimal_marks, read_number
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings

LineOf = Callable[[int], str]  # the text of a chunk's nth good record
_NULLS = ["", "?", "NA", "N/A", "n/a", "#N/A", "null", "NULL"]
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_TOTAL = re.compile(r"\W*(grand )?(totals?|sum)\W*[,;|\t]", re.IGNORECASE)
_UNLABELLED = "A label {} is taken as missing. If it is a class, quote it, or for NA set --na text."
_MOST_LINES = 200  # of one record


def read_csv(lines: Lines, settings: Settings, options: FileSettings) -> Reading:
    header = find_header(lines.head, settings.records.label or "label", options)
    lines.skip(header.lines)
    table = Table(lines, header.dialect, header.names, settings, options, {})
    table.layout.notes[:0] = header.notes
    return table.layout, table.chunks()


class Table:
    def __init__(
        self,
        lines: Lines,
        dialect: Dialect,
        names: list[str],
        settings: Settings,
        options: FileSettings,
        declared: Mapping[str, list[str]],  # the categories of some columns
    ) -> None:
        layout = lay_out(names, settings, options, declared)
        self.layout = layout._replace(parse=self._fields, has_cells=True)
        check_width(len(self.layout.features), settings)
        self._lines, self._dialect, self._names = lines, dialect, names
        self._max_bytes = settings.records.max_message_bytes
        csv.field_size_limit(max(csv.field_size_limit(), self._max_bytes))
        self._doubts_labels = options.na is None
        rows = []
        for line in self._records(lines.head):
            with suppress(BadRow):
                rows.append(self._cells(line))
        sample = dict.fromkeys(names, ()) | dict(zip(names, zip(*rows, strict=False), strict=False))
        cells: dict[str, tuple[str, ...]] = {name: sample[name] for name in self.layout.features}
        targets = filter(None, (self.layout.label, self.layout.prediction))
        spelled = cells | {name: sample[name] for name in targets if are_amounts(sample[name])}
        self._marks: dict[str, Mark | None] = dict.fromkeys(spelled, options.decimal)
        if not options.decimal:
            self._marks = decimal_marks(spelled, dialect.delimiter)
        self._mark: Mark = "comma" if set(self._marks.values()) == {"comma"} else "point"
        self._spare = mode(map(len, rows)) - len(names) if rows else 0  # empty cells at line ends
        # Arrow reads these as numbers, and fails if that is wrong. They are revised as we go.
        self._numeric = {name for name in cells if self._looks_plain(name, cells[name])}
        # Words such as NA that do not mean missing in a column, even without quotes.
        self._kept = {name: set(filter(spells_null, declared.get(name, ()))) for name in names}
        for name in sample.keys() - self._numeric - declared.keys():
            is_code = "NA" not in null_cells({"NA", *sample[name]})
            if options.na == "text" or (is_code and not options.na):
                self._kept[name].add("NA")
        self._numeric -= {name for name in names if self._kept[name]}

    def chunks(self) -> Iterator[Decoded]:
        start = 0
        for lines in filter(None, map(self._records, self._lines.chunks())):
            is_total = _TOTAL.match(lines[-1]) and not any(map(_TOTAL.match, lines[:-1]))
            if is_total and len(lines) > 1 and not self._lines.peek(1):
                self.layout.notes.append(f"Skipped its last line, {quoted(lines.pop())}.")
            decoded = self._decode(lines, start)
            start = (decoded.last_offset or 0) + 1
            yield decoded

    def _decode(self, lines: list[str], start: int) -> Decoded:
        problems: dict[int, Problem] = {}
        if (cells := self._parse_clean(lines)) is None:
            lines, cells = self._parse_each(lines, problems)
        good: Sequence[int] = range(start, start + len(lines))
        refused = {start + at: problem for at, problem in problems.items()}
        good = [offset for offset in good if offset not in refused] if refused else good
        columns = self._convert(cells, lambda row: lines[good[row] - start])
        original = self._lines.original
        return to_decoded(self.layout, columns, good, lambda o: original(lines[o - start]), refused)

    def _records(self, lines: list[str]) -> list[str]:
        """Without comments, repeats of the header, and rows of bare separators or rules."""
        dialect = self._dialect
        if dialect.parse:
            return [line for line in lines if not line.lstrip().startswith("%")]
        if dialect.ending:
            lines = [line.rstrip(dialect.ending) for line in lines]
        filler = f"{dialect.delimiter}{dialect.quote} \t-+=:|`\ufeff"
        no_record = "", dialect.header.strip(filler)
        return [x for x in lines if x.strip(filler) not in no_record or x.count(dialect.quote) % 2]

    def _looks_plain(self, name: str, cells: Sequence[str]) -> bool:
        mark = "," if self._mark == "comma" else r"\."
        number = re.compile(rf" *[-+]?{mark}?[0-9]+{mark}?[0-9]*([eE][-+]?[0-9]+)? *")
        first = [*islice((cell for cell in cells if cell not in _NULLS), 20)] or filter(None, cells)
        return self._marks[name] in (self._mark, None) and all(map(number.fullmatch, first))

    def _parse_clean(self, lines: list[str]) -> dict[str, Column] | None:
        """The columns, if each line is one well-formed record."""
        delimiter, quote, escape = self._dialect[:3]
        text = "\n".join(lines)
        if (
            max(map(len, lines)) * 4 > self._max_bytes
            or (quote in text and (text.count(quote) % 2 or f"{delimiter} {quote}" in text))
            or any(mark in text for mark in self._dialect.special)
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
                rows.append(self._cells(records[-1])[: len(self._names)])
            except BadRow as error:
                problems[len(records) - 1] = error.problem
        columns = map(list, zip(*rows, strict=True)) if rows else ([] for _ in self._names)
        return records, dict(zip(self._names, columns, strict=True))

    def _span(self, lines: list[str], at: int) -> int:
        """How many lines a record takes. A quote that is never closed costs only its own line."""
        delimiter, quote, escape = self._dialect[:3]
        if lines[at].count(quote) % 2 == 0 or self._dialect.parse:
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
        # An open quote would swallow this line break.
        cells = dialect.parse(record) if dialect.parse else dialect.split(f"{record}\n")
        if cells and cells[-1].endswith("\n") and not record.endswith(dialect.quote):
            raise BadRow("undecodable", None, "it has a quote that is never closed")
        if len(cells) < width or "".join(cells[width:]).strip():
            detail = f"it has {len(cells):,} cells, but the file has {width:,} columns"
            raise BadRow("undecodable", None, detail)
        return cells

    def _fields(self, original: bytes) -> dict[str, str]:
        return dict(zip(self._names, self._cells(self._lines.text(original)), strict=False))

    def _convert(self, cells: dict[str, Any], line_of: LineOf) -> dict[str, Any]:
        layout, columns = self.layout, dict(cells)
        for name in layout.features:
            if isinstance(cells[name], list):
                columns[name] = self._feature(name, cells[name], line_of)
        for name in filter(None, (layout.label, layout.prediction)):
            labels = {cell: _label(cell) for cell in set(cells[name])}
            if name in self._marks:
                texts = [cell for cell in labels if isinstance(labels[cell], str)]
                labels |= {cell: read_number(cell.strip(), self._marks[name]) for cell in texts}
            columns[name] = self._column(name, cells[name], labels, line_of)
        for name in filter(None, (layout.id, layout.stream)):
            columns[name] = list(map(str.strip, cells[name]))
        if layout.time:
            columns[layout.time] = [None if spells_null(c) else c for c in cells[layout.time]]
        labels = cells[layout.label or layout.id or layout.features[0]]
        for cell in set(labels).intersection(self._names if self._dialect.header else ()):
            pairs = zip(self._names, self._cells(line_of(labels.index(cell))), strict=False)
            if sum(name != cell.strip() in self._names for name, cell in pairs) > 1:
                raise UserError("it has a second header, with the columns in another order")
        return columns

    def _feature(self, name: str, cells: list[str], line_of: LineOf) -> Column:
        mark = self._marks[name]
        if mark != "comma" and not self._kept[name]:
            with suppress(ValueError):
                return np.array(cells, dtype=np.float64)
        is_declared = name in self.layout.categorical
        values = {cell: cell if is_declared else read_number(cell, mark) for cell in set(cells)}
        words = [cell for cell, value in values.items() if cell is value and cell not in _NULLS]
        if len(words) > 10 or 0 < len(words) == len(values):
            self._numeric.discard(name)
        return self._column(name, cells, values, line_of)

    def _column(
        self, name: str, cells: list[str], values: dict[str, Any], line_of: LineOf
    ) -> list[Any]:
        """The cells' values. A word such as NA is missing, unless it is quoted or kept."""
        values |= dict.fromkeys(filter(is_missing, values))
        nulls = (cell for cell in values if values[cell] and spells_null(cell))
        words = {cell for cell in nulls if cell.strip() not in self._kept[name]}
        column = list(map(values.__getitem__, cells))
        for at, cell in enumerate(cells if words else ()):
            if cell in words and not self._is_quoted(name, cell, line_of(at)):
                column[at] = None
                if name == self.layout.label and self._doubts_labels:
                    self._doubts_labels = False
                    self.layout.notes.append(_UNLABELLED.format(cell.strip()))
        return column

    def _is_quoted(self, name: str, cell: str, record: str) -> bool:
        """No parser tells, so the text in quotes is changed, to see if this cell changes."""
        changed = record.replace(f'"{cell}"', '"_"').replace(f"'{cell}'", "'_'")
        return changed != record and self._cells(changed)[self._names.index(name)] != cell


def _label(cell: str) -> Label:
    """Text has no types, so whole numbers are taken as the numbers that other formats give."""
    cell = cell.strip()
    return int(cell) if _INTEGER.fullmatch(cell) else cell
