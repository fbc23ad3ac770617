"""What the Kafka benchmarks share: records, and a worker with default settings to measure."""

import re
from pathlib import Path

import msgspec
import psutil

from cmdrift.generators import rotating_hyperplane
from tests.kafka.traffic import Pipe
from tests.kafka.workers import Worker

FEATURES = [f"x{number}" for number in range(1, 11)]


def hyperplane(rows, seed=0):
    X, y = rotating_hyperplane(rows, len(FEATURES), seed=seed)
    return X.round(6), y


def messages(X, y, keys=0, first=0):
    """Input messages. With `keys`, they take turns among that many."""
    for number, (values, label) in enumerate(zip(X, y.tolist(), strict=True), first):
        features = dict(zip(FEATURES, values.tolist(), strict=True))
        value = msgspec.json.encode({"id": str(number), "features": features, "label": label})
        yield b"key-%d" % (number % keys) if keys else None, value


def new_pipe(kafka):
    return Pipe(kafka.address, kafka.create_topic())


def start_worker(pipe, keys=0):
    flags = ["--stream-by", "key"] if keys else []
    return Worker(pipe.brokers, pipe.topic, *flags, cold=True)


def feed(pipe, worker, records):
    """Send the records, and wait until the worker has checkpointed the last."""
    pipe.send(records)
    end = pipe.ends()[0]
    worker.wait(lambda: pipe.committed().get(0) == end, "the last checkpoint", timeout=3600)


def cpu_used(worker):
    """Seconds so far, over all its threads."""
    return sum(psutil.Process(worker.pid).cpu_times()[:2])


def megabytes(worker, measure="VmRSS"):
    """Resident memory now or, with VmHWM, at its peak. Linux only."""
    status = Path(f"/proc/{worker.pid}/status").read_text()
    return int(re.search(rf"{measure}:\s*(\d+)", status)[1]) * 1024 / 1e6
