"""The records' own time, and which entries of a queue have waited long enough by it."""

from collections import deque

from msgspec import Struct

from cmdrift.numeric.arrays import State
from cmdrift.results import NO_TIME

NEVER = 2**62
_WITNESSES = 5  # records in a row that must agree on a leap of time
_GROUP = 128


class Clock(Struct):
    """Follows the records' times, but not a stray one from the future: that would end all waits."""

    now: int = NO_TIME
    ahead: list[int] = []  # the latest times, while all are far past `now`

    def observe(self, time: int, trusted_step: int) -> None:
        if time > self.now + trusted_step:
            self.ahead = [*self.ahead[1 - _WITNESSES :], time]
            if len(self.ahead) == _WITNESSES:
                reach = min(self.ahead) + _WITNESSES * trusted_step
                self.now = max(self.now, *(each for each in self.ahead if each <= reach))
        elif time != NO_TIME:
            if time > self.now:
                self.now = time
            if self.ahead:
                self.ahead = []

    @property
    def latest(self) -> int:
        return self.ahead[-1] if self.ahead else self.now


class Deadlines:
    """Entries fall due in groups, since rows are learnt far faster in runs than one by one.

    A group has at most 128 entries, and spans at most a thousandth of the wait.
    """

    def __init__(self, wait: int) -> None:
        self.wait, self._span = wait, wait // 1000
        self.due = 0  # Entries before this one have waited long enough.
        self._groups: deque[list[int]] = deque()  # the first entry, its time, and the latest time

    def add(self, number: int, time: int, clock: Clock, head: int) -> None:
        """The wait of an entry without a time begins now or, with no clock, with the next one's.

        Entries before `head` have left.
        """
        if time < clock.now:
            time = clock.now
        elif time == NO_TIME:
            time = NEVER
        groups = self._groups
        while groups and groups[-1][1] > time + self._span:
            number = groups.pop()[0]
        if not groups or time > groups[-1][1] + self._span or number - groups[-1][0] >= _GROUP:
            groups.append([number, time, time])
            while len(groups) > 1 and groups[1][0] <= head:
                groups.popleft()
        elif time > groups[-1][2]:
            groups[-1][2] = time

    def advance(self, now: int, end: int) -> None:
        """`end` is the number of the next entry."""
        groups = self._groups
        while groups and groups[0][2] + self.wait < now:
            groups.popleft()
            self.due = groups[0][0] if groups else end

    def state(self) -> State:
        return {"due": self.due, "groups": list(map(list, self._groups))}

    def restore(self, state: State) -> None:
        self.due, self._groups = state["due"], deque(state["groups"])
