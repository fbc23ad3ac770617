"""Writes the saved state and model updates of format version 1 that must keep opening.

    python -m tests.kafka.format_v1

Once a release has written this format, never run it again: raise the format's version instead.
"""

import json
import random
from pathlib import Path

import msgspec

from cmdrift.model import Model
from cmdrift_worker.processing.messages import to_messages
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from tests.kafka.memory import batch_of, save, take_over

FOLDER = Path(__file__).with_name("format-v1")
_SMALL = {"window": 40, "warmup": 20, "sample_size": 60, "stream_by": "key"}
CASES = {
    "default": _SMALL,
    "paper": _SMALL | {"profile": "paper", "stride": 10},
    "tree": _SMALL | {"learner": "tree"},
}


class Fixture(msgspec.Struct):
    settings: dict
    entries: list[tuple[str, str, bytes]]  # table, key, value
    next_offset: int
    counts: dict
    model_parts: list[str]  # the last version's messages
    probes: list[dict]
    predictions: list[str]


def rows(count, seed, flipped):
    rng = random.Random(seed)
    for number in range(count):
        features = {"x": round(rng.random(), 3), "colour": rng.choice(["red", "teal"])}
        label = "high" if (features["x"] > 0.5) ^ flipped else "low"
        yield {"id": f"{seed}-{number}", "features": features, "label": label}


def keyed(key, records):
    return [(key, json.dumps(record).encode()) for record in records]


def make(chosen):
    """A stream that has drifted, one in warm-up, a record that awaits its label, and a journal."""
    drifted = keyed(b"a", [*rows(200, 0, False), *rows(150, 1, True)])
    others = [*keyed(b"b", rows(5, 2, False)), (b"a", b"{not json")]
    waiting = keyed(b"a", [{"id": "late", "features": {"x": 0.9, "colour": "red"}}])
    entries, models = {}, []
    partition = take_over(entries, build(Settings, chosen))
    for records in (drifted + others + waiting, keyed(b"a", rows(3, 3, True))):
        outputs, _ = partition.apply(batch_of(records, partition.next_offset))
        models += [m.value for m in to_messages(outputs) if m.kind == "models" and m.value]
        save(partition, entries)
    probes = [row["features"] for row in rows(40, 4, True)]
    return Fixture(
        chosen,
        [(slot.table, slot.key.decode(), value) for slot, value in entries.items()],
        partition.next_offset,
        msgspec.to_builtins(partition.processor.counts),
        [models[-1].decode()],
        probes,
        Model.from_update(models[-1]).predict(probes).tolist(),
    )


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, settings in CASES.items():
        (FOLDER / f"{name}.json").write_bytes(msgspec.json.encode(make(settings)) + b"\n")
