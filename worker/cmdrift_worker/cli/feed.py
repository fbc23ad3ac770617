"""Input messages, a file's or a generator's, and sending them to a topic."""

import heapq
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from typing import NamedTuple, TypeVar

import msgspec
from rich.console import Console

from cmdrift.generators import payments, sea
from cmdrift_worker.console import progress_bar, say_notes
from cmdrift_worker.decode.files import open_file
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.sender import BY_KEY, Sender
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.topics import TopicAdmin
from cmdrift_worker.settings.files import FileSettings, LabelFileSettings, ProduceSettings
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.topics import TopicSettings
from cmdrift_worker.text import when

SEA_ROWS = 20_000
SEA_THRESHOLDS = (8, 9, 7, 9.5)
PERIOD, _PER_DAY = 15_000, 1000  # payments; every other period has the fraud pattern
_START, _DAY = 1_772_323_200_000, 86_400_000  # 1 March 2026, in milliseconds

Item = TypeVar("Item")


class Record(NamedTuple):
    key: bytes | None
    value: bytes
    is_label: bool = False  # It belongs on the labels' topic.


class Feed(NamedTuple):
    records: Iterator[Record]
    progress: Callable[[int], float | None]  # from the count sent so far, to 0..1 if known


@contextmanager
def file_feed(
    path: str, rows: int | None, settings: Settings, options: FileSettings
) -> Iterator[Feed]:
    is_label = isinstance(options, LabelFileSettings)
    with open_file(path, settings, options) as source:
        records = (Record(key, value, is_label) for key, value in source.messages())
        yield Feed(islice(records, rows), lambda _: source.progress())
        say_notes(Console(stderr=True), source.notes)


def generated_feed(endless: Iterator[Record], rows: int | None) -> Feed:
    return Feed(islice(endless, rows), lambda sent: sent / rows if rows else None)


def sea_records() -> Iterator[Record]:
    """Its threshold jumps every 5,000 rows."""
    ids = count()
    for seed in count():
        X, y = sea(SEA_ROWS, SEA_THRESHOLDS, seed=seed)
        for (x1, x2, x3), label in zip(X.round(4).tolist(), y.tolist(), strict=True):
            features = {"x1": x1, "x2": x2, "x3": x3}
            record = {"id": str(next(ids)), "features": features, "label": label}
            yield Record(None, msgspec.json.encode(record))


def payment_records(first: int = 0) -> Iterator[Record]:
    """Payments keyed by user and chargebacks keyed by payment, in the order of their times."""
    chargebacks: list[tuple[float, str]] = []  # a heap
    for period in count(max(first // PERIOD - 1, 0)):
        made = payments(PERIOD, 0 if period % 2 else None, _PER_DAY, seed=period)
        start = period * PERIOD / _PER_DAY
        columns = made.users, start + made.days, start + made.chargeback_days
        rows = zip(*(each.tolist() for each in (*columns, *made.features.values())), strict=True)
        for number, (user, day, reported, *values) in enumerate(rows, period * PERIOD):
            due = []
            while chargebacks and chargebacks[0][0] <= day:
                due.append(heapq.heappop(chargebacks))
            if not math.isnan(reported):
                heapq.heappush(chargebacks, (reported, f"p{number}"))
            if number >= first:
                for at, name in due:
                    yield Record(name.encode(), _dated(name, at, label=True), is_label=True)
                features = dict(zip(made.features, values, strict=True))
                yield Record(b"u%d" % user, _dated(f"p{number}", day, features=features))


def _dated(name: str, day: float, **parts: object) -> bytes:
    moment = when(_START + round(day * _DAY), "%Y-%m-%dT%H:%M:%SZ")
    return msgspec.json.encode({"id": name, "time": moment, **parts})


def count_sent(connection: Connection, topic: str) -> int:
    """The records that a topic has ever been sent."""
    with cluster.kafka_errors():
        admin = cluster.connect(connection)
        found = cluster.describe(admin, topic)
        bounds = cluster.bounds(admin, topic, found.partitions) if found else {}
    return sum(each.end for each in bounds.values())


def send_feed(
    feed: Feed,
    connection: Connection,
    topics: dict[bool, str],
    options: ProduceSettings,
    new_topics: TopicSettings,
) -> dict[bool, int]:
    """Create the topics that are missing, and send all. Topics and counts go by `is_label`."""
    with cluster.kafka_errors():
        admin = TopicAdmin(connection, cluster.connect(connection), new_topics)
        for topic in topics.values():
            admin.provide_source(topic, options.partitions)
    counts, status = dict.fromkeys(topics, 0), Console(stderr=True)
    with Sender(connection, 4 * cluster.TIMEOUT) as sender, progress_bar(status, "Sending") as show:
        for sent, (key, value, is_label) in enumerate(paced(feed.records, options.rate), 1):
            sender.send(topics[is_label], 0 if key is None else BY_KEY, key, value)
            counts[is_label] += 1
            if options.rate or sent % 1000 == 0:
                show(feed.progress(sent), sent)
        sender.flush()
    return counts


def paced(records: Iterable[Item], rate: float | None) -> Iterator[Item]:
    """At most `rate` records a second, on average since the first."""
    began = time.monotonic()
    for index, record in enumerate(records):
        if rate and (early := began + index / rate - time.monotonic()) > 0.001:
            time.sleep(early)
        yield record
