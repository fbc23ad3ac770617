"""Messages as records: parses each, and finds its label, its ID and its features."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import zip_longest
from operator import methodcaller
from typing import Any, NamedTuple

import msgspec
import numpy as np

from cmdrift.features.rows import SCALARS, Features, Row, flatten, pick, plain
from cmdrift.features.values import BadRow, Problem, lacks_label, quoted
from cmdrift.performance.scores import to_score
from cmdrift.results import NO_TIME, Label
from cmdrift.stream.records import Records, Source, any_of, no_features
from cmdrift.stream.times import to_time
from cmdrift_worker.decode.batch import Batch, Decoded, stream_name, to_id
from cmdrift_worker.decode.columnar import Roles, Shape, marked
from cmdrift_worker.decode.formats.envelopes import may_be_envelope, unwrap
from cmdrift_worker.decode.formats.json import parse_json
from cmdrift_worker.decode.score_fields import gathered, score_fields
from cmdrift_worker.settings.processing import Settings

JsonObject = dict[str, Any]
_CONTAINERS = (dict, list)
WORTH_A_SHAPE = 32  # records in a batch
_LONGEST_UNIFORM = 2**16  # bytes; a longer message may have too many fields to make a type of
_is_flat = SCALARS.issuperset
SKIPPED = Problem("skipped", None, "it is listed in skip_records")


class _Parts(NamedTuple):
    """Those of a batch's records, by column."""

    offsets: Sequence[int]
    own_ids: list[Any]
    features: Features
    labels: list[Label | None]
    predictions: list[Any]
    times: list[int]
    keys: Sequence[Any]
    scores: list[Any]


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
        self._partition, self._stream_path, self._topic = partition, stream_path, topic
        self._is_labels = (partition or 0) < 0
        self._skipped = {at for number, at in settings.skipped() if number == (partition or 0)}
        paths = settings.records
        parts = self._label_path, paths.id, paths.prediction, paths.time, stream_path
        self._score_path = paths.score or None
        self._takers = list(map(_taker, (*parts, paths.features_path)))
        self._registry: Callable[[bytes, float], Any] | None = None
        self._shape_of = lru_cache(maxsize=4)(self._learn_shape)

    def decode(self, batch: Batch) -> Decoded:
        """Raises RegistryUnavailable, and nothing else."""
        is_plain = not (self._skipped or self._is_labels) and all(batch.values)
        if len(batch.values) >= WORTH_A_SHAPE and is_plain:
            with suppress(ValueError, RecursionError):
                return self._decode_uniform(batch)
        return self._decode_each(batch)

    def _decode_uniform(self, batch: Batch) -> Decoded:
        """Raises ValueError unless all messages are good, and shaped like the first."""
        values: Sequence[Any] = batch.values
        if max(map(len, values)) > min(self._settings.records.max_message_bytes, _LONGEST_UNIFORM):
            raise ValueError("a message is too large")
        first = parse_json(values[0])
        if not isinstance(first, dict) or may_be_envelope(first):
            raise ValueError("how a message is read depends on its values")
        shape = self._shape_of(msgspec.json.encode(marked(first)))
        features, labels, ids, predictions, times, streams, scores = shape.columns(values)
        nothing: list[Any] = [None] * len(values)
        if labels and any(to_label(y, self._label_path) is None for y in set(labels) - {None}):
            labels = [to_label(label, self._label_path) for label in labels]
        parts = _Parts(
            batch.offsets,
            list(map(self._own_id, ids)) if ids else nothing,
            features,
            labels or list(nothing),
            predictions or [],
            [to_time(when, self._settings.records.time or "") for when in times or ()],
            streams or batch.keys,
            scores or [],
        )
        return self._decoded(batch, parts, [])

    def _learn_shape(self, probe: bytes) -> Shape:
        name, row, label, theirs, when, stream, score = self._parts(self.parse(probe) or {}, None)
        if not row or (self._stream_path and stream is None):
            raise ValueError("the first message lacks features or a stream")
        parts = label, name, theirs, when, stream
        if any(part is not None and type(part) is not str for part in parts):
            raise ValueError("a part of the first message is not a single value")
        return Shape(parse_json(probe), Roles(row, *parts, score))

    def _decode_each(self, batch: Batch) -> Decoded:
        paths, skipped, received = self._settings.records, self._skipped, time.monotonic()
        found: list[Any] = []  # flat, since a tuple for each record keeps the collector busy
        refused: list[tuple[Source, Problem]] = []

        for offset, key, value in zip(batch.offsets, batch.keys, batch.values, strict=True):
            if value is None:
                continue
            try:
                if offset in skipped:
                    raise BadRow(*SKIPPED)
                if len(value) > paths.max_message_bytes:
                    raise too_large(paths.max_message_bytes)
                if self._is_labels:
                    parts = self._label_parts(key, value, received)
                else:
                    message = self.parse(value, received)
                    parts = None if message is None else self._parts(message, key)
                if parts:
                    name, row, label, theirs, when, key, score = parts
                    when = NO_TIME if when is None else to_time(when, paths.time or "")
                    found += offset, name, row, label, theirs, when, key, score
            except BadRow as error:
                refused.append((Source(offset, value), error.problem))
        return self._decoded(batch, _Parts._make(found[at::8] for at in range(8)), refused)

    def _parts(self, message: JsonObject, key: bytes | None) -> tuple[Any, ...]:
        """A record's ID, features, label, prediction, time, stream and score."""
        score = self._score_path and _take_score(message, self._score_path)
        label, name, theirs, when, stream, row = [take(message) for take in self._takers]
        if type(label) is not int and label is not None:
            label = to_label(label, self._label_path)
        name = self._own_id(name)
        if message or type(row) not in _CONTAINERS:
            row = self._features(message, row)
        values = row.values() if type(row) is dict else row
        if len(row) > self._limits[1] or not _is_flat(map(type, values)):
            row = flatten(row, *self._limits)
        return name, row, label, theirs, when, stream if self._stream_path else key, score

    def _label_parts(self, key: bytes | None, value: bytes, received: float) -> Any:
        """As `_parts`. The message may be a bare label, and its key the ID."""
        paths = self._settings.records
        if (message := self.parse(value, received, self._label_path)) is None:
            return None
        label, name, theirs, when = [take(message) for take in self._takers[:4]]
        if name is None and key:
            name = self._id_in(key, received)
        if (name := self._own_id(name)) is None:
            raise BadRow("bad_id", paths.id, f"it has no ID, in {quoted(paths.id)} or as its key")
        if (label := to_label(label, self._label_path)) is None:
            detail = f"it has no label in {quoted(self._label_path)}; see --label"
            raise BadRow("bad_label", self._label_path, detail)
        score = self._score_path and _take_score(message, self._score_path)
        return name, [], label, theirs, when, None, score

    def _id_in(self, key: bytes, received: float) -> Any:
        """A key is text, or JSON or a framed message that holds one value."""
        if key[0] not in b'\0{"':
            return key.decode(errors="replace")
        fields = self.parse(key, received, self._settings.records.id) or {}
        return next(iter(fields.values())) if len(fields) == 1 else self._takers[1](fields)

    def _own_id(self, value: Any) -> str | None:
        if type(value) is str and 0 < len(value) < 100:
            return value
        return None if value is None else to_id(value, self._settings.records.id)

    def _decoded(
        self, batch: Batch, parts: "_Parts", refused: list[tuple[Source, Problem]]
    ) -> Decoded:
        offsets, own_ids, features, labels, predictions, times, keys, scores = parts
        theirs = any_of(predictions) and any_of(list(map(to_prediction, predictions)))
        pairs = zip(own_ids, offsets, strict=True)
        ids = own_ids if all(own_ids) else [name or f"{self._id_prefix}{at}" for name, at in pairs]
        stamps: Any = batch.timestamps
        values: Any = batch.values
        tombstones = []
        if len(offsets) < len(batch.offsets):
            rows = np.searchsorted(batch.offsets, offsets).tolist()
            stamps, values = stamps and pick(stamps, rows), pick(values, rows)
            others = {*offsets, *(source.offset for source, _ in refused)}
            tombstones = [offset for offset in batch.offsets if offset not in others]
        stamps = [NO_TIME if at is None else at for at in stamps] if None in stamps else stamps
        is_timed, merge_times = times.count(NO_TIME) < len(times), None
        if is_timed and stamps and NO_TIME in times:
            times = [at if own == NO_TIME else own for own, at in zip(times, stamps, strict=True)]
        if self._is_labels:
            features = no_features(len(ids))
            if self._settings.records.time and not is_timed:  # The two clocks may be far apart.
                merge_times = np.full(len(ids), NO_TIME)
        records = Records(offsets, ids, features, labels, theirs, values)._replace(
            own_ids=own_ids if any(own_ids) else None,
            times=times if is_timed else stamps or None,
            timestamps=stamps or None,
            streams=self._streams(keys),
            scores=_to_scores(scores, predictions),
        )
        last = batch.offsets[-1] if batch.offsets else None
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
                raise self._too_deep()
            return chosen
        if chosen is None:
            return message
        path = self._settings.records.features_path
        detail = f"{quoted(path)} must be an object or a list, not {quoted(chosen)}"
        raise BadRow("bad_feature", path, detail)

    def parse(self, value: bytes, received: float = 0.0, bare: str = "") -> JsonObject | None:
        """A message's fields, out of any envelope. None if it only deletes a row.

        If `bare` is given, a single value is taken for a field of that name.
        """
        try:
            is_framed = value and value[0] == 0
            message = self._parse_framed(value, received) if is_framed else parse_json(value)
            is_envelope = type(message) is dict and may_be_envelope(message)
            if is_envelope and (message := unwrap(message, self._label_path)) is None:
                return None
        except RecursionError:
            raise self._too_deep() from None
        if bare and not isinstance(message, _CONTAINERS):
            return {bare: message}
        if type(message) is not dict:
            raise BadRow("undecodable", None, "it must be an object, with a name for each field")
        return message

    def _parse_framed(self, value: bytes, received: float) -> Any:
        if not self._settings.registry.registry_url:
            detail = "it is not JSON, and begins like Schema Registry's framing: set --registry-url"
            raise BadRow("undecodable", None, detail)
        if self._registry is None:
            from cmdrift_worker.decode.registry import Registry

            self._registry = Registry(self._settings.registry, self._topic).decode
        return self._registry(value, received)

    def _too_deep(self) -> BadRow:
        return BadRow("too_deep", None, f"it is nested past max_depth ({self._limits[0]})")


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
