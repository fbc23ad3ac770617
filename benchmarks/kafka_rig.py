"""What the Kafka benchmarks share: records, and a worker with default settings to measure."""

import re
import time
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import psutil

from benchmarks.streams import cpu_seconds
from cmdrift import DriftPipeline, InputWarning
from cmdrift.generators import rotating_hyperplane
from tests.kafka.traffic import Pipe
from tests.kafka.workers import Worker

FEATURES = [f"x{number}" for number in range(1, 11)]
ROWS_IN_A_TURN = 50_000


def hyperplane(rows, seed=0):
    X, y = rotating_hyperplane(rows, len(FEATURES), seed=seed)
    return X.round(6), y


def messages(X, y, keys=0, first=0):
    """Input messages. With `keys`, they take turns among that many."""
    for number, (values, label) in enumerate(zip(X, y.tolist(), strict=True), first):
        features = dict(zip(FEATURES, values.tolist(), strict=True))
        value = msgspec.json.encode({"id": str(number), "features": features, "label": label})
        yield b"key-%d" % (number % keys) if keys else None, value


def new_pipe(kafka, partitions=1, **settings):
    return Pipe(kafka.address, kafka.create_topic(partitions=partitions), **settings)


def start_worker(pipe, keys=0, *flags, cold=True):
    flags += ("--stream-by", "key") if keys else ()
    return Worker(pipe.brokers, pipe.topic, *flags, cold=cold)


def feed(pipe, worker, records):
    """Send the records, and wait until the worker has checkpointed the last."""
    pipe.send(records)
    end = pipe.ends()[0]
    worker.wait(lambda: pipe.committed().get(0) == end, "the last checkpoint", timeout=3600)


def cpu_used(worker):
    """Seconds so far, over all its threads."""
    return sum(psutil.Process(worker.pid).cpu_times()[:2])


def wait_until_idle(workers):
    """Asking them would cost them CPU time."""
    used = -1
    while (now := sum(map(cpu_used, workers))) > used + 0.025:
        used = now
        time.sleep(0.3)


def rates_in_turns(workers, send, count, X, y):
    """Rows per CPU-second in process and in the workers, which `send(start, stop)` feeds.

    The two take turns with a part of the `count` messages and of the rows, so that a slow spell of
    the machine falls on both. The workers' time counts from the first message until they are idle.
    """
    pipeline, seconds = DriftPipeline(), np.zeros(2)
    for start, stop in pairwise(np.linspace(0, 1, max(len(y) // ROWS_IN_A_TURN, 1) + 1)):
        rows = slice(round(start * len(y)), round(stop * len(y)))
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            seconds[0] += cpu_seconds(partial(pipeline.process, X[rows], y[rows]), 1)
        seconds[1] -= sum(map(cpu_used, workers))
        send(round(start * count), round(stop * count))
        wait_until_idle(workers)
        seconds[1] += sum(map(cpu_used, workers))
    seconds[1] -= sum(map(cpu_used, workers))
    while sum(worker.metric("records_read_total") for worker in workers) < count:
        time.sleep(0.5)
    seconds[1] += sum(map(cpu_used, workers))
    return len(y) / seconds


def megabytes(worker, measure="VmRSS"):
    """Resident memory now or, with VmHWM, at its peak. Linux only."""
    status = Path(f"/proc/{worker.pid}/status").read_text()
    return int(re.search(rf"{measure}:\s*(\d+)", status)[1]) * 1024 / 1e6
