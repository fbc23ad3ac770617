"""Messages as records: finds each one's label, ID and features."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import repeat, zip_longest
from operator import methodcaller
from typing import Any

import msgspec
import numpy as np

from cmdrift.features.rows import SCALARS, Row, flatten, pick, plain
from cmdrift.features.values import MAX_TEXT, BadRow, Problem, lacks_label, quoted
from cmdrift.performance.scores import to_score
from cmdrift.results import NO_TIME, Label
from cmdrift.stream.records import Records, Source, any_of, concatenated, no_features
from cmdrift.stream.times import to_time
from cmdrift_worker.decode.batch import NO_KEY, Batch, Decoded, stream_name, to_id
from cmdrift_worker.decode.columnar import Roles, Shape, marked
from cmdrift_worker.decode.formats.envelopes import may_be_envelope
from cmdrift_worker.decode.formats.json import parse_json
from cmdrift_worker.decode.parser import JsonObject, Parser
from cmdrift_worker.decode.score_fields import gathered, score_fields
from cmdrift_worker.settings.processing import Settings

_CONTAINERS = (dict, list)
WORTH_A_SHAPE = 32  # messages in a batch
_MOST_SHAPES = 4  # that one batch may ask for
_LONGEST_PROBE = 2**17  # bytes; a longer one may have too many fields to make a type of
_is_flat = SCALARS.issuperset
SKIPPED = Problem("skipped", None, "it is listed in skip_records")

Rows = range | list[int]
"""Places in a batch."""


class _Reading:
    """What has been found in a batch so far."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.received = batch, time.monotonic()
        # Their `offsets` are rows of the batch, and their other columns are as in the messages.
        self.pieces: list[Records] = []
        self.refused: dict[int, Problem] = {}  # by row
        self.shapes: list[Shape | None] = []

    def records(self) -> Records:
        records = concatenated(self.pieces)
        if len(self.pieces) < 2:
            return records
        return records.take(np.argsort(records.offsets, kind="stable").tolist())


