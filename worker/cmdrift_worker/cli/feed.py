"""Input messages to send to a topic: a file's or a generator's."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from typing import NamedTuple

import msgspec

from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings

SEA_ROWS = 20_000
SEA_THRESHOLDS = (8, 9, 7, 9.5)

Record = tuple[bytes | None, bytes]


class Feed(NamedTuple):
    records: Iterator[Record]
    progress: Callable[[int], float | None]  # from the count sent so far, to 0..1 if known


@contextmanager
def file_feed(path: str, settings: Settings, file_settings: FileSettings) -> Iterator[Feed]:
    from cmdrift_worker.decode.files import open_file

    with open_file(path, settings, file_settings) as source:
        yield Feed(iter(source.messages()), lambda _: source.progress())


def sea_feed(rows: int | None) -> Feed:
    """SEA, whose threshold jumps every 5,000 rows. With `rows` None it never ends."""
    return Feed(islice(_sea_records(), rows), lambda sent: sent / rows if rows else None)


def _sea_records() -> Iterator[Record]:
    from cmdrift.generators import sea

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
