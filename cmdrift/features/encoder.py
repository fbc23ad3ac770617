"""Rows of named values as the engine's columns."""

import math
import struct
from collections.abc import Callable, Collection, Iterable
from itertools import chain, compress, count, repeat
from operator import itemgetter
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from cmdrift.config.features import FeatureConfig, matches
from cmdrift.features.infer import STOPPED, Field, is_dropped, listed
from cmdrift.features.layout import Layout, laid_out
from cmdrift.features.rows import Block, Features, Row, named, pick, positional_names, row_at
from cmdrift.features.values import MAX_TEXT, Problem, is_missing, quoted, to_category, to_number
from cmdrift.numeric.arrays import Flags, Floats, Ints, State

_UNREADABLE = (ValueError, TypeError, OverflowError)
_MISSING, _UNKNOWN = -1, -2  # in place of a category's column
_NONE_HOT = np.empty((0, 0), np.int64)


class Encoded(NamedTuple):
    values: Floats  # (rows, width); NaN for a missing number
    missing: Flags | None  # (rows, used fields), or None if no value is missing
    problems: dict[int, Problem]  # by row
    novel: set[int]  # rows with a field that the schema could take up
    uncoded: set[int]  # rows with a category that it could


class Encoder:
    """A stream's fields. New columns are added at the end; `encode` changes nothing."""

    def __init__(self, fields: list[Field], length: int | None, config: FeatureConfig) -> None:
        self.length = length  # of rows that come as lists
        self.config = config
        self.set_fields(fields)

    def state(self) -> State:
        return {"fields": msgspec.to_builtins(list(self.fields.values())), "length": self.length}

    @classmethod
    def from_state(cls, state: State, config: FeatureConfig) -> Self:
        return cls(msgspec.convert(state["fields"], list[Field]), state["length"], config)

    def set_fields(self, fields: list[Field]) -> None:
        """Take fields that already have their columns."""
        self.fields = {field.name: field for field in fields}
        used = sorted((f for f in self.fields.values() if f.used), key=lambda f: f.name)
        self._numeric = sorted((f for f in used if f.kind != "category"), key=lambda f: f.columns)
        self._categorical = [field for field in used if field.kind == "category"]
        self.used = [field.name for field in self._numeric + self._categorical]
        # A row with none of these is not of this stream.
        self.expected = {n for n, f in self.fields.items() if f.used or f.reason == STOPPED}
        self.width = sum(len(field.columns) for field in used)
        self._names = tuple(field.name for field in self._numeric)
        self._layout, self._packing = Layout.of(self._numeric), f"{len(self._names)}d"
        self._is_rescaled = any((f.center, f.spread) != (0.0, 1.0) for f in self._numeric)
        self._is_unmarked = np.array([field.mark is None for field in self._numeric], bool)
        self.marks = [field.mark for field in self._numeric if field.mark is not None]
        self.late_columns = [field.columns[0] for field in self._numeric if field.marks_presence]
        self._known = {name for name, field in self.fields.items() if field.kind != "unseen"}
        self._columns = {
            field.name: dict(zip(field.categories, field.columns, strict=True))
            for field in self._categorical
        }
        self._words = {f.name: set(f.categories) for f in self._numeric if f.categories}
        # Columns that are 1 in some rows and 0 in the rest, and may go once no row has them.
        indicators = [column for field in self._categorical for column in field.columns]
        indicators += [f.columns[1] for f in self._numeric if f.mark and not f.marks_presence]
        self.indicators = np.array(sorted(indicators), np.int64)
        self._getter: Callable[[Any], Any] = self._few_numbers
        if len(self._names) > 1:
            self._getter = itemgetter(*self._names)
        self._sources: tuple[tuple[str, ...], list[int]] = ((), [])

    def add_fields(self, fields: list[Field], marks_presence: bool = False) -> None:
        """A new column is 0 in past rows, so a field that they lack is marked where present."""
        for field in fields:
            if field.kind in ("number", "boolean"):
                field.columns = list(range(self.width, self.width + 1 + marks_presence))
                field.marks_presence = marks_presence
                self.width += len(field.columns)
        self.set_fields([*self.fields.values(), *fields])

    def unmarked_gaps(self, missing: Flags) -> Flags:
        """Which numbers are missing and have no mark yet, in one row or in many."""
        gaps: Flags = missing[..., : len(self._numeric)] & self._is_unmarked
        return gaps

    def add_marks(self, missing: Flags, row: int) -> Flags:
        """Give a mark to the numbers that one of some rows lacks. Returns the new columns."""
        gaps = self.unmarked_gaps(missing[row])
        for column, field in enumerate(compress(self._numeric, gaps), self.width):
            field.columns.append(column)
        self.set_fields(list(self.fields.values()))
        return missing[:, np.flatnonzero(gaps)]

    def add_categories(self, row: dict[str, Any]) -> list[Field]:
        """Give a column to each new category of a row. Returns the fields that grew."""
        grown = []
        for field in self._categorical:
            category, columns = to_category(row.get(field.name)), self._columns[field.name]
            if category is not None and category not in columns and self.has_room(field):
                columns[category] = self.width
                field.categories.append(category)
                field.columns.append(self.width)
                self.width += 1
                grown.append(field)
        if grown:
            self.indicators = np.append(self.indicators, range(self.width - len(grown), self.width))
        return grown

    def is_declared(self, name: str, declared: Collection[str]) -> bool:
        """Whether the source or the settings make a field one of categories."""
        return name in declared or matches(name, self.config.categorical)

    def misfits(self, row: dict[str, Any]) -> list[Field]:
        """The numeric fields in which a row has text that does not count as missing."""
        return [
            field
            for field in self._numeric
            if self._number(row.get(field.name), field.name) is None
        ]

    def has_room(self, field: Field) -> bool:
        config, width = self.config, self.width - len(self.marks)
        return len(field.columns) < config.max_categories and width < 2 * config.max_features

    def new_fields(self, row: dict[str, Any]) -> list[str]:
        """A row's fields that have a value, and that the schema has not judged."""
        if len(self._known) >= 2 * self.config.max_features:
            return []
        names = row.keys() - self._known
        new = [name for name in names if len(name) <= MAX_TEXT and not is_missing(row[name])]
        if self.config.drop or self.config.features:
            return [name for name in new if not is_dropped(name, self.config)]
        return new

    def encode(self, features: Features) -> Encoded:
        problems: dict[int, Problem] = {}
        novel: set[int] = set()
        uncoded: set[int] = set()
        if isinstance(features, Block) and self._has_strangers(features):
            features = [row_at(features, at) for at in range(len(features))]
        if isinstance(features, list):
            features = self._same_shape(features, problems)
        if isinstance(features, Block):
            numbers, column = self._read_block(features, problems, novel), features.column
        else:
            rows: list[Any] = features
            numbers = self._read_rows(rows, problems, novel)
            column = lambda name: [row.get(name) for row in rows]  # noqa: E731

        known = np.isfinite(numbers)
        hot = _NONE_HOT
        if self._categorical:
            hot = np.array([self._hot(f, column(f.name), uncoded) for f in self._categorical])
            known = np.concatenate((known, hot.T != _MISSING), axis=1)
        values = self._laid_out(numbers, hot)
        missing = None if np.count_nonzero(known) == known.size else ~known
        return Encoded(values, missing, problems, novel, uncoded)

    def encode_whole(self, row: Row) -> Floats | None:
        """One row, if it has a finite number or a known category in each field, and no new one."""
        if isinstance(row, list):
            if len(row) != self.length:
                return None
            row = named(row)
        values, hot = np.empty((1, len(self._names))), _NONE_HOT
        try:
            numbers = self._getter(row)
            struct.pack_into(self._packing, values, 0, *numbers)  # type: ignore[arg-type]
            if self._columns:
                hot = np.array([[own[row[name]]] for name, own in self._columns.items()], np.int64)
            is_whole = math.isfinite(sum(numbers)) and self.width > 0
        except (KeyError, OverflowError, struct.error):
            return None
        if not is_whole or (len(row) > len(self.used) and not self._known.issuperset(row)):
            return None
        return self._laid_out(values, hot)

    def decode(self, values: Floats) -> list[dict[str, Any]]:
        """The engine's rows in the user's names and units."""
        columns = {name: decoded(self.fields[name], values) for name in self.used}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _few_numbers(self, row: dict[str, Any]) -> list[Any]:
        return [row[name] for name in self._names]

    def _has_strangers(self, block: Block) -> bool:
        """Whether some row lacks so many of a block's fields that it must be judged alone."""
        if block.absent is None:
            return False
        is_expected = np.array([name in self.expected for name in block.names], bool)
        return bool(block.absent[:, is_expected].all(axis=1).any())

    def _same_shape(self, rows: list[Row], problems: dict[int, Problem]) -> Features:
        """Rows as dicts, or as a block if they are all lists of numbers."""
        kinds = set(map(type, rows))
        if list not in kinds:
            return rows
        if len(kinds) == 1 and self.length and set(map(len, rows)) == {self.length}:
            try:
                numbers = np.fromiter(chain.from_iterable(rows), np.float64)
                return Block(positional_names(self.length), numbers.reshape(len(rows), -1))
            except _UNREADABLE:
                pass
        for index, row in enumerate(rows):
            if isinstance(row, list) and self.length not in (None, len(row)):
                problems[index] = self._wrong_length(len(row))
        return [{} if index in problems else named(row) for index, row in enumerate(rows)]

    def _read_rows(
        self, rows: list[dict[str, Any]], problems: dict[int, Problem], novel: set[int]
    ) -> Floats:
        shape = len(rows), len(self._names)
        try:
            numbers = np.fromiter(chain.from_iterable(map(self._getter, rows)), np.float64)
            if not self._categorical and sum(map(len, rows)) == numbers.size:
                return numbers.reshape(shape)
        except (KeyError, *_UNREADABLE):
            numbers = np.empty(shape)
            for index, row in enumerate(rows):
                values = list(map(row.get, self._names))
                numbers[index] = self._numbers(values, self._names, repeat(index), problems)
        for index, row in enumerate(rows):
            if not self._known.issuperset(row) and self.new_fields(row):
                novel.add(index)
            if row and self.expected.isdisjoint(row):
                problems.setdefault(index, self._no_features())
        return numbers.reshape(shape)

    def _read_block(self, block: Block, problems: dict[int, Problem], novel: set[int]) -> Floats:
        if block.positional and self.length not in (None, len(block.names)):
            problems.update(dict.fromkeys(range(len(block)), self._wrong_length(len(block.names))))
            return np.zeros((len(block), len(self._names)))
        if block.names == self._names and not block.others:
            return block.numbers
        if block.names != self._sources[0]:
            places = {name: place for place, name in enumerate(block.names)}
            self._sources = block.names, [places.get(name, -1) for name in self._names]
        sources = self._sources[1]
        numbers = block.numbers.take(sources, axis=1)
        if block.others or -1 in sources:
            for place, name in enumerate(self._names):
                if name in block.others or sources[place] < 0:
                    column = block.column(name)
                    numbers[:, place] = self._numbers(column, repeat(name), count(), problems)
        if self.expected.isdisjoint(block.names):
            problems.update(dict.fromkeys(range(len(block)), self._no_features()))
        for name in self.new_fields(dict.fromkeys(block.names, 0)):
            novel.update(at for at, value in enumerate(block.column(name)) if not is_missing(value))
        return numbers

    def _hot(self, field: Field, column: list[Any], uncoded: set[int]) -> Ints:
        """The column of each row's category."""
        columns = self._columns[field.name]
        hot = np.fromiter(map(columns.get, column, repeat(_UNKNOWN)), np.int64, len(column))
        if rows := (hot == _UNKNOWN).nonzero()[0].tolist():  # missing, new or spelt another way
            others = pick(column, rows)
            names = {value: to_category(value) for value in set(others)}
            places = {
                v: _MISSING if n is None else columns.get(n, _UNKNOWN) for v, n in names.items()
            }
            hot[rows] = list(map(places.__getitem__, others))
            if _UNKNOWN in places.values() and self.has_room(field):
                uncoded.update((hot == _UNKNOWN).nonzero()[0].tolist())
        return hot

    def _laid_out(self, numbers: Floats, hot: Ints) -> Floats:
        if not (self._categorical or self._is_rescaled or self.marks):
            return numbers
        if not numbers.flags.carray:  # the kernel is compiled for one kind of array
            numbers = numbers.copy()
        return laid_out(numbers, hot, *self._layout, self.width)

    def _number(self, value: Any, name: str) -> float | None:
        number = to_number(value)
        if number is None and name in self._words and to_category(value) in self._words[name]:
            return np.nan
        return number

    def _numbers(
        self,
        values: list[Any],
        names: Iterable[str],
        rows: Iterable[int],
        problems: dict[int, Problem],
    ) -> Floats:
        """A row's values or a field's, each with its field's name and its row."""
        try:
            return np.fromiter(values, np.float64, len(values))
        except _UNREADABLE:
            return np.array(list(map(self._checked, values, names, rows, repeat(problems))))

    def _checked(self, value: Any, name: str, row: int, problems: dict[int, Problem]) -> float:
        number = self._number(value, name)
        if number is None and row not in problems:
            detail = f"{quoted(name)} is a number in this stream, but here it is {quoted(value)}"
            problems[row] = Problem("bad_feature", name, detail)
        return np.nan if number is None else number

    def _wrong_length(self, length: int) -> Problem:
        detail = f"features has {length} values, but this stream's rows have {self.length}"
        return Problem("bad_feature", "features", detail)

    def _no_features(self) -> Problem:
        detail = f"it has none of this stream's features ({listed(self.used, 5)})"
        return Problem("no_features", None, detail)


def decoded(field: Field, values: Floats) -> list[Any]:
    """One field's value in each of the engine's rows, or None."""
    if field.kind == "category":
        hot = np.column_stack([values[:, field.columns] > 0.5, np.ones(len(values), bool)])
        categories = [*field.categories, None]
        return [categories[at] for at in hot.argmax(axis=1)]
    numbers = values[:, field.columns[0]] * field.spread + field.center
    if field.mark is not None:
        numbers[(values[:, field.mark] > 0.5) != field.marks_presence] = np.nan
    return [None if is_missing(number) else number for number in numbers.tolist()]
