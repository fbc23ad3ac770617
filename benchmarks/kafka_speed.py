"""A worker on Apache Kafka: its share of the in-process rate, and the time to an alarm."""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from threading import Event

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from fastavro import parse_schema

from benchmarks.inputs import DELAY, as_frame, as_json, kinds_of, with_late_labels
from benchmarks.kafka_rig import (
    FEATURES,
    cpu_used,
    hyperplane,
    messages,
    new_pipe,
    rates_in_turns,
    start_worker,
)
from benchmarks.streams import print_table
from cmdrift.precompile import compile_kernels
from cmdrift_worker.cli.feed import paced
from cmdrift_worker.kafka.cluster import reader
from cmdrift_worker.kafka.sender import Sender
from tests.input.driver import orders
from tests.input.registry import Registry, avro_bytes, framed
from tests.kafka.apache import ApacheKafka
from tests.kafka.traffic import DAY, Sent

RATE = 5000
FLIP_ROWS = 1500
SETTLING_ROWS = 2 * RATE  # not timed: a new producer holds its first records for up to 0.5 s
KEYS = 20
PARTITIONS = 4  # of a topic whose records go through the relay


def stamped(records, partitions=1, is_label=False, delay=0):
    """Each is a key and a value. They are a millisecond apart."""
    start = round(time.time() * 1000) // DAY * DAY - DAY + delay
    return [Sent(start + at, is_label, at % partitions, *each) for at, each in enumerate(records)]


def unkeyed(values):
    return ((None, value) for value in values)


def late_on_another_topic(rows):
    values, count = with_late_labels(rows, len(rows) + DELAY), len(rows)
    labels = stamped(unkeyed(values[count:]), is_label=True, delay=DELAY)
    return sorted(stamped(unkeyed(values[:count])) + labels, key=lambda sent: sent.timestamp)


def cases(rows, kinds):
    """For each: a function that gives the messages, and the pipe's shape."""
    for name, make in kinds.items():
        yield name, lambda make=make: stamped(unkeyed(make())), {}
    yield (
        "Late labels, on another topic",
        partial(late_on_another_topic, rows),
        {"has_labels": True},
    )
    spread = lambda: stamped(unkeyed(as_json(rows)), PARTITIONS)  # noqa: E731
    yield f"JSON on {PARTITIONS} partitions, merged", spread, {"partitions": PARTITIONS}


def all_cases(count, registry):
    """Each with its name, and the same rows as the pipeline takes them in process."""
    table = hyperplane(count)
    numbers = [json.loads(value) for _, value in messages(*table)]
    kinds = {
        n: make for n, make in kinds_of(numbers, registry).items() if n == "JSON" or "Late" in n
    }
    kinds["Avro"] = partial(as_avro, numbers, registry)
    yield from ((f"Numbers: {name}", table, *rest) for name, *rest in cases(numbers, kinds))
    keyed = partial(messages, *table, KEYS)
    yield f"Numbers: JSON on {KEYS} keys", table, lambda: stamped(keyed()), {"keys": KEYS}
    table = as_frame(some := orders(count))
    for name, *rest in cases(some, kinds_of(some, registry)):
        yield f"Orders: {name}", table, *rest


def as_avro(numbers, registry):
    def record(name, **fields):
        pairs = [{"name": field, "type": kind} for field, kind in fields.items()]
        return {"type": "record", "name": name, "fields": pairs}

    features = record("Features", **dict.fromkeys(FEATURES, "double"))
    schema = record("Row", id="string", features=features, label="int")
    number, parsed = registry.add("numbers", schema), parse_schema(schema)
    return [framed(number, avro_bytes(parsed, row)) for row in numbers]


def throughput(kafka, registry, table, sent, keys=0, partitions=1, has_labels=False):
    """With decoding, checkpoints, outputs and metrics."""
    labels = {"labels_topic": kafka.create_topic()} if has_labels else {}
    pipe = new_pipe(kafka, partitions, **labels)
    flags = ["--registry-url", registry.url, *["--labels-topic", *labels.values()] * has_labels]
    with start_worker(pipe, keys, *flags, cold=False) as worker:
        alone, through = rates_in_turns(
            [worker.wait_ready()], lambda a, b: pipe.produce(sent[a:b]), len(sent), *table
        )
        assert keys or worker.metric("records_total", outcome="applied") > 0.97 * len(sent)
    return alone, through, f"{through / alone:.0%}"


def rates(kafka, rows, wanted):
    with Registry() as registry:
        found = (
            (name, *throughput(kafka, registry, table, make(), **shape))
            for name, table, make, shape in all_cases(rows, registry)
            if any(word in name for word in wanted)
        )
        print_table(["Input", "Rows per CPU-second in process", "In a worker", "Share"], found)


def latency(kafka, seconds, partitions):
    """From the timestamp that the producer gives a record to a consumer's reading of its event."""
    X, _ = hyperplane(RATE * seconds)
    y = ((X[:, 0] > 0.5) ^ (np.arange(len(X)) // FLIP_ROWS % 2)).astype(int)
    sys.setswitchinterval(0.001)  # The producer and the reader share this process.
    pipe, records, done = new_pipe(kafka, partitions), list(messages(X, y)), Event()

    def read_events():
        delays = []
        with closing(reader(pipe.connection, "benchmark")) as consumer:
            consumer.assign([TopicPartition(pipe.topics.output("events"), 0, OFFSET_BEGINNING)])
            while not done.is_set():
                if (record := consumer.poll(0.2)) is not None and not record.error():
                    event = json.loads(record.value())
                    if event["status"] == "opened" and event["position"] >= SETTLING_ROWS:
                        delays.append(time.time() * 1000 - event["timestamp"])
        return delays

    with start_worker(pipe, cold=False) as worker, ThreadPoolExecutor(1) as pool:
        worker.wait_ready()
        reading, before = pool.submit(read_events), cpu_used(worker)
        try:
            with Sender(pipe.connection) as sender:
                for at, record in enumerate(paced(records, RATE)):
                    sender.send(pipe.topic, at % partitions, *record)
                sender.flush()
            pipe.wait_caught_up(worker)
        finally:
            done.set()
        delays, busy = reading.result(), (cpu_used(worker) - before) / seconds
    p50, p99 = np.percentile(delays, [50, 99])
    print(
        f"At {RATE:,} records a second on {partitions} partition(s), {len(delays)} alarms: "
        f"p50 {p50:.0f} ms, p99 {p99:.0f} ms, "
        f"worst {max(delays):.0f} ms; the worker used {busy:.0%} of a core"
    )


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    parts = ["rates", "latency"]
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--inputs", nargs="+", default=[""], help="words of their names")
    arguments.add_argument("--rows", type=int, default=500_000)
    arguments.add_argument("--seconds", type=int, default=60, help="of each latency run")
    options = arguments.parse_args()
    compile_kernels()
    with ApacheKafka() as kafka:
        if "rates" in options.only:
            rates(kafka, options.rows, options.inputs)
        for partitions in (1, PARTITIONS) if "latency" in options.only else ():
            latency(kafka, options.seconds, partitions)


if __name__ == "__main__":
    main()
