"""The processor on each kind of message, with no broker: what decoding and late labels cost."""

import argparse
from functools import partial

import msgspec
import numpy as np
import pandas as pd

from benchmarks.streams import cpu_seconds, print_shares, run_pipeline
from cmdrift.precompile import compile_kernels
from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.processes import collect_rarely
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from tests.input.driver import orders
from tests.input.registry import CAPTURES, Registry

BATCH_RECORDS = 5000
DELAY = 100


def as_json(rows):
    return list(map(msgspec.json.encode, rows))


def without_nulls(rows):
    return as_json({name: v for name, v in row.items() if v is not None} for row in rows)


def with_bad_records(rows):
    values = as_json(rows)
    for at in range(len(values) - 1, 0, -1000):
        values.insert(at, b"not JSON")
    return values


def as_change_events(rows, with_schemas):
    """The rows in the place of one that Debezium wrote, its source and its schema around them."""
    name = "with-schemas" if with_schemas else "without-schemas"
    message = msgspec.json.decode((CAPTURES / f"{name}.jsonl").read_bytes().splitlines()[0])
    if not with_schemas:
        return as_json(message | {"after": row} for row in rows)
    return as_json(message | {"payload": message["payload"] | {"after": row}} for row in rows)


def with_late_labels(rows, together):
    """Records and labels take turns, `together` of each at a time."""
    records = as_json({name: v for name, v in row.items() if name != "label"} for row in rows)
    labels = as_json({"id": row["id"], "label": row["label"]} for row in rows)
    values = []
    for start in range(0, len(rows) + DELAY + together, together):
        values += records[start : start + together]
        values += labels[max(start - DELAY, 0) : max(start + together - DELAY, 0)]
    return values


def with_shuffled_labels(rows):
    """Each label comes anywhere from 100 records before its own to 2,000 after."""
    values = with_late_labels(rows, len(rows) + DELAY)
    places = np.tile(np.arange(len(rows)), 2)
    places[len(rows) :] += np.random.default_rng(0).integers(-DELAY, 20 * DELAY, len(rows))
    return [values[at] for at in places.argsort(kind="stable")]


def kinds_of(rows, registry):
    """For each, a function that gives its messages."""
    return {
        "JSON": lambda: as_json(rows),
        "JSON that leaves out its nulls": lambda: without_nulls(rows),
        "JSON with a bad record in 1,000": lambda: with_bad_records(rows),
        "JSON Schema": lambda: registry.serialize("json-schema", rows),
        "Avro": lambda: registry.serialize("avro", rows),
        "Protobuf": lambda: registry.serialize("protobuf", rows),
        "Debezium's JSON": lambda: as_change_events(rows, False),
        "Debezium's JSON with 4 KB of schema": lambda: as_change_events(rows, True),
        "Late labels, 1,000 at a time": lambda: with_late_labels(rows, 1000),
        "Late labels, one after each record": lambda: with_late_labels(rows, 1),
        "Late labels, shuffled": lambda: with_shuffled_labels(rows),
    }


def as_frame(rows):
    frame = pd.DataFrame(rows)
    return frame.drop(columns=["id", "label"]), frame.label


def process(values, settings):
    processor = Processor(settings)
    for start in range(0, len(values), BATCH_RECORDS):
        part = values[start : start + BATCH_RECORDS]
        processor.process(Batch(range(start, start + len(part)), [None] * len(part), part, []))
    counts = processor.counts
    processor.finish()
    assert counts.applied == len(values) - values.count(b"not JSON"), counts


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--rows", type=int, default=100_000)
    arguments.add_argument("--repeats", type=int, default=3)
    options = arguments.parse_args()
    compile_kernels()
    collect_rarely()
    rows = orders(options.rows)
    X, y = as_frame(rows)
    with Registry() as registry:
        settings = build(Settings, {"registry_url": registry.url})
        jobs = {"A data frame, in process": partial(run_pipeline, X, y)}
        for name, make in kinds_of(rows, registry).items():
            jobs[name] = partial(process, make(), settings)
        timers = {name: partial(cpu_seconds, job, 1) for name, job in jobs.items()}
        print_shares("Input", len(rows), timers, options.repeats)


if __name__ == "__main__":
    main()
