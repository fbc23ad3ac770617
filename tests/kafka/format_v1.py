"""Describes the files of format-v1/, which must keep opening.

This module wrote them, as it stood in release 0.1.0 (commit 7a91dfe). Never write them again.
"""

import json
import random
from pathlib import Path

import msgspec

FOLDER = Path(__file__).with_name("format-v1")
CASES = ("default", "paper", "tree")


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