class Decoder:
    """`partition` is None for a file, whose IDs default to bare row numbers.

    For messages that are only labels it is negative, as the origin of a `Source`.
    """

    def __init__(
        self,
        settings: Settings,
        partition: int | None,
        stream_path: str | None = None,
        topic: str = "",
    ) -> None:
        self._settings = settings
        self._limits = settings.records.max_depth, settings.fields.max_features
        self._label_path = settings.records.label or "label"
        self._id_prefix = "" if partition is None else f"{partition}:"
        self._partition, self._stream_path = partition, stream_path
        self._is_labels = (partition or 0) < 0
        self._skipped = {at for number, at in settings.skipped() if number == (partition or 0)}
        paths = settings.records
        parts = self._label_path, paths.id, paths.prediction, paths.time, stream_path
        self._score_path = paths.score or None
        self._takers = list(map(_taker, (*parts, paths.features_path)))
        self.parser = Parser(settings, topic)
        self._shape_of = lru_cache(maxsize=4 * _MOST_SHAPES)(self._learn_shape)

    def decode(self, batch: Batch) -> Decoded:
        """Raises RegistryUnavailable, and nothing else.

        Plain JSON is read by its shape. What is left is parsed, and then read by shape or alone.
        """
        reading = _Reading(batch)
        rows = self._readable(reading)
        if len(rows) >= WORTH_A_SHAPE and _is_plain(batch.values[rows[0]]):
            values = pick(batch.values, rows)
            sizes = map(bytes.count, values, repeat(b'":'))
            rows = pick(rows, self._read_by_shape(reading, rows, values, sizes))
        bare = self._label_path if self._is_labels else ""
        messages = self.parser.parse_all(pick(batch.values, rows), reading.received, bare)
        if not {dict}.issuperset(map(type, messages)):
            pairs = zip(rows, messages, strict=True)
            reading.refused |= {at: m.problem for at, m in pairs if isinstance(m, BadRow)}
            kept = [at for at, message in enumerate(messages) if type(message) is dict]
            rows, messages = pick(rows, kept), pick(messages, kept)
        if len(rows) >= WORTH_A_SHAPE:
            left = self._read_by_shape(reading, rows, messages, map(len, messages))
            rows, messages = pick(rows, left), pick(messages, left)
        self._read_each(reading, rows, messages)
        return self._decoded(reading)

    def _readable(self, reading: _Reading) -> Rows:
        batch, limit = reading.batch, self._settings.records.max_message_bytes
        values: Sequence[Any] = batch.values
        if not self._skipped and all(values) and max(map(len, values), default=0) <= limit:
            return range(len(values))
        rows = [at for at, value in enumerate(values) if value is not None]
        reading.refused |= {at: too_large(limit).problem for at in rows if len(values[at]) > limit}
        reading.refused |= {at: SKIPPED for at in rows if batch.offsets[at] in self._skipped}
        return [at for at in rows if at not in reading.refused]

    def _read_by_shape(
        self, reading: _Reading, rows: Rows, messages: Sequence[Any], sizes: Iterator[int]
    ) -> list[int]:
        """Gives the places of those left. The largest go first, as their shape may fit others."""
        counts = np.fromiter(sizes, np.int64, len(rows))
        kinds, totals = np.unique(counts, return_counts=True)
        left: list[int] = np.flatnonzero(np.isin(counts, kinds[totals < WORTH_A_SHAPE])).tolist()
        for size in kinds[totals >= WORTH_A_SHAPE][::-1]:
            group = np.flatnonzero(counts == size).tolist() if len(kinds) > 1 else range(len(rows))
            for _ in range(_MOST_SHAPES):
                if len(group) < WORTH_A_SHAPE:
                    break
                if shape := self._shape_for(reading, messages[group[0]]):
                    try:
                        own = pick(rows, group), pick(messages, group)
                        group = pick(group, self._read_columns(reading, shape, *own))
                    except BadRow:
                        break
                else:
                    left.append(group[0])
                    group = group[1:]
            left += group
        return sorted(left)

    def _shape_for(self, reading: _Reading, message: Any) -> Shape | None:
        shapes = reading.shapes
        if shape := next((each for each in shapes[::-1] if each and each.fits(message)), None):
            return shape
        if len(shapes) == _MOST_SHAPES:
            return None
        shapes.append(None)
        with suppress(ValueError, RecursionError):
            fields = parse_json(message) if isinstance(message, bytes) else message
            if type(fields) is dict and not may_be_envelope(fields):
                probe = msgspec.json.encode(marked(fields))
                shapes[-1] = self._shape_of(probe) if len(probe) <= _LONGEST_PROBE else None
        return shapes[-1]

    def _learn_shape(self, probe: bytes) -> Shape:
        name, row, label, theirs, when, stream, score = self._parts(parse_json(probe))
        parts = label, name, theirs, when, stream
        if row == [] or any(part is not None and type(part) is not str for part in parts):
            raise ValueError("a part of the message is not a single value")
        return Shape(parse_json(probe), Roles(row, *parts, score))

    def _read_columns(
        self, reading: _Reading, shape: Shape, rows: Rows, messages: Sequence[Any]
    ) -> list[int]:
        """Gives the places of the misfits. Raises BadRow if any other message is bad."""
        (features, labels, ids, theirs, times, streams, scores), misfits = shape.columns(messages)
        rows = np.delete(rows, misfits).tolist() if misfits else rows
        labels, ids = labels or [None] * len(rows), self._own_ids(ids) or [None] * len(rows)
        if any(to_label(label, self._label_path) is None for label in set(labels) - {None}):
            labels = [to_label(label, self._label_path) for label in labels]
        if self._is_labels and (None in labels or None in ids):
            ids = list(map(partial(self._label_id, reading), rows, ids, labels))
        times = times and list(map(to_time, times, repeat(self._settings.records.time or "")))
        found = Records(rows, ids, features, labels, theirs, ())
        reading.pieces.append(found._replace(times=times, streams=streams, scores=scores))
        return misfits

    def _read_each(self, reading: _Reading, rows: Rows, messages: list[JsonObject]) -> None:
        found: list[Any] = []  # flat, since a tuple for each record keeps the collector busy
        for at, message in zip(rows, messages, strict=True):
            try:
                name, row, label, theirs, when, stream, score = self._parts(message)
                if self._is_labels:
                    name = self._label_id(reading, at, name, label)
                when = NO_TIME if when is None else to_time(when, self._settings.records.time or "")
                found += at, name, row, label, theirs, when, stream, score
            except BadRow as error:
                reading.refused[at] = error.problem
        if found:
            rows, ids, features, labels, theirs, times, streams, scores = (
                found[at::8] for at in range(8)
            )
            piece = Records(rows, ids, features, labels, theirs, ())
            reading.pieces.append(piece._replace(times=times, streams=streams, scores=scores))

    def _parts(self, message: JsonObject) -> tuple[Any, ...]:
        """A record's ID, features, label, prediction, time, stream and score."""
        score = self._score_path and _take_score(message, self._score_path)
        label, name, theirs, when, stream, row = [take(message) for take in self._takers]
        if type(label) is not int and label is not None:
            label = to_label(label, self._label_path)
        name = self._own_id(name)
        if self._is_labels:
            return name, {}, label, theirs, when, None, score
        if message or type(row) not in _CONTAINERS:
            row = self._features(message, row)
        values = row.values() if type(row) is dict else row
        if len(row) > self._limits[1] or not _is_flat(map(type, values)):
            row = flatten(row, *self._limits)
        return name, row, label, theirs, when, stream, score

    def _label_id(self, reading: _Reading, at: int, name: str | None, label: Label | None) -> str:
        """A message on the labels' topic needs a label, and an ID, which may be its key."""
        path = self._settings.records.id
        if name is None and (key := reading.batch.keys[at]):
            name = self._own_id(self._id_in(key, reading.received))
        if name is None:
            raise BadRow("bad_id", path, f"it has no ID, in {quoted(path)} or as its key")
        if label is None:
            detail = f"it has no label in {quoted(self._label_path)}; see --label"
            raise BadRow("bad_label", self._label_path, detail)
        return name

    def _id_in(self, key: bytes, received: float) -> Any:
        """A key is text, or JSON or a framed message that holds one value."""
        if key[0] not in b'\0{"':
            return key.decode(errors="replace")
        fields = self.parser.parse(key, received, self._settings.records.id) or {}
        return next(iter(fields.values())) if len(fields) == 1 else self._takers[1](fields)

    def _own_id(self, value: Any) -> str | None:
        if type(value) is str and 0 < len(value) < 100:
            return value
        return None if value is None else to_id(value, self._settings.records.id)

    def _own_ids(self, values: list[Any] | None) -> list[Any] | None:
        if not values:
            return None
        kinds = set(map(type, values))
        names = list(map(str, values)) if kinds == {int} else values
        if kinds in ({int}, {str}) and all(names) and max(map(len, names)) <= MAX_TEXT:
            return names
        return list(map(self._own_id, values))

    def _decoded(self, reading: _Reading) -> Decoded:
        whole, found = reading.batch, reading.records()
        rows: Any = found.offsets
        batch, tombstones = whole.take(rows), []
        if len(rows) < len(whole.offsets):
            others = {*rows, *reading.refused}
            tombstones = [offset for at, offset in enumerate(whole.offsets) if at not in others]
        refused = [
            (Source(whole.offsets[at], whole.values[at] or b""), problem)
            for at, problem in sorted(reading.refused.items())
        ]
        own_ids, features, times = list(found.ids), found.features, list(found.times or ())
        predictions, scores = found.user_predictions or [], found.scores or []
        theirs = any_of(predictions) and any_of(list(map(to_prediction, predictions)))
        pairs = zip(own_ids, batch.offsets, strict=True)
        ids = own_ids if all(own_ids) else [name or f"{self._id_prefix}{at}" for name, at in pairs]
        stamps: Any = batch.timestamps
        values: Any = batch.values
        keys: Sequence[Any] = batch.keys
        if self._stream_path:
            keys = found.streams or [NO_KEY] * len(ids)
        stamps = [NO_TIME if at is None else at for at in stamps] if None in stamps else stamps
        is_timed, merge_times = times.count(NO_TIME) < len(times), None
        if is_timed and stamps and NO_TIME in times:
            times = [at if own == NO_TIME else own for own, at in zip(times, stamps, strict=True)]
        if self._is_labels:
            features = no_features(len(ids))
            if self._settings.records.time and not is_timed:  # The two clocks may be far apart.
                merge_times = np.full(len(ids), NO_TIME)
        records = Records(batch.offsets, ids, features, found.labels, theirs, values)._replace(
            own_ids=own_ids if any(own_ids) else None,
            times=times if is_timed else stamps or None,
            timestamps=stamps or None,
            streams=self._streams(keys),
            scores=_to_scores(scores, predictions),
        )
        last = whole.offsets[-1] if whole.offsets else None
        return Decoded(records, refused, tombstones, last, merge_times)

    def _streams(self, keys: Sequence[Any]) -> list[str] | None:
        if self._is_labels:
            return None
        if self._stream_path:
            return list(map(stream_name, keys))
        if self._settings.records.stream_by == "key":
            return list(map({key: stream_name(key) for key in set(keys)}.__getitem__, keys))
        if self._settings.records.stream_by == "partition" and self._settings.records.joins_first:
            return [str(self._partition)] * len(keys)
        return None

    def _features(self, message: JsonObject, chosen: Any) -> Row:
        """The features of a message that is flat, or holds more than the parts we know."""
        if isinstance(chosen, _CONTAINERS):
            if _is_deeper(message, self._limits[0]):
                raise self.parser.too_deep()
            return chosen
        if chosen is None:
            return message
        path = self._settings.records.features_path
        detail = f"{quoted(path)} must be an object or a list, not {quoted(chosen)}"
        raise BadRow("bad_feature", path, detail)


