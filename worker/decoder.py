"""Messages as records: parses each, and finds its label, its ID and its features."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from cmdrift.features.rows import SCALARS, Row, flatten, plain
from cmdrift.features.values import BadRow, Problem, lacks_label, quoted
from cmdrift.results import Label
from worker.outputs import Batch
from worker.records import Decoded, Records, any_of, stream_name, to_id
from worker.settings import Settings
from worker.uniform import Roles, Shape, marked

Message = dict[str, Any]
_CONTAINERS = (dict, list)
_parse_object = msgspec.json.Decoder(dict).decode
WORTH_A_SHAPE = 32  # records in a batch
_LONGEST_UNIFORM = 2**16  # bytes; a longer message may have too many fields to make a type of


class Decoder:
    """`partition` is None for a file, whose IDs default to bare row numbers."""

    def __init__(
        self, settings: Settings, partition: int | None, stream_path: str | None = None
    ) -> None:
        self._settings = settings
        self._limits = settings.records.max_depth, settings.fields.max_features
        self._label_path = settings.records.label or "label"
        self._id_prefix = "" if partition is None else f"{partition}:"
        self._stream_path = stream_path
        pairs = (map(int, item.split(":")) for item in settings.skip_records)
        self._skipped = {offset for number, offset in pairs if number == (partition or 0)}
        self._registry: Callable[[bytes], Any] | None = None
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
        shape = self._shape_of(msgspec.json.encode(marked(_parse_object(values[0]))))
        features, labels, ids, predictions, streams = shape.columns(values)
        if any(to_label(label, self._label_path) is None for label in set(labels)):
            raise ValueError("a message has no label")
        prefix = "" if ids else self._id_prefix
        names = [f"{prefix}{name}" for name in ids or batch.offsets]
        predictions = predictions and any_of(list(map(to_prediction, predictions)))
        records = Records(batch, batch.offsets, names, features, labels, predictions)
        return Decoded(records, self._streams(streams or batch.keys), [])

    def _learn_shape(self, probe: bytes) -> Shape:
        records, streams, _, _ = self._decode_each(Batch([0], [None], [probe], []))
        rows: Any = records.features
        if not (rows and rows[0] and records.labels[0]):
            raise ValueError("the first message lacks features or a label")
        found = records.labels, records.ids, records.user_predictions, streams
        markers = (part[0] if part and str(part[0])[0] in "#$" else None for part in found)
        roles = Roles(rows[0], *markers)
        if self._stream_path and not roles.stream:
            raise ValueError("the first message's stream is not a single value")
        return Shape(_parse_object(probe), roles)

    def _decode_each(self, batch: Batch) -> Decoded:
        paths = self._settings.records
        take_label, take_id = _taker(self._label_path), _taker(paths.id)
        take_prediction, take_features = _taker(paths.prediction), _taker(paths.features_path)
        take_stream = _taker(self._stream_path) if self._stream_path else None
        max_bytes, max_features = paths.max_message_bytes, self._settings.fields.max_features
        skipped, is_flat = self._skipped, SCALARS.issuperset
        found: list[Any] = []  # flat, since a tuple for each record keeps the collector busy
        refused: list[tuple[int, Problem]] = []

        # This loop runs for every record, so the usual case calls no helper.
        for offset, key, value in zip(batch.offsets, batch.keys, batch.values, strict=True):
            if value is None:
                continue
            try:
                if offset in skipped:
                    raise BadRow("skipped", None, "it is listed in skip_records")
                if len(value) > max_bytes:
                    raise too_large(max_bytes)
                try:
                    message = _parse_object(value)
                except (ValueError, RecursionError):
                    message = self._parse_unusual(value)
                label = take_label(message, self._label_path, None)
                if type(label) is not int and label is not None:
                    label = to_label(label, self._label_path)
                name = take_id(message, paths.id, None)
                if type(name) is not str or not 0 < len(name) < 100:
                    name = to_id(name, paths.id) or f"{self._id_prefix}{offset}"
                theirs = take_prediction(message, paths.prediction, None)
                if theirs is not None:
                    theirs = to_prediction(theirs)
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
        records = Records(batch, offsets, ids, rows, labels, any_of(predictions))
        tombstones = len(batch.offsets) - len(offsets) - len(refused)
        return Decoded(records, self._streams(keys), refused, tombstones)

    def _streams(self, keys: Sequence[Any]) -> list[str] | None:
        if self._stream_path:
            return list(map(stream_name, keys))
        if self._settings.records.stream_by == "key":
            return list(map({key: stream_name(key) for key in set(keys)}.__getitem__, keys))
        return None

    def _features(self, message: Message, chosen: Any) -> Row:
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

    def _parse_unusual(self, value: bytes) -> Message:
        try:
            message = self._parse_framed(value) if value[:1] == b"\0" else parse_json(value)
        except RecursionError:
            raise self._too_deep() from None
        if not isinstance(message, dict):
            raise BadRow("undecodable", None, "it must be an object, with a name for each field")
        return message

    def _parse_framed(self, value: bytes) -> Any:
        if not self._settings.registry.registry_url:
            detail = "it is not JSON, and begins like Schema Registry's framing: set --registry-url"
            raise BadRow("undecodable", None, detail)
        if self._registry is None:
            from worker.registry import Registry

            self._registry = Registry(self._settings.registry, parse_json).decode
        return self._registry(value)

    def _too_deep(self) -> BadRow:
        return BadRow("too_deep", None, f"it is nested past max_depth ({self._limits[0]})")


def parse_json(value: bytes) -> Any:
    """JSON, with the NaN and Infinity that Python's producers write read as null."""
    with suppress(ValueError):
        return msgspec.json.decode(value)
    try:
        # The round trip also refuses half a surrogate pair, which no output could hold.
        return msgspec.json.decode(msgspec.json.encode(json.loads(value.decode("utf-8-sig"))))
    except ValueError as error:
        raise BadRow("undecodable", None, f"it is not JSON: {str(error)[:200]}") from None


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


def _taker(path: str) -> Callable[[Message, Any, None], Any]:
    """A function like `dict.pop` that follows a dotted path."""
    return _pop_nested if "." in path else dict.pop


def _pop_nested(message: Message, path: str, default: None) -> Any:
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
