"""`cmdrift replay` as a user runs it, from start to report: speed, cores, and the report's size."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.kafka_rig import FEATURES, hyperplane, messages
from benchmarks.streams import cpu_seconds, print_shares, print_table, run_pipeline
from cmdrift.generators import sea
from cmdrift.precompile import compile_kernels
from tests.kafka.apache import ApacheKafka
from tests.kafka.traffic import Pipe

PARTITIONS = 4


class Timing(NamedTuple):
    cpu: float  # seconds, in all processes and threads
    wall: float


class Replayer(NamedTuple):
    folder: Path
    repeats: int

    def once(self, rows, *arguments, cores=None):
        # An installed package has its bytecode, which a checkout may be set never to write.
        cache = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(self.folder / "pyc")}
        command = [sys.executable, "-m", "cmdrift_worker", "replay", "--out", self.folder / "out"]
        before, began = os.times(), time.monotonic()
        subprocess.run(
            [*command, *arguments],
            stdout=subprocess.DEVNULL,
            check=True,
            env=os.environ | cache,
            preexec_fn=cores and (lambda: os.sched_setaffinity(0, cores)),
        )
        wall, after = time.monotonic() - began, os.times()
        assert json.loads((self.folder / "out/summary.json").read_text())["applied"] == rows
        return Timing(sum(after[2:4]) - sum(before[2:4]), wall)

    def best(self, rows, *arguments, cores=None):
        timings = [self.once(rows, *arguments, cores=cores) for _ in range(self.repeats)]
        return Timing(*map(min, zip(*timings, strict=True)))

    def csv(self, X, y, **columns):
        table = pd.DataFrame(X.round(6), columns=FEATURES[: X.shape[1]])
        table.assign(**columns, label=y).to_csv(path := self.folder / "input.csv", index=False)
        return path


def topic_of(kafka, streams):
    """A partition for each stream, and the flags that name the topic."""
    pipe = Pipe(kafka.address, kafka.create_topic(partitions=len(streams)))
    for partition, (X, y) in enumerate(streams):
        pipe.send(messages(X, y), partition)
    return "--brokers", kafka.address, "--topic", pipe.topic, "--stream-by", "partition"


def small(replayer):
    cpu, wall = replayer.best(10_000, replayer.csv(*sea(10_000)))
    print(f"SEA, 10,000 rows, with its report: {wall:.2f} s ({cpu:.2f} CPU-seconds).\n")


def rate(replayer, kafka, rows):
    X, y = hyperplane(rows)
    file, topic = replayer.csv(X, y), topic_of(kafka, [(X, y)])
    timers = {
        "In process": lambda: cpu_seconds(lambda: run_pipeline(X, y), 1),
        "File replay": lambda: replayer.once(rows, file).cpu,
        "Topic replay": lambda: replayer.once(rows, *topic).cpu,
    }
    print_shares(f"{rows:,} rows", rows, timers, replayer.repeats)
    print()


def cores(replayer, kafka, rows):
    """The broker runs on the same machine, and is not confined."""
    share = rows // PARTITIONS
    source = topic_of(kafka, [hyperplane(share, seed) for seed in range(PARTITIONS)])
    usable = sorted(os.sched_getaffinity(0))
    one, two = (replayer.best(share * PARTITIONS, *source, cores=usable[:n]) for n in (1, 2))
    print(
        f"{rows:,} rows in {PARTITIONS} partitions: {one.wall:.1f} s on one core and "
        f"{two.wall:.1f} s on two, {one.wall / two.wall:.2f}× as fast "
        f"({one.cpu:.1f} and {two.cpu:.1f} CPU-s).\n"
    )


def size(replayer, rows):
    """On SEA that changes every 2,500 rows of each stream."""

    def measure(streams):
        changes = max(rows // streams // 2500, 2)
        X, y = sea(rows, thresholds=[(7, 9.5)[at % 2] for at in range(changes)])
        source = replayer.csv(X, y, key=[row % streams for row in range(rows)])
        replayer.once(rows, source, "--stream-column", "key")
        out = replayer.folder / "out"
        episodes = json.loads((out / "summary.json").read_text())["episodes"]
        return streams, rows, episodes, (out / "report.html").stat().st_size / 1e6

    print_table(["Streams", "Rows", "Episodes", "report.html, MB"], map(measure, (1, 1000)))


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    parts = ["small", "rate", "cores", "size"]
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--rows", type=int, default=2_000_000, help="for rate and cores")
    arguments.add_argument("--size-rows", type=int, default=5_000_000)
    arguments.add_argument("--repeats", type=int, default=3)
    options = arguments.parse_args()
    compile_kernels()
    with tempfile.TemporaryDirectory() as folder:
        replayer = Replayer(Path(folder), options.repeats)
        replayer.once(1000, replayer.csv(*sea(1000)))  # writes the bytecode
        if "small" in options.only:
            small(replayer)
        if on_kafka := [part for part in (rate, cores) if part.__name__ in options.only]:
            with ApacheKafka() as kafka:
                replayer.once(1000, *topic_of(kafka, [hyperplane(500)] * 2), "--jobs", "2")
                for part in on_kafka:
                    part(replayer, kafka, options.rows)
        if "size" in options.only:
            size(replayer, options.size_rows)


if __name__ == "__main__":
    main()
