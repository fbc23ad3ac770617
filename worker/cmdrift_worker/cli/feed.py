"""Input messages, a file's or a generator's, and sending them to a topic."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from typing import NamedTuple

import msgspec
from rich.console import Console

from cmdrift.generators import sea
from cmdrift_worker.console import progress_bar, say_notes
from cmdrift_worker.decode.files import open_file
from cmdrift_worker.kafka.cluster import TIMEOUT, connect, kafka_errors
from cmdrift_worker.kafka.sender import BY_KEY, Sender
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.topics import TopicAdmin
from cmdrift_worker.settings.files import FileSettings, ProduceSettings
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.topics import TopicSettings

SEA_ROWS = 20_000
SEA_THRESHOLDS = (8, 9, 7, 9.5)

Record = tuple[bytes | None, bytes]


class Feed(NamedTuple):
    records: Iterator[Record]
    progress: Callable[[int], float | None]  # from the count sent so far, to 0..1 if known


@contextmanager
def open_feed(
    path: str | None, rows: int | None, settings: Settings, options: FileSettings
) -> Iterator[Feed]:
    """Up to `rows` records of a file. With no file, of SEA, which never ends."""
    if path:
        with open_file(path, settings, options) as source:
            yield Feed(islice(source.messages(), rows), lambda _: source.progress())
            say_notes(Console(stderr=True), source.notes)
    else:
        yield Feed(islice(_sea_records(), rows), lambda sent: sent / rows if rows else None)


def send_feed(
    feed: Feed,
    connection: Connection,
    topic: str,
    options: ProduceSettings,
    new_topics: TopicSettings,
) -> int:
    """Create the topic if it is missing, and send all. Gives the number of records."""
    with kafka_errors():
        admin = TopicAdmin(connection, connect(connection), new_topics)
        admin.provide_source(topic, options.partitions)
    sent, status = 0, Console(stderr=True)
    with Sender(connection, 4 * TIMEOUT) as sender, progress_bar(status, "Sending") as show:
        for sent, (key, value) in enumerate(paced(feed.records, options.rate), 1):
            sender.send(topic, 0 if key is None else BY_KEY, key, value)
            if options.rate or sent % 1000 == 0:
                show(feed.progress(sent), sent)
        sender.flush()
    return sent


def _sea_records() -> Iterator[Record]:
    """Its threshold jumps every 5,000 rows."""
    ids = count()
    for seed in count():
        X, y = sea(SEA_ROWS, SEA_THRESHOLDS, seed=seed)
        for (x1, x2, x3), label in zip(X.round(4).tolist(), y.tolist(), strict=True):
            features = {"x1": x1, "x2": x2, "x3": x3}
            record = {"id": str(next(ids)), "features": features, "label": label}
            yield None, msgspec.json.encode(record)


def paced(records: Iterable[Record], rate: float | None) -> Iterator[Record]:
    """At most `rate` records a second, on average since the first."""
    began = time.monotonic()
    for index, record in enumerate(records):
        if rate and (early := began + index / rate - time.monotonic()) > 0.001:
            time.sleep(early)
        yield record
