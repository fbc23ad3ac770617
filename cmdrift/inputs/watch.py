"""One stream's arriving records, a step at a time: alarms become episodes, which end or stand."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cmdrift.config.method import Config
from cmdrift.engine.episodes import CONFIRMING
from cmdrift.engine.output import DetectorReading
from cmdrift.inputs.baseline import SEARCHED, Baseline, Faults, Rows
from cmdrift.inputs.faults import Fault, contains
from cmdrift.inputs.field_test import STEP
from cmdrift.numeric.arrays import Flags
from cmdrift.results import Status

LONGEST = 1536  # rows from an episode's last alarm to its close
TOGETHER = 192  # rows between the onsets of faults that are one episode
STANDING_CHECK = 4 * STEP
MOST_STANDING, MOST_ENDED = 3, 256  # of one field; of a stream


@dataclass
class InputEpisode:
    number: int
    reading: DetectorReading  # that opened it
    onset: int
    faults: list[Fault]  # most telling first
    confirmed: bool = False


class Transition(NamedTuple):
    episode: InputEpisode
    status: Status


@dataclass
class InputWatch:
    baseline: Baseline = field(default_factory=Baseline)
    episodes: list[InputEpisode] = field(default_factory=list)  # open; each has its own fields
    standing: list[Fault] = field(default_factory=list)  # told, and not yet over
    ended: list[str] = field(default_factory=list)  # the fields and symptoms of past breakages
    opened: int = 0  # episodes

    @property
    def faults(self) -> Faults:
        return Faults([fault for each in self.episodes for fault in each.faults], self.standing)

    def step(self, rows: Rows, is_chosen: Flags, config: Config) -> Iterator[Transition]:
        """Do what is due after the latest row."""
        known = len(self.episodes)
        for episode in list(self.episodes):
            yield from self._follow(episode, rows)
        is_stale = len(self.episodes) < known
        for fault in list(self.standing) if rows.end % STANDING_CHECK == 0 else ():
            if _has_ended(fault, rows, max(fault.onset, rows.end - SEARCHED)):
                self._retire(fault, rows)
                is_stale = True
        if self.baseline.remember(rows) or is_stale:
            self.baseline.refit(rows.columns, self.faults)
        alarms = list(self.baseline.alarms(rows, self.faults, is_chosen, config))
        alarms.sort(key=lambda alarm: (*_rank(alarm[1], rows), -alarm[0].evidence))
        known = len(self.episodes)
        for reading, fault in alarms:
            self._take(reading, fault, rows)
        yield from (Transition(episode, "opened") for episode in self.episodes[known:])

    def keep_columns(self, kept: list[int], added: int, rows: Rows) -> None:
        """`rows` has the new columns. No open episode may lose one."""
        places = {column: place for place, column in enumerate(kept)}
        self.standing = [each for each in self.standing if places.keys() >= set(each.columns)]
        for fault in (*self.faults.open, *self.standing):
            fault.cuts = [cut._replace(column=places[cut.column]) for cut in fault.cuts]
        self.baseline.keep_columns(kept, added, rows.end)
        self.baseline.refit(rows.columns, self.faults)

    def _follow(self, episode: InputEpisode, rows: Rows) -> Iterator[Transition]:
        """It is confirmed by later rows alone, and closes when its faults end or have lasted."""
        for fault in (each for each in episode.faults if not each.ended):
            _has_ended(fault, rows, fault.onset)
            later = rows.between(fault.noticed, fault.ended)
            fault.confirmed |= fault.rise(later) >= CONFIRMING
            if (since := rows.between(fault.onset, fault.ended)).shape[1]:
                fault.share = float(contains(fault.cuts, since).mean())
        if not episode.confirmed and any(fault.confirmed for fault in episode.faults):
            episode.confirmed = True
            yield Transition(episode, "confirmed")
        deadline = max(fault.noticed for fault in episode.faults) + LONGEST
        if rows.end >= deadline or all(fault.ended for fault in episode.faults):
            self.episodes.remove(episode)
            for fault in episode.faults:
                self.baseline.moves[fault.columns] += fault.symptom in ("mix", "range")
                if fault.ended:
                    self._retire(fault, rows)
                elif fault.confirmed:
                    self._let_stand(fault)
            yield Transition(episode, "closed")

    def _let_stand(self, fault: Fault) -> None:
        earlier = [each for each in self.standing if each.columns[0] == fault.columns[0]]
        if len(earlier) >= MOST_STANDING:
            self.standing.remove(earlier[0])
        self.standing.append(fault)

    def _retire(self, fault: Fault, rows: Rows) -> None:
        """A new mix is a season from now on. A breakage is one only once it has come twice."""
        self.standing = [each for each in self.standing if each is not fault]
        for at in fault.columns:
            self.baseline.sound_from[at] = max(self.baseline.sound_from[at], fault.ended)
            name, kind = rows.columns[at]
            key = f"{fault.symptom} {name}"
            if (fault.is_breakage or kind == "score") and key not in self.ended:
                self.ended = [*self.ended[1 - MOST_ENDED :], key]
                self.baseline.forget(at, fault.onset, fault.ended)

    def _take(self, reading: DetectorReading, fault: Fault, rows: Rows) -> None:
        if not set(fault.columns).isdisjoint(at for e in self.faults.open for at in e.columns):
            return
        for earlier in (each for each in self.standing if each.columns == fault.columns):
            share = contains(earlier.cuts, rows.between(fault.onset)).mean()
            if 2 * share < earlier.share_before + earlier.share:  # The field is itself again.
                earlier.ended = fault.onset
                self._retire(earlier, rows)
                self.baseline.refit(rows.columns, self.faults)
                return
        if episode := next((e for e in self.episodes if _belongs(fault, e, rows)), None):
            episode.faults.append(fault)
            episode.faults.sort(key=lambda each: _rank(each, rows)[0])
        else:
            self.opened += 1
            self.episodes.append(InputEpisode(self.opened, reading, fault.onset, [fault]))


def _has_ended(fault: Fault, rows: Rows, start: int) -> bool:
    latest = rows.between(start)
    if (end := fault.end_in(latest)) is not None:
        fault.ended = rows.end - latest.shape[1] + max(end, 1)
    return end is not None


def _rank(fault: Fault, rows: Rows) -> tuple[bool, bool]:
    """A score follows from the fields, and a mix often from a breakage."""
    return rows.columns[fault.columns[0]].kind == "score", not fault.is_breakage


def _belongs(fault: Fault, episode: InputEpisode, rows: Rows) -> bool:
    first = episode.faults[0]
    if _rank(fault, rows)[0] and fault.onset >= episode.onset - TOGETHER and not first.ended:
        return first.is_breakage or fault.onset <= episode.onset + TOGETHER
    is_worse = fault.is_breakage and not first.is_breakage
    return abs(fault.onset - episode.onset) <= TOGETHER and not is_worse
