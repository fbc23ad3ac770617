"""Prints drift events and regions as they arrive, each once."""

from contextlib import closing, suppress
from typing import Any, NamedTuple

import msgspec
from rich.console import Console

from cmdrift.results import Event, Region
from cmdrift.stream.region_parts import RegionParts
from cmdrift_worker.console import describe_event, describe_region, say, stage_of
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.tailer import TopicTailer, await_outputs
from cmdrift_worker.settings.topics import Topics
from cmdrift_worker.text import printable, when

_REMEMBERED = 100_000  # IDs; a worker repeats only what came after its last checkpoint
_MOST_HELD = 10_000  # lines, while catching up
_SHOWN_IDS = 5
# The order of one row's lines: each event and its region. One episode ends before the next opens.
_EVENT_RANKS = {"confirmed": 0, "closed": 2, "opened": 4}
_REGION_RANKS = {"revised": 1, "final": 3, "provisional": 5}


class _Line(NamedTuple):
    timestamp: int
    stream: str
    position: int
    rank: int  # among the lines of one row
    text: str
    style: str | None


def tail(
    connection: Connection, topics: Topics, since: int, streams: tuple[str, ...], follow: bool
) -> None:
    console, status = Console(), Console(stderr=True)
    kinds = {topics.output("events"): Event, topics.output("regions"): Region}
    formatter = _Formatter(streams)
    if follow:
        await_outputs(connection, topics.topic, list(kinds), lambda text: say(status, text, "dim"))
    tailer = TopicTailer(connection, list(kinds), since)
    say(
        status,
        f"Drift in {topics.topic} since {when(since)}.{' Ctrl-C ends this.' * follow}",
        "dim",
    )
    with closing(tailer), suppress(KeyboardInterrupt):
        while follow or not tailer.is_caught_up:
            for message in tailer.poll(0.2):
                try:
                    found = msgspec.json.decode(message.value() or b"", type=kinds[message.topic()])
                    formatter.add(found, message.timestamp()[1])
                except msgspec.DecodeError as error:
                    place = f"{message.topic()}[{message.partition()}]@{message.offset()}"
                    say(status, printable(f"Cannot read {place}: {error}."), "yellow")
            # The two topics are read at different paces, so history is sorted before it is shown.
            if tailer.is_caught_up or len(formatter.lines) > _MOST_HELD:
                for line in formatter.take():
                    say(console, line.text, line.style)


class _Formatter:
    def __init__(self, streams: tuple[str, ...]) -> None:
        self.lines: list[tuple[str, _Line]] = []  # with their episodes
        self._streams = streams
        self._seen: dict[str, None] = {}
        self._parts = RegionParts()

    def add(self, found: Any, published: int) -> None:
        if found.id in self._seen or (self._streams and found.stream not in self._streams):
            return
        self._seen[found.id] = None
        if len(self._seen) > _REMEMBERED:
            self._seen = dict.fromkeys(list(self._seen)[_REMEMBERED // 2 :])
        if isinstance(found, Event):
            self.lines.append((found.episode, _event_line(found, published)))
        elif whole := self._parts.add(found):
            self.lines.append((found.episode, _region_line(whole, published)))

    def take(self) -> list[_Line]:
        """In the order of their records, with each region under its event."""
        events = {(e, line.position): line for e, line in self.lines if line.rank % 2 == 0}
        lines = []
        for episode, line in self.lines:
            event = events.get((episode, line.position))
            lines.append(line._replace(timestamp=event.timestamp) if event else line)
        self.lines = []
        return sorted(lines, key=lambda line: line[:4])


def _event_line(event: Event, published: int) -> _Line:
    timestamp = published if event.timestamp is None else event.timestamp
    text = f"{when(timestamp)}  {describe_event(event)}  [{printable(event.episode)}]"
    style = "bold" if event.kind == "change" else None
    if event.kind == "change" and event.status == "confirmed":
        style = "bold red"
    elif event.is_harmful_extension or event.basis == "arrivals":
        style = "bold yellow"
    rank = _EVENT_RANKS[event.status]
    return _Line(timestamp, event.stream, event.position, rank, text, style)


def _region_line(region: Region, published: int) -> _Line:
    size, *rules = describe_region(region).split("\n")
    lines = [f"{size}  [{printable(region.episode)}]", *rules]
    if names := region.current_ids:
        more = ", ..." * (len(names) > _SHOWN_IDS)
        lines.append(printable(f"    IDs: {', '.join(map(str, names[:_SHOWN_IDS]))}{more}"))
    rank = _REGION_RANKS[stage_of(region)]
    return _Line(published, region.stream, region.position, rank, "\n".join(lines), None)
