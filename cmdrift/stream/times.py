"""A record's time: how it is read, and the times of a stream's latest rows."""

from array import array
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from cmdrift.features.values import BadRow, is_missing, quoted
from cmdrift.numeric.arrays import State
from cmdrift.results import NO_TIME

_LAST_SECOND = 10**11  # in the year 5138; a greater number is in a smaller unit


def to_time(value: Any, path: str) -> int:
    """Milliseconds since 1970, from ISO 8601 (UTC unless it says) or a Unix time in any unit.

    >>> {to_time(v, "at") for v in ("2025-03-09T14:30Z", 1741530600, "1741530600000", 17415306e11)}
    {1741530600000}
    """
    if type(value) is str:
        try:
            if not (value.isdigit() and len(value) > len("20250309")):
                moment = datetime.fromisoformat(value.strip().removesuffix(" UTC"))
                moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
                return round(moment.timestamp() * 1000)
        except ValueError:
            pass
    if is_missing(value):
        return NO_TIME
    try:
        seconds = float(value)
        for _ in ("milliseconds", "microseconds", "nanoseconds"):
            seconds /= 1000 if abs(seconds) >= _LAST_SECOND else 1
        if abs(seconds) < _LAST_SECOND and not isinstance(value, bool):
            return round(seconds * 1000)
    except (TypeError, ValueError, OverflowError):
        pass
    detail = f"must be an ISO time such as 2025-03-09T14:30Z or a Unix time, not {quoted(value)}"
    raise BadRow("bad_time", path, f"{quoted(path)} {detail}")


class RowTimes:
    """The times of as many rows as the detectors look back, and of the last episode's onset."""

    def __init__(self, window: int) -> None:
        self._kept = 10_000 + 3 * window
        self._times, self._end = array("q"), 0
        self._onset = [-1, NO_TIME]

    def add(self, times: Sequence[int] | None, position: int, count: int) -> None:
        """Rows from `position` on."""
        if not (times or self._times):
            return
        if len(self._times) > 1.05 * self._kept:
            del self._times[: -self._kept]
        self._times.extend(times or [NO_TIME] * count)
        self._end = position + count

    def at(self, position: int) -> int | None:
        place = position - self._end + len(self._times)
        time = self._times[place] if 0 <= place < len(self._times) else NO_TIME
        return None if time == NO_TIME else time

    def of_onset(self, onset: int, position: int) -> int | None:
        """For an episode's events, in their order."""
        if onset != self._onset[0]:
            time = self.at(onset) if position - onset < self._kept else None
            self._onset = [onset, NO_TIME if time is None else time]
        return None if self._onset[1] == NO_TIME else self._onset[1]

    def state(self) -> State:
        times = np.array(self._times[-self._kept :], np.int64)
        timed = np.flatnonzero(times != NO_TIME)
        steps = np.diff(times[timed[0] :] if len(timed) else times[:0], prepend=0)
        return {"steps": steps, "onset": list(self._onset)}

    def restore(self, state: State, position: int) -> None:
        self._times = array("q", np.cumsum(state["steps"], dtype=np.int64).tobytes())
        self._end, self._onset = position, list(state["onset"])
