"""Faults that were told when their records arrived are no news when those rows are learnt."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from cmdrift.results import NO_TIME, Event, Region
from cmdrift.stream.output import StreamOutput
from cmdrift.stream.records import Records
from cmdrift.stream.reporting import REGION_NAMES

MOST_TOLD = 1000
_NEVER = 2**62


def marks_of(records: Records) -> Sequence[int]:
    """Where each record lies in its stream: its time or, with none, its offset plus NO_TIME."""
    if records.times and NO_TIME not in records.times:
        return records.times
    pairs = zip(records.times or [NO_TIME] * len(records.ids), records.offsets, strict=True)
    return [NO_TIME + offset if time == NO_TIME else time for time, offset in pairs]


def time_of(mark: int) -> int | None:
    return mark if mark > NO_TIME // 2 else None


@dataclass
class ToldFault:
    episode: str
    first: int  # the mark of the record at its onset
    opened_at: int  # a turn
    last: int = _NEVER  # the mark of the record that closed it
    closed_at: int = _NEVER

    def covers(self, mark: int, turn: int) -> bool:
        """Going by what was known at that turn, as the watch may be ahead within a batch."""
        is_past = self.closed_at <= turn and mark > self.last
        return self.opened_at <= turn and self.first <= mark and not is_past


@dataclass
class ToldFaults:
    faults: list[ToldFault] = field(default_factory=list)
    # Of the open episode of the learnt rows, if it repeats a fault: its ID, and the fault's.
    repeating: list[str] = field(default_factory=list)
    is_withheld: bool = False

    def add(self, fault: ToldFault) -> None:
        if len(self.faults) >= MOST_TOLD:
            self.faults.remove(min(self.faults, key=lambda each: each.closed_at))
        self.faults.append(fault)

    def named(self, episode: str) -> ToldFault:
        return next(fault for fault in reversed(self.faults) if fault.episode == episode)

    def leave_news(
        self, output: StreamOutput, events: int, regions: int, latest: Records, end: int
    ) -> None:
        """An extension among a fault's rows is told only if the model fails, and names the fault.

        The output past so many events and regions came of the `latest` rows, which end at `end`.
        """
        found, marks, sent = output.events[events:], marks_of(latest), set()
        del output.events[events:]
        for event in found:
            if news := self._instead_of(event, marks[max(event.position - end, -len(marks))]):
                sent.add(f"{event.episode}-{REGION_NAMES[event.status]}")
                output.events += news
        for at in range(regions - len(output.regions), 0):
            if output.regions[at].id not in sent:
                del output.regions[at], output.views[at]

    def _instead_of(self, event: Event, mark: int) -> list[Event]:
        if event.status == "opened":
            told = [each for each in self.faults if each.covers(mark, event.sequence or 0)]
            self.repeating = [event.episode, told[-1].episode] if told else []
            self.is_withheld = bool(told) and event.kind == "extension"
        if self.repeating[:1] != [event.episode]:
            return [event]
        event.follows = self.repeating[1]
        if not self.is_withheld:
            return [event]
        if not event.harmful:
            return []
        self.is_withheld = False
        opening = replace(event, id=f"{event.episode}-opened", status="opened", confirmed=False)
        return [event] if event.status == "opened" else [opening, event]


def in_turn(output: StreamOutput, events: int, regions: int) -> None:
    """Past so many events and regions, merge those of arriving records and of learnt rows."""
    if len(output.events) > events:
        turns = {(e.episode, e.position): e.sequence or 0 for e in output.events[events:]}

        def turn(message: Event | Region) -> int:
            return turns[message.episode, message.position]

        output.events[events:] = sorted(output.events[events:], key=turn)
        output.regions[regions:] = sorted(output.regions[regions:], key=turn)
