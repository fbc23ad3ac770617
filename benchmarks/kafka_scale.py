"""A worker on Apache Kafka: many streams, a long run's changelog, and a compressed backlog."""

import argparse
import json
import random
import sys
import tempfile
import time
from contextlib import suppress
from subprocess import DEVNULL, Popen

from confluent_kafka import Producer

from benchmarks.kafka_rig import feed, hyperplane, megabytes, messages, new_pipe, start_worker
from cmdrift.detectors.statistics.memory import ARCHIVED, RECENT
from cmdrift.precompile import compile_kernels
from cmdrift_worker.cli.feed import paced
from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.topics import TABLES
from cmdrift_worker.state.changelogs import read_changelogs
from cmdrift_worker.state.checkpointer import SNAPSHOT_BYTES_PER_INPUT_BYTE, task_as_saved
from cmdrift_worker.state.checkpoints import newest
from tests.kafka.apache import ApacheKafka
from tests.kafka.traffic import Pipe

ROWS_TO_FILL = 13_000  # the long memory, and the latest rows' times and IDs
STEP = 500_000


def recovered(pipe, keys, after):
    began = time.monotonic()
    worker = start_worker(pipe, keys).wait_ready()
    print(
        f"After {after}: ready {time.monotonic() - began:.1f} s after the process started, "
        f"{worker.metric('recovery_duration_seconds'):.1f} s after its assignment; "
        f"peak {megabytes(worker, 'VmHWM'):,.0f} MB",
        flush=True,
    )
    assert worker.metric("streams") == keys
    return worker


def store_full_streams(pipe, keys):
    """Save a checkpoint in which each key has a copy of one stream that has had ROWS_TO_FILL."""
    with start_worker(pipe, keys) as worker:
        feed(pipe, worker, messages(*hyperplane(ROWS_TO_FILL), 1))
        record_bytes = worker.metric("input_bytes_total") / ROWS_TO_FILL
        worker.stop()
    found = read_changelogs(pipe.connection, pipe.topics, 0)
    checkpoint = newest(0, found).claimed(found)
    processor = task_as_saved(checkpoint, (), build(Settings, {"stream_by": "key"})).processor
    (stream,) = processor.streams.values()
    assert stream.learner.engine.parts.monitor.scan.memory.count >= RECENT + ARCHIVED
    processor.streams = dict.fromkeys((f"key-{number}" for number in range(keys)), stream)

    def parts():
        yield next(processor.snapshot())
        for name in processor.streams:
            stream.name, stream.learner.id = name, stream.learner.id._replace(stream=name)
            yield stream.snapshot()

    copies = checkpoint.with_snapshot(parts(), checkpoint.header())
    entries = copies.chunks_after(checkpoint) | copies.commit_entry()
    with Sender(pipe.connection) as sender:
        for (table, key), value in entries.items():
            sender.send(pipe.topics.changelog(table), 0, key, value)
        sender.flush()
    return record_bytes


def many_streams(kafka, keys, share):
    """Each recovery ends with a snapshot."""
    pipe = new_pipe(kafka)
    record_bytes, rows = store_full_streams(pipe, keys), ROWS_TO_FILL
    with recovered(pipe, keys, f"SIGTERM, with {keys:,} full streams") as worker:
        snapshot = worker.metric("checkpoint_size_bytes")
        journal = int(share * snapshot / SNAPSHOT_BYTES_PER_INPUT_BYTE / record_bytes)
        feed(pipe, worker, messages(*hyperplane(journal, seed=1), keys, first=rows))
        print(f"Snapshot {snapshot / 1e6:,.0f} MB; peak {megabytes(worker, 'VmHWM'):,.0f} MB")
    with recovered(pipe, keys, f"kill -9 with a journal of {journal:,} records"):
        pass