def _is_plain(value: Any) -> bool:
    """Whether it is a JSON object outside any envelope."""
    with suppress(ValueError, RecursionError):
        return type(message := parse_json(value)) is dict and not may_be_envelope(message)
    return False


def too_large(limit: int) -> BadRow:
    return BadRow("too_large", None, f"it is larger than max_message_bytes ({limit:,})")


def to_label(value: Any, path: str) -> Label | None:
    if isinstance(value, _CONTAINERS):
        detail = f"{quoted(path)} must be text, a number or a boolean, not an object or a list"
        raise BadRow("bad_label", path, detail)
    label = value if type(value) is str else plain(value)
    return None if lacks_label(label) else label


def to_prediction(value: Any) -> Label | None:
    """The user's own prediction is only counted, so an odd one must not cost the record."""
    return None if isinstance(value, _CONTAINERS) else to_label(value, "")


def _to_scores(scores: list[Any], predictions: list[Any]) -> list[Any] | None:
    """A list or an object in place of the prediction can only be a score."""
    if any_of(predictions) and not _is_flat(map(type, predictions)):
        pairs = zip_longest(scores, predictions)
        scores = [p if s is None and isinstance(p, _CONTAINERS) else s for s, p in pairs]
    return any_of(scores) and any_of(list(map(to_score, scores)))


def _take_score(message: JsonObject, setting: str) -> Any:
    fields = score_fields(setting, message)
    return gathered(fields, [_pop_nested(message, name) for name in fields])


def _taker(path: str | None) -> Callable[[JsonObject], Any]:
    """A function that takes a field out of a message, or gives None. It follows a dotted path."""
    if path and "." in path:
        return partial(_pop_nested, path=path)
    return methodcaller("pop", path, None)


def _pop_nested(message: JsonObject, path: str) -> Any:
    if path in message:
        return message.pop(path)
    head, _, rest = path.partition(".")
    inner = message.get(head)
    if not isinstance(inner, dict):
        return None
    value = _pop_nested(inner, rest)
    if not inner:
        del message[head]
    return value


def _is_deeper(container: Any, depth: int) -> bool:
    values = container.values() if isinstance(container, dict) else container
    inner = (value for value in values if isinstance(value, _CONTAINERS))
    return depth < 0 or any(_is_deeper(value, depth - 1) for value in inner)
