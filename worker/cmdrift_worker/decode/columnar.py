"""A quicker way to decode a batch whose messages all have one shape, as most topics' do.

One message's values are replaced by markers, and the general decoder shows where each ends up.
The batch is then parsed against that shape, straight into columns, with no dict for any record.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, compress
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import astuple

from cmdrift.features.rows import Block, Row, named

_AT_ONCE = 256  # messages, which then stay in the processor's cache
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
        self._parse = msgspec.json.Decoder(_type_of(message, kinds)).decode
        self._numbers_of = _flattener(message, numbers)
        self._score = (
            named(roles.score) if isinstance(roles.score, dict | list) else {"": roles.score}
        )
        if any(isinstance(marker, dict | list) for marker in self._score.values()):
            raise ValueError("the first message's score is nested")
        parts = filter(None, (*roles[1:-1], *self._score.values()))
        self._listed = {*self._features.values(), *parts}.difference(numbers)

    def columns(self, values: Sequence[Any]) -> Columns:
        """Raises ValueError if a message has another shape."""
        numbers = np.full((len(values), len(self._features)), np.nan)
        lists: dict[str, list[Any]] = {marker: [] for marker in self._listed}
        for start in range(0, len(values), _AT_ONCE):
            messages = list(map(self._parse, values[start : start + _AT_ONCE]))
            found = np.fromiter(self._numbers_of(messages), np.float64)
            numbers[start : start + _AT_ONCE, self._is_number] = found.reshape(len(messages), -1)
            for marker, column in lists.items():
                column += map(_getter(marker), messages)
        others = {name: lists[m] for name, m in self._features.items() if m in lists}
        block = Block(tuple(self._features), numbers, others, isinstance(self._roles[0], list))
        parts = (lists.get(marker) for marker in self._roles[1:-1])
        return Columns._make([block, *parts, self._scores(lists, len(values))])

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


def _type_of(part: Any, kinds: dict[str, Any]) -> Any:
    if isinstance(part, str):
        return kinds.get(part, _SCALAR)
    is_list = isinstance(part, list)
    items = part if is_list else part.values()
    return msgspec.defstruct(
        "Part",
        [(f"f{at}", _type_of(item, kinds)) for at, item in enumerate(items)],
        rename=None if is_list else {f"f{at}": name for at, name in enumerate(part)},
        array_like=is_list,
        forbid_unknown_fields=True,
        gc=False,
    )
