"""`cmdrift select` against the truth, over a whole file and a whole topic, and its memory.

    python -m benchmarks.selection [--only regions memory] [--runs 3] [--first-seed 20000]

It starts Apache Kafka. Each history is replayed and then selected from by the commands themselves.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.episodes import f1
from benchmarks.payments import FEATURES, payments
from benchmarks.scenarios import REGIONS
from benchmarks.streams import print_table
from tests.kafka.apache import ApacheKafka
from tests.replay.history import cmdrift, send

PARTITIONS = 3
FRAUD = "fraud pattern"
WAITS = "--label-wait", "7d", "--default-label", "false"
MEASURED = """
import time
from cmdrift_worker.cli.main import main
main(standalone_mode=False)
print(open("/proc/self/status").read(), time.process_time())
"""


class History(NamedTuple):
    records: pd.DataFrame  # with an ID and a time
    labels: pd.DataFrame | None  # if they come late
    inside: np.ndarray
    onset: int


def history_of(name, seed, scale=1):
    if name == FRAUD:
        frame = payments(100_000 * scale, seed, onset=40_000, per_day=4000)
        frauds = frame[frame.label][["id", "label", "label_time"]]
        labels = frauds.rename(columns={"label_time": "time"}).sort_values("time")
        labels = labels[labels.time <= frame.time.max()]
        return History(frame[["id", "time", *FEATURES]], labels, frame.in_segment.values, 40_000)
    X, y = REGIONS[name].stream(20_000 * scale, seed, onset=10_000)
    frame = pd.DataFrame(X.round(6), columns=[f"x{n + 1}" for n in range(X.shape[1])])
    times = pd.Timestamp("2026-03-02", tz="UTC") + pd.to_timedelta(frame.index, unit="s")
    frame = frame.assign(id=[f"p{row}" for row in frame.index], time=times, label=y)
    return History(frame, None, REGIONS[name].region(X), 10_000)


def as_file(history, folder):
    """The flags that name the records, and those that only a replay needs."""
    history.records.to_csv(folder / "records.csv", index=False)
    if history.labels is None:
        return [folder / "records.csv"], []
    history.labels.to_csv(folder / "labels.csv", index=False)
    return [folder / "records.csv"], ["--labels", folder / "labels.csv", *WAITS]


def as_topic(history, address, topic, labels_topic):
    def messages(frame):
        return frame.to_json(orient="records", lines=True, date_format="iso").splitlines()

    for partition in range(PARTITIONS):
        for start in range(partition, len(history.records), 50_000 * PARTITIONS):
            part = history.records[start : start + 50_000 * PARTITIONS : PARTITIONS]
            send(address, topic, messages(part), partition)
    source = ["--brokers", address, "--topic", topic]
    if history.labels is None:
        return source, []
    send(address, labels_topic, messages(history.labels))
    return source, ["--labels-topic", labels_topic, *WAITS]


def new_topics(kafka):
    return kafka.address, kafka.create_topic(partitions=PARTITIONS), kafka.create_topic()


def replayed(source, flags, out, onset):
    """The first change that is confirmed after the onset, or None."""
    cmdrift("replay", *source, *flags, "--time", "time", "--out", out)
    events = map(json.loads, (out / "events.jsonl").read_bytes().splitlines())
    changes = (e for e in events if (e["kind"], e["status"]) == ("change", "confirmed"))
    return next((e["episode"] for e in changes if e["position"] >= onset), None)


def scores(history, path):
    """The F1 of all records that were written, and of those marked as after the onset."""
    rows = pd.read_csv(path, usecols=["id", "onset"])
    affected = history.inside & (np.arange(len(history.inside)) >= history.onset)
    found = (
        history.records.id.isin(ids).values for ids in (rows.id, rows.id[rows.onset == "after"])
    )
    return list(map(f1, found, (history.inside, affected)))


def one_run(history, folder, kafka):
    """From the file as reported, from the file, and from the topic. A missed change scores 0."""
    figures = []
    file, topic = as_file(history, folder), as_topic(history, *new_topics(kafka))
    for (source, flags), ways in (file, ("--no-refit", "--refit")), (topic, ("--refit",)):
        episode = replayed(source, flags, folder / "replay", history.onset)
        for way in ways:
            out = folder / f"{len(figures)}.csv"
            if episode:
                chosen = "--regions", folder / "replay", "--episode", episode
                cmdrift("select", *source, *chosen, way, "--out", out)
            figures.append(scores(history, out) if episode else [0, 0])
    return figures


def regions(seeds, kafka):
    def row(name):
        runs = []
        for seed in seeds:
            with tempfile.TemporaryDirectory() as folder:
                runs.append(one_run(history_of(name, seed), Path(folder), kafka))
        (reported, _), file, topic = np.mean(runs, axis=0)
        return name, reported, file[0], topic[0], file[1], topic[1], np.array(runs)[:, 1:].min()

    header = ["Region", "As reported", "File", "Topic", "File, after", "Topic, after", "Lowest"]
    print_table(header, map(row, (FRAUD, *REGIONS)))


def _usage(*arguments):
    """Peak memory and CPU time, on Linux. A child's `ru_maxrss` would begin at its parent's."""
    command = [sys.executable, "-c", MEASURED, "select", *map(str, arguments)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout
    megabytes = int(re.findall(r"VmHWM:\s*(\d+)", printed)[-1]) * 1024 / 1e6
    return f"{megabytes:.0f} MB, {float(printed.split()[-1]):.0f} s"


def memory(seeds, kafka):
    """On the first tenth of a long history of payments, which is replayed, and on all of it."""
    whole = history_of(FRAUD, seeds[0], scale=10)
    tenth = whole.records[: len(whole.records) // 10]
    labels = whole.labels[whole.labels.time <= tenth.time.max()]
    histories = History(tenth, labels, whole.inside[: len(tenth)], whole.onset), whole

    def rows(folder):
        episode = None
        for history in histories:
            inputs = as_file(history, folder), as_topic(history, *new_topics(kafka))
            episode = episode or replayed(*inputs[0], folder / "replay", history.onset)
            for kind, (source, flags) in zip(("file", "topic"), inputs, strict=True):
                given, out = (*source, *flags, "--regions", folder / "replay"), folder / "out.csv"
                training = _usage(*given, "--training-set", "--out", out)
                out.unlink()
                region = _usage(*given, "--episode", episode, "--out", out)
                yield kind, len(history.records), scores(history, out)[0], region, training
                out.unlink()

    with tempfile.TemporaryDirectory() as name:
        print_table(["Input", "Records", "F1", "Region", "Training set"], rows(Path(name)))


def main():
    parts = {part.__name__: part for part in (regions, memory)}
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--runs", type=int, default=3)
    arguments.add_argument("--first-seed", type=int, default=20_000, help="tuning used lower ones")
    options = arguments.parse_args()
    with ApacheKafka() as kafka:
        for name in options.only:
            parts[name](range(options.first_seed, options.first_seed + options.runs), kafka)
            print(flush=True)


if __name__ == "__main__":
    main()
