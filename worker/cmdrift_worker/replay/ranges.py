"""Which offsets of each partition a replay reads."""

from datetime import datetime
from typing import NamedTuple

from confluent_kafka.admin import AdminClient

from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.settings.replay import Point, Selection, milliseconds


class Span(NamedTuple):
    """From `start` up to, but not including, `stop`."""

    partition: int
    start: int
    stop: int
    held: cluster.Bounds  # what the partition held when the replay began

    @property
    def size(self) -> int:
        return self.stop - self.start


class Range(NamedTuple):
    spans: list[Span]
    is_whole: bool  # every record that the topic holds
    notes: list[str]
    partitions: int  # that the topic has


def resolve(admin: AdminClient, topic: str, selection: Selection) -> Range:
    existing = sorted(cluster.require(admin, topic).partitions)
    for missing in sorted(set(selection.partitions) - set(existing)):
        raise UserError(f"Topic {topic} has no partition {missing}, only 0 to {existing[-1]}.")
    chosen = sorted(set(selection.partitions)) or existing
    held = cluster.bounds(admin, topic, chosen)
    starts = _offsets(admin, topic, held, 0 if selection.start is None else selection.start)
    stops = _offsets(admin, topic, held, 2**63 if selection.stop is None else selection.stop)
    spans = [Span(n, starts[n], max(starts[n], stops[n]), held[n]) for n in chosen]
    is_whole = chosen == existing and all((s.start, s.stop) == s.held for s in spans)
    notes = [
        f"Partition {span.partition} begins at offset {span.start:,}: "
        "any part of the range before that has been deleted."
        for span in spans
        if span.start == span.held.start > 0 and selection.start != span.start
    ]
    return Range(spans, is_whole and not selection.keys, notes, len(existing))


def label_spans(admin: AdminClient, topic: str, selection: Selection) -> list[Span]:
    """Each under its origin, a negative number. The source's offsets say nothing of labels."""
    cluster.require(admin, topic, flag="--labels-topic")
    times = (point if isinstance(point, datetime) else None for point in selection[:2])
    spans = resolve(admin, topic, Selection(next(times), next(times))).spans
    return [span._replace(partition=~span.partition) for span in spans]


def _offsets(
    admin: AdminClient, topic: str, held: dict[int, cluster.Bounds], point: Point
) -> dict[int, int]:
    if isinstance(point, datetime):
        found = cluster.offsets_at(admin, topic, held, milliseconds(point))
    else:
        found = dict.fromkeys(held, point)
    return {n: min(max(found.get(n, end), start), end) for n, (start, end) in held.items()}
