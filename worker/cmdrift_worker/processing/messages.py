"""Outputs as JSON messages that each fit Kafka's default limit of 1 MB."""

import hashlib
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from cmdrift.results import Event, ModelUpdate, Region
from cmdrift_worker.processing.outputs import DeadLetter, Message, Outputs, Prediction, as_decided

MAX_BYTES = 900_000
_DEFINITION_BYTES = 450_000  # in one part; nearly every definition is then whole in the first
TYPES = {
    "drift-event": Event,
    "drift-region": Region,
    "model-update": ModelUpdate,
    "dead-letter": DeadLetter,
    "prediction": Prediction,
}
Long = TypeVar("Long", Region, ModelUpdate)

to_json = msgspec.json.Encoder().encode


def to_messages(outputs: Outputs, predictions: bool = False) -> list[Message]:
    """Events come first, as they are the most urgent, and deletions come last."""
    messages = [
        Message("events", e.stream.encode(), to_json(e), e.timestamp) for e in outputs.events
    ]
    for region in outputs.regions:
        for part in _split(region, ("previous_ids", "current_ids", "conflict_ids")):
            messages.append(Message("regions", part.stream.encode(), to_json(part), None))
    messages += [Message("models", model_key(m), to_json(m), None) for m in outputs.models]
    for letter in outputs.dead_letters:
        messages.append(Message("dead_letters", letter.id.encode(), to_json(letter), None))
    if predictions:
        for row in each_prediction(outputs):
            messages.append(Message("predictions", row.id.encode(), to_json(row), None))
    return messages + [Message("models", key, None, None) for key in outputs.obsolete]


def each_prediction(outputs: Outputs) -> Iterable[Prediction]:
    generation, own = outputs.generation, outputs.partition
    rows = (
        Prediction(
            run.stream, position, name, label, guess, generation, own if at is None else at, offset
        )
        for run in outputs.predictions
        for position, name, label, guess, offset, at in zip(
            run.positions,
            run.ids,
            run.labels,
            run.predictions,
            run.offsets,
            run.partitions or [own] * len(run.ids),
            strict=True,
        )
    )
    return as_decided(outputs.predictions, rows)


def split_update(update: ModelUpdate) -> list[ModelUpdate]:
    if _size(update) > MAX_BYTES:
        # Processors round differently, so the next owner's copy of this version may differ.
        digest = hashlib.sha256(update.data).hexdigest()[:12]
        update = msgspec.structs.replace(update, id=f"{update.id}.{digest}", digest=digest)
    return _split(update, ("data", "added_ids", "removed_ids"))


def model_key(part: ModelUpdate) -> bytes:
    """Each part has its own key, so compaction never mixes versions, or two copies of one."""
    return f"{part.stream}/{part.id}".encode()


def json_schema(name: str) -> dict[str, Any]:
    """The JSON Schema of one of `TYPES`."""
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return draft | msgspec.json.schema(TYPES[name])


def _size(message: Region | ModelUpdate) -> int:
    """In JSON. A model's data is counted as Base64 without being written."""
    if isinstance(message, Region):
        return len(to_json(message))
    return len(to_json(msgspec.structs.replace(message, data=b""))) + 4 * -(-len(message.data) // 3)


def _split(whole: Long, long_fields: tuple[str, ...]) -> list[Long]:
    """Spread the long fields evenly over as few parts as fit. Each part has an ID of its own."""
    count, parts = 1, [whole]
    definition = whole.definition if isinstance(whole, Region) else b""
    while (largest := max(map(_size, parts))) > MAX_BYTES:
        needed = -(-len(definition) // _DEFINITION_BYTES)
        count = max(count + 1, count * largest // MAX_BYTES, needed)
        parts = []
        for part in range(count):
            values = {name: getattr(whole, name) for name in long_fields}
            shares = {
                name: value[len(value) * part // count : len(value) * (part + 1) // count]
                for name, value in values.items()
            }
            if definition:
                start = part * _DEFINITION_BYTES
                shares["definition"] = definition[start : start + _DEFINITION_BYTES]
            name = f"{whole.id}.{part}"
            parts.append(msgspec.structs.replace(whole, id=name, part=part, parts=count, **shares))
    return parts