def compressed_backlog(kafka, rows, partitions):
    """Records of 19 KB, mostly a field that repeats, as logs and traces have them."""
    pipe, rng = Pipe(kafka.address, kafka.create_topic(partitions=partitions)), random.Random(0)
    options = {"compression.type": "zstd", "linger.ms": 100, "queue.buffering.max.kbytes": 1 << 20}
    producer = Producer({"bootstrap.servers": kafka.address} | options)
    for row in range(rows):
        features = {f"x{number}": round(rng.random(), 4) for number in range(10)}
        record = {"features": features, "label": features["x0"] > 0.5, "trace": "GET /a " * 2700}
        producer.produce(pipe.topic, json.dumps(record), partition=row % partitions)
        if row % 20_000 == 0:
            producer.flush()
    producer.flush()
    with start_worker(pipe) as worker:
        worker.wait(lambda: pipe.committed() == pipe.ends(), "the last checkpoint", timeout=3600)
        assert worker.metric("records_total", outcome="applied") == rows
        peak = megabytes(worker, "VmHWM")
    with tempfile.TemporaryDirectory() as out:
        where = ["--brokers", kafka.address, "--topic", pipe.topic, "--jobs", "1", "--out", out]
        replay = Popen([sys.executable, "-m", "cmdrift_worker", "replay", *where], stdout=DEVNULL)
        with suppress(TypeError):  # A process that has ended has no memory to report.
            while True:
                replay_peak = megabytes(replay, "VmHWM")
                time.sleep(0.05)
        assert replay.wait() == 0
    print(
        f"{rows:,} zstd records of 19 KB in {partitions} partitions: the worker peaks at "
        f"{peak:,.0f} MB, and a replay at {replay_peak:,.0f} MB",
        flush=True,
    )


def changelog_ratio(worker, before=(0, 0)):
    """Changelog bytes for each input byte since `before`, and the totals now."""
    now = worker.metric("changelog_bytes_total"), worker.metric("input_bytes_total")
    return (now[0] - before[0]) / (now[1] - before[1]), now


def long_run(kafka, rows, slow_seconds):
    pipe = new_pipe(kafka)
    print("| Records | Worker MB | Changelog ÷ input | Live entries, KB | Changelogs on disk, KB |")
    print("|---|---|---|---|---|")
    with start_worker(pipe) as worker:
        for first in range(0, rows, STEP):
            feed(pipe, worker, messages(*hyperplane(STEP, seed=first), first=first))
            live = sum(map(len, read_changelogs(pipe.connection, pipe.topics, 0).values()))
            logs = (kafka.folder / "data" / f"{pipe.topics.changelog(t)}-0" for t in TABLES)
            disk = sum(file.stat().st_size for log in logs for file in log.glob("*.log"))
            ratio, totals = changelog_ratio(worker)
            cells = f"{first + STEP:,}", f"{megabytes(worker):.0f}", f"{ratio:.3f}"
            print(
                "|", " | ".join([*cells, f"{live // 1000:,}", f"{disk // 1000:,}"]), "|", flush=True
            )
        print(f"Rebalances while it worked off the backlogs: {len(worker.logged('Ready')) - 1}")
        feed(pipe, worker, paced(messages(*hyperplane(10 * slow_seconds), first=rows), 10))
        print(
            f"At 10 records a second, changelog ÷ input: {changelog_ratio(worker, totals)[0]:.2f}"
        )


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    parts = ["streams", "long", "backlog"]
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--streams", type=int, default=1000)
    arguments.add_argument("--journal", type=float, default=0.95, help="how full it gets")
    arguments.add_argument("--rows", type=int, default=5_000_000)
    arguments.add_argument("--backlog", type=int, default=120_000)
    arguments.add_argument("--slow-seconds", type=int, default=300)
    options = arguments.parse_args()
    compile_kernels()
    with ApacheKafka() as kafka:
        if "streams" in options.only:
            many_streams(kafka, options.streams, options.journal)
        if "long" in options.only:
            long_run(kafka, options.rows, options.slow_seconds)
        if "backlog" in options.only:
            for partitions in (1, 12):
                compressed_backlog(kafka, options.backlog, partitions)


if __name__ == "__main__":
    main()
