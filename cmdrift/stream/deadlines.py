"""The records' own time, and which entries of a queue have waited long enough by it.

Entries fall due in groups, since rows are learnt far faster in runs than one by one. A group has
at most 128 entries, and spans at most a thousandth of the wait.
"""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.numeric.arrays import State
from cmdrift.numeric.compiled import inner
from cmdrift.results import NO_TIME
from cmdrift.stream.items import Item, Table, integers, new_item

NEVER = 2**62
_WITNESSES = 5  # records in a row that must agree on a leap of time
_MOST_IN_GROUP = 128

CLOCK = np.dtype(
    [
        ("now", np.int64),
        ("ahead", np.int64, _WITNESSES),  # the latest times
        ("leaps", np.int64),  # how many of those, in a row, are far past `now`
    ]
)
_GROUP = np.dtype(integers("first", "time", "latest"))
# Entries before `due` have waited long enough. The groups are those from `low` up to `high`.
_MARKS = np.dtype(integers("wait", "due", "low", "high"))


def latest_time(clock: Item) -> int:
    return int(clock["ahead"][-1] if clock["leaps"] else clock["now"])


@inner
def observe_time(clock: Item, time: int, trusted_step: int) -> None:
    """Follow the records' times, but not a stray one from the future: that would end all waits."""
    if time > clock.now + trusted_step:
        earliest = time
        for at in range(_WITNESSES - 1):
            clock.ahead[at] = clock.ahead[at + 1]
            earliest = min(earliest, clock.ahead[at])
        clock.ahead[_WITNESSES - 1], clock.leaps = time, clock.leaps + 1
        for at in range(_WITNESSES * (clock.leaps >= _WITNESSES)):
            if clock.ahead[at] <= earliest + _WITNESSES * trusted_step:
                clock.now = max(clock.now, clock.ahead[at])
    elif time != NO_TIME:
        clock.now, clock.leaps = max(clock.now, time), 0


class Deadlines(NamedTuple):
    marks: Item
    groups: Table

    @classmethod
    def of(cls, wait: int, state: State | None = None) -> Self:
        due, groups = (state["due"], list(map(tuple, state["groups"]))) if state else (0, [])
        marks = new_item(_MARKS, {"wait": wait, "due": due, "high": len(groups)})
        return cls(marks, np.array(groups, _GROUP))

    def with_room(self, entries: int) -> Self:
        marks, (_, _, low, high) = self.marks, self.marks.item()
        if high + entries <= len(self.groups):
            return self
        groups = np.empty(2 * (high - low + entries), _GROUP)
        groups[: high - low] = self.groups[low:high]
        marks["low"], marks["high"] = 0, high - low
        return self._replace(groups=groups)

    def state(self) -> State:
        _, due, low, high = self.marks.item()
        return {"due": due, "groups": self.groups[low:high].tolist()}


@inner
def begin_wait(deadlines: Deadlines, number: int, time: int, now: int, head: int) -> None:
    """The wait of an entry without a time begins now or, with no clock, with the next one's.

    Entries before `head` have left.
    """
    marks, groups = deadlines
    span = marks.wait // 1000
    if time < now:
        time = now
    elif time == NO_TIME:
        time = NEVER
    while marks.high > marks.low and groups[marks.high - 1].time > time + span:
        marks.high -= 1
        number = groups[marks.high].first
    last = groups[max(marks.high - 1, 0)]
    if marks.high == marks.low or time > last.time + span or number - last.first >= _MOST_IN_GROUP:
        group = groups[marks.high]
        group.first, group.time, group.latest = number, time, time
        marks.high += 1
        while marks.high > marks.low + 1 and groups[marks.low + 1].first <= head:
            marks.low += 1
    else:
        last.latest = max(last.latest, time)


@inner
def end_waits(deadlines: Deadlines, now: int, end: int) -> None:
    """`end` is the number of the next entry."""
    marks, groups = deadlines
    while marks.high > marks.low and groups[marks.low].latest + marks.wait < now:
        marks.low += 1
        marks.due = max(marks.due, groups[marks.low].first if marks.high > marks.low else end)
