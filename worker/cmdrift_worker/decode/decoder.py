"""Messages as records: parses each, and finds its label, its ID and its features."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from cmdrift.features.rows import SCALARS, Features, Row, flatten, plain
from cmdrift.features.values import BadRow, Problem, lacks_label, quoted
from cmdrift.results import Label
from cmdrift.stream.records import Records, any_of
from cmdrift_worker.decode.batch import Batch, Decoded, stream_name, to_id
from cmdrift_worker.decode.columnar import Roles, Shape, marked
from cmdrift_worker.decode.formats.envelopes import may_be_envelope, unwrap
from cmdrift_worker.decode.formats.json import parse_json
from cmdrift_worker.settings.processing import Settings

JsonObject = dict[str, Any]
_CONTAINERS = (dict, list)
WORTH_A_SHAPE = 32  # records in a batch
_LONGEST_UNIFORM = 2**16  # bytes; a longer message may have too many fields to make a type of


class Decoder:
    """`partition` is None for a file, whose IDs default to bare row numbers."""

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
        self._stream_path, self._topic = stream_path, topic
        pairs = (map(int, item.split(":")) for item in settings.skip_records)
        self._skipped = {offset for number, offset in pairs if number == (partition or 0)}
        self._registry: Callable[[bytes, float], Any] | None = None
        self._shape_of = lru_cache(maxsize=4)(self._learn_shape)

    def decode(self, batch: Batch) -> Decoded:
        """Raises RegistryUnavailable, and nothing else."""
        if len(batch.values) >= WORTH_A_SHAPE and not self._skipped and all(batch.values):
            with suppress(ValueError, RecursionError):
                return self._decode_uniform(batch)
        return self._decode_each(batch)

    def _decode_uniform(self, batch: Batch) -> Decoded:
        """Raises ValueError unless all messages are good, labelled, and shaped like the first."""
        values: Sequence[Any] = batch.values
        if max(map(len, values)) > min(self._settings.records.max_message_bytes, _LONGEST_UNIFORM):
            raise ValueError("a message is too large")
        first = parse_json(values[0])
        if not isinstance(first, dict) or may_be_envelope(first):
            raise ValueError("how a message is read depends on its values")
        shape = self._shape_of(msgspec.json.encode(marked(first)))
        features, labels, ids, predictions, streams = shape.columns(values)
        if any(to_label(label, self._label_path) is None for label in set(labels)):
            raise ValueError("a message has no label")
        names: list[Any] = list(map(self._own_id, ids)) if ids else [None] * len(labels)
        records = self._records(batch, batch.offsets, names, features, labels, predictions or [])
        return Decoded(batch, records, self._streams(streams or batch.keys), [])

    def _learn_shape(self, probe: bytes) -> Shape:
        _, records, streams, _, _ = self._decode_each(Batch([0], [None], [probe], []))
        rows: Any = records.features
        if not (rows and rows[0] and records.labels[0]):
            raise ValueError("the first message lacks features or a label")
        found = records.labels, records.ids, records.user_predictions, streams
        markers = (part[0] if part and str(part[0])[0] in "#$" else None for part in found)
        roles = Roles(rows[0], *markers)
        if self._stream_path and not roles.stream:
            raise ValueError("the first message's stream is not a single value")
        return Shape(parse_json(probe), roles)

    def _decode_each(self, batch: Batch) -> Decoded:
        paths = self._settings.records
        take_label, take_id = _taker(self._label_path), _taker(paths.id)
        take_prediction, take_features = _taker(paths.prediction), _taker(paths.features_path)
        take_stream = _taker(self._stream_path) if self._stream_path else None
        max_bytes, max_features = paths.max_message_bytes, self._settings.fields.max_features
        skipped, is_flat, received = self._skipped, SCALARS.issuperset, time.monotonic()
        found: list[Any] = []  # flat, since a tuple for each record keeps the collector busy
        refused: list[tuple[int, Problem]] = []

        for offset, key, value in zip(batch.offsets, batch.keys, batch.values, strict=True):
            if value is None:
                continue
            try:
                if offset in skipped:
                    raise BadRow("skipped", None, "it is listed in skip_records")
                if len(value) > max_bytes:
                    raise too_large(max_bytes)
                if (message := self.parse(value, received)) is None:
                    continue
                label = take_label(message, self._label_path, None)
                if type(label) is not int and label is not None:
                    label = to_label(label, self._label_path)
                name = self._own_id(take_id(message, paths.id, None))
                theirs = take_prediction(message, paths.prediction, None)
                if take_stream:
                    key = take_stream(message, self._stream_path, None)
                row = take_features(message, paths.features_path, None)
                if message or type(row) not in _CONTAINERS:
                    row = self._features(message, row)
                values = row.values() if type(row) is dict else row
                if len(row) > max_features or not is_flat(map(type, values)):
                    row = flatten(row, *self._limits)
                found += offset, name, row, label, theirs, key
            except BadRow as error:
                refused.append((offset, error.problem))

        offsets, ids, rows, labels, predictions, keys = (found[at::6] for at in range(6))
        records = self._records(batch, offsets, ids, rows, labels, predictions)
        tombstones = len(batch.offsets) - len(offsets) - len(refused)
        return Decoded(batch, records, self._streams(keys), refused, tombstones)

    def _own_id(self, value: Any) -> str | None:
        if type(value) is str and 0 < len(value) < 100:
            return value
        return None if value is None else to_id(value, self._settings.records.id)

    def _records(
        self,
        batch: Batch,
        offsets: Sequence[int],
        own_ids: list[str | None],
        features: Features,
        labels: list[Label | None],
        predictions: list[Any],
    ) -> Records:
        theirs = any_of(predictions) and any_of(list(map(to_prediction, predictions)))
        pairs = zip(own_ids, offsets, strict=True)
        ids = own_ids if all(own_ids) else [name or f"{self._id_prefix}{at}" for name, at in pairs]
        given = own_ids if any(own_ids) else None
        return Records(offsets, ids, features, labels, theirs, batch.original, own_ids=given)

    def _streams(self, keys: Sequence[Any]) -> list[str] | None:
        if self._stream_path:
            return list(map(stream_name, keys))
        if self._settings.records.stream_by == "key":
            return list(map({key: stream_name(key) for key in set(keys)}.__getitem__, keys))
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

    def parse(self, value: bytes, received: float = 0.0) -> JsonObject | None:
        """A message's fields, out of any envelope. None if it only deletes a row."""
        try:
            is_framed = value and value[0] == 0
            message = self._parse_framed(value, received) if is_framed else parse_json(value)
            is_envelope = type(message) is dict and may_be_envelope(message)
            if is_envelope and (message := unwrap(message, self._label_path)) is None:
                return None
        except RecursionError:
            raise self._too_deep() from None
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


def _taker(path: str) -> Callable[[JsonObject, Any, None], Any]:
    """A function like `dict.pop` that follows a dotted path."""
    return _pop_nested if "." in path else dict.pop


def _pop_nested(message: JsonObject, path: str, default: None) -> Any:
    if path in message:
        return message.pop(path)
    head, _, rest = path.partition(".")
    inner = message.get(head)
    if not isinstance(inner, dict):
        return default
    value = _pop_nested(inner, rest, default)
    if not inner:
        del message[head]
    return value


def _is_deeper(container: Any, depth: int) -> bool:
    values = container.values() if isinstance(container, dict) else container
    inner = (value for value in values if isinstance(value, _CONTAINERS))
    return depth < 0 or any(_is_deeper(value, depth - 1) for value in inner)
