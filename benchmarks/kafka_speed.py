"""A worker on Apache Kafka: its share of the in-process rate, and the time to an alarm."""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from benchmarks.kafka_rig import cpu_used, feed, hyperplane, messages, new_pipe, start_worker
from benchmarks.streams import cpu_seconds, run_pipeline
from cmdrift.precompile import compile_kernels
from cmdrift_worker.cli.feed import paced
from cmdrift_worker.kafka.cluster import reader
from tests.kafka.apache import ApacheKafka

RATE = 5000
FLIP_ROWS = 1500
SETTLING_ROWS = 2 * RATE  # not timed: a new producer holds its first records for up to 0.5 s


def worker_rate(kafka, X, y, keys):
    """Rows per CPU-second, with decoding, checkpoints, outputs and metrics."""
    pipe, records = new_pipe(kafka), list(messages(X, y, keys))
    with start_worker(pipe, keys) as worker:
        before = cpu_used(worker.wait_ready())
        feed(pipe, worker, records)
        seconds = cpu_used(worker) - before
        assert worker.metric("records_total", outcome="applied") == len(y)
    return len(y) / seconds


def throughput(kafka, rows, keys, repeats):
    X, y = hyperplane(rows)
    # The two take turns, so that a slow spell of the machine falls on both.
    rounds = [
        (rows / cpu_seconds(lambda: run_pipeline(X, y), 1), worker_rate(kafka, X, y, keys))
        for _ in range(repeats)
    ]
    alone, through = np.max(rounds, axis=0)
    print(
        f"{keys or 1:,} stream(s), {rows:,} rows: {through:,.0f} rows per CPU-second, "
        f"{through / alone:.0%} of one pipeline's {alone:,.0f} in process",
        flush=True,
    )


def latency(kafka, seconds):
    """From the timestamp that the producer gives a record to a consumer's reading of its event."""
    X, _ = hyperplane(RATE * seconds)
    y = ((X[:, 0] > 0.5) ^ (np.arange(len(X)) // FLIP_ROWS % 2)).astype(int)
    sys.setswitchinterval(0.001)  # The producer and the reader share this process.
    pipe, records, done = new_pipe(kafka), list(messages(X, y)), Event()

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

    with start_worker(pipe) as worker, ThreadPoolExecutor(1) as pool:
        worker.wait_ready()
        reading, before = pool.submit(read_events), cpu_used(worker)
        try:
            feed(pipe, worker, paced(records, RATE))
        finally:
            done.set()
        delays, busy = reading.result(), (cpu_used(worker) - before) / seconds
    p50, p99 = np.percentile(delays, [50, 99])
    print(
        f"At {RATE:,} records a second, {len(delays)} alarms after the first 2 s: "
        f"p50 {p50:.0f} ms, p99 {p99:.0f} ms, "
        f"worst {max(delays):.0f} ms; the worker used {busy:.0%} of a core"
    )


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    parts = ["single", "keyed", "latency"]
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--rows", type=int, default=1_000_000)
    arguments.add_argument("--keyed-rows", type=int, default=2_000_000)
    arguments.add_argument("--repeats", type=int, default=3)
    arguments.add_argument("--seconds", type=int, default=60, help="of the latency run")
    options = arguments.parse_args()
    compile_kernels()
    with ApacheKafka() as kafka:
        if "single" in options.only:
            throughput(kafka, options.rows, 0, options.repeats)
        if "keyed" in options.only:
            throughput(kafka, options.keyed_rows, 1000, options.repeats)
        if "latency" in options.only:
            latency(kafka, options.seconds)


if __name__ == "__main__":
    main()
