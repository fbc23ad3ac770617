"""A worker on Apache Kafka: memory and recovery with many streams, and a long run's changelog."""

import argparse
import time

from benchmarks.kafka_rig import feed, hyperplane, megabytes, messages, new_pipe, start_worker
from cmdrift.precompile import compile_kernels
from tests.kafka.apache import ApacheKafka
from worker.changelogs import read_changelogs
from worker.feed import paced
from worker.kafka.settings import TABLES
from worker.metrics import OTHER_STREAMS
from worker.partition import SNAPSHOT_BYTES_PER_INPUT_BYTE

ROWS_TO_FILL = 2000  # both windows and the sample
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


def many_streams(kafka, keys):
    pipe, rows = new_pipe(kafka), keys * ROWS_TO_FILL
    with start_worker(pipe, keys) as worker:
        feed(pipe, worker, messages(*hyperplane(rows), keys))
        record_bytes = worker.metric("input_bytes_total") / rows
        sample = worker.metric("sample_rows", stream=OTHER_STREAMS)
        peak, began = megabytes(worker, "VmHWM"), time.monotonic()
        worker.stop()
        print(
            f"{keys:,} streams of {ROWS_TO_FILL:,} rows, mean sample {sample:,.0f}: "
            f"peak {peak:,.0f} MB; SIGTERM took {time.monotonic() - began:.1f} s",
            flush=True,
        )
    with recovered(pipe, keys, "SIGTERM") as worker:
        snapshot = worker.metric("checkpoint_size_bytes")
        journal = int(0.95 * snapshot / SNAPSHOT_BYTES_PER_INPUT_BYTE / record_bytes)
        feed(pipe, worker, messages(*hyperplane(journal, seed=1), keys, first=rows))
        print(f"Snapshot {snapshot / 1e6:,.0f} MB; peak {megabytes(worker, 'VmHWM'):,.0f} MB")
    with recovered(pipe, keys, f"kill -9 with a nearly full journal of {journal:,} records"):
        pass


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
    parts = ["streams", "long"]
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--streams", type=int, default=1000)
    arguments.add_argument("--rows", type=int, default=5_000_000)
    arguments.add_argument("--slow-seconds", type=int, default=300)
    options = arguments.parse_args()
    compile_kernels()
    with ApacheKafka() as kafka:
        if "streams" in options.only:
            many_streams(kafka, options.streams)
        if "long" in options.only:
            long_run(kafka, options.rows, options.slow_seconds)


if __name__ == "__main__":
    main()
