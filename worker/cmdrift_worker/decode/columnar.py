"""A quicker way to decode messages that have one shape, as most of a topic's do.

One message's values are replaced by markers, and the general decoder shows where each ends up.
The others are then read against that shape, straight into columns.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import chain, compress
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET
from msgspec.structs import astuple

from cmdrift.features.rows import Block, Row, named
from cmdrift.numeric.arrays import Floats
from cmdrift_worker.decode.batch import AT_ONCE, failures, salvaged
from cmdrift_worker.decode.formats.envelopes import ENVELOPE_MARKS

# In place of a number that a message leaves out: a NaN unlike those that programs write.
_ABSENT_BITS = np.uint64(0x7FFC_D21F_7A5E_0001)
_ABSENT = float(_ABSENT_BITS.view(np.float64))
_SCALAR = None | bool | int | float | str
_NUMBER = None | float


class Roles(NamedTuple):
    """The markers that the general decoder took for each part of a record."""

    features: Row
    label: Any
    id: Any
    prediction: Any
    time: Any
    stream: Any
    score: Any  # may be a list or a dict of markers


class Columns(NamedTuple):
    """The parts of a batch's records. None where its messages have no such part."""

    features: Block
    labels: list[Any] | None
    ids: list[Any] | None
    predictions: list[Any] | None
    times: list[Any] | None
    streams: list[Any] | None
    scores: list[Any] | None


def marked(value: Any, path: str = "") -> Any:
    """A message with markers for values. A marker is a path of places, and says if it is a number.

    >>> marked({"x": [0.5, "red"]})
    {'x': ['#.f0.f0', '$.f0.f1']}
    """
    if isinstance(value, dict):
        return {key: marked(item, f"{path}.f{at}") for at, (key, item) in enumerate(value.items())}
    if isinstance(value, list):
        return [marked(item, f"{path}.f{at}") for at, item in enumerate(value)]
    return f"#{path}" if value is None or type(value) in (int, float) else f"${path}"


class Shape:
    def __init__(self, message: dict[str, Any], roles: Roles) -> None:
        """`message` is marked. Raises ValueError if it has a name that msgspec cannot match."""
        self._roles, self._features = roles, named(roles.features)
        self._is_number = [marker.startswith("#") for marker in self._features.values()]
        numbers = list(compress(self._features.values(), self._is_number))
        kinds: dict[str, Any] = dict.fromkeys(numbers, _NUMBER)
        # With fewer fields, a message that has one of these might be an envelope.
        optional = set(self._features.values() if ENVELOPE_MARKS.isdisjoint(message) else ())
        kind = _type_of(message, kinds, optional)
        self._parse = msgspec.json.Decoder(kind).decode
        self._convert = partial(msgspec.convert, type=list[kind])  # type: ignore[valid-type]
        self._numbers_of = _flattener(message, numbers)
        self._score = (
            named(roles.score) if isinstance(roles.score, dict | list) else {"": roles.score}
        )
        if any(isinstance(marker, dict | list) for marker in self._score.values()):
            raise ValueError("the first message's score is nested")
        parts = filter(None, (*roles[1:-1], *self._score.values()))
        self._listed = {*self._features.values(), *parts}.difference(numbers)

    def fits(self, message: Any) -> bool:
        return not failures(salvaged(self._typed, [message]))

    def columns(self, messages: Sequence[Any]) -> tuple[Columns, list[int]]:
        """From JSON or from dicts. Also gives the places of those that it left to another shape."""
        numbers = np.full((len(messages), len(self._features)), np.nan)
        lists: dict[str, list[Any]] = {marker: [] for marker in self._listed}
        count, misfits = 0, list[int]()
        for start in range(0, len(messages), AT_ONCE):
            if len(misfits) > count:
                misfits += range(start, len(messages))
                break
            typed = salvaged(self._typed, messages[start : start + AT_ONCE])
            if failed := failures(typed):
                misfits += (start + at for at in failed)
                typed = [each for each in typed if not isinstance(each, Exception)]
            found = np.fromiter(self._numbers_of(typed), np.float64)
            span = slice(count, count := count + len(typed))
            numbers[span, self._is_number] = found.reshape(len(typed), sum(self._is_number))
            for marker, column in lists.items():
                column += map(_getter(marker), typed)
        parts = (lists.get(marker) for marker in self._roles[1:-1])
        block = self._block(numbers[:count], lists)
        return Columns._make([block, *parts, self._scores(lists, count)]), misfits

    def _typed(self, messages: Sequence[Any]) -> list[Any]:
        if isinstance(messages[0], bytes):
            return list(map(self._parse, messages))
        typed: list[Any] = self._convert(messages)
        return typed

    def _block(self, numbers: Floats, lists: dict[str, list[Any]]) -> Block:
        absent = numbers.view(np.uint64) == _ABSENT_BITS
        numbers[absent], others = np.nan, {}
        for place, (name, marker) in enumerate(self._features.items()):
            if (column := lists.get(marker)) is not None:
                if UNSET in column:
                    absent[:, place] = [value is UNSET for value in column]
                    column = [None if value is UNSET else value for value in column]
                others[name] = column
        block = Block(tuple(self._features), numbers, others, isinstance(self._roles[0], list))
        block.absent = absent if absent.any() else None
        return block

    def _scores(self, lists: dict[str, list[Any]], count: int) -> list[Any] | None:
        if not isinstance(self._roles.score, dict | list):
            return lists.get(self._roles.score)
        columns = (lists.get(marker) or [None] * count for marker in self._score.values())
        rows = zip(*columns, strict=True)
        if isinstance(self._roles.score, list):
            return list(rows)
        return [dict(zip(self._score, row, strict=True)) for row in rows]


def _getter(*markers: str) -> Callable[[Any], Any]:
    return attrgetter(*(marker[2:] for marker in markers))


def _flattener(message: dict[str, Any], markers: list[str]) -> Callable[[list[Any]], Iterable[Any]]:
    """A function that gives the marked values of some messages, one message after another."""
    if len(markers) < 2:
        return lambda messages: map(_getter(*markers), messages) if markers else ()
    for at, part in enumerate(message.values()):
        if not isinstance(part, str) and list(named(part).values()) == markers:
            whole = attrgetter(f"f{at}")  # twice as quick as its fields one by one
            return lambda messages: chain.from_iterable(map(astuple, map(whole, messages)))
    each = _getter(*markers)
    return lambda messages: chain.from_iterable(map(each, messages))


def _type_of(part: Any, kinds: dict[str, Any], optional: Collection[str]) -> Any:
    """`kinds` has the markers of numbers. An object may leave out the `optional` ones."""
    if isinstance(part, str):
        return kinds.get(part, _SCALAR)
    is_list, fields = isinstance(part, list), []
    for at, item in enumerate(part if is_list else part.values()):
        field: tuple[Any, ...] = f"f{at}", _type_of(item, kinds, optional)
        if not is_list and isinstance(item, str) and item in optional:
            field += (_ABSENT if item in kinds else UNSET,)
        fields.append(field)
    return msgspec.defstruct(
        "Part",
        fields,
        rename=None if is_list else {f"f{at}": name for at, name in enumerate(part)},
        array_like=is_list,
        kw_only=True,
        forbid_unknown_fields=True,
        gc=False,
    )
