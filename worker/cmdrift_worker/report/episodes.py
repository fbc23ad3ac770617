"""What the report knows of an episode, and which episodes tell of one drift."""

import csv
import io
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from cmdrift.features.infer import in_order
from cmdrift.results import Event, Region
from cmdrift_worker.report.score_trace import ScoreTrace
from cmdrift_worker.report.trace import Trace
from cmdrift_worker.report.windows import WindowPoints
from cmdrift_worker.text import spreadsheet_cell

Verdict = Literal["change", "harmful extension", "input fault", "extension", "unconfirmed"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)  # the gravest first


class Detail(NamedTuple):
    """The bulky part, which only the weightiest episodes keep."""

    region: Region
    windows: WindowPoints | None  # None for arriving records


@dataclass
class Episode:
    """All its figures are of its last event and region, so that they agree with each other."""

    id: str
    first: Event  # the one that opened it, unless that came before the range
    last: Event  # if it was still open at the end, the one that would have closed it there
    region: Region  # without its IDs
    is_open: bool
    traffic: float  # the region's share of the rows since the onset
    is_curved: bool = False  # so that its rules only outline the region
    rows: float = 0.0  # that it touches
    detail: Detail | None = None
    merged: list["Episode"] = field(default_factory=list)  # others that tell of the same drift
    # For each other variant, how many rows sooner it raised the alarm; None if it raised none.
    variants: list[tuple[str, int | None]] = field(default_factory=list)

    @property
    def number(self) -> int:
        return int(self.id.rpartition("-")[2][1:])

    @property
    def onset(self) -> int:
        return self.first.onset

    @property
    def alarm(self) -> Event | None:
        """The drift's first. None if it opened before the range."""
        events = (each.first for each in (self, *self.merged))
        alarms = (e for e in events if e.status == "opened" and e.position >= self.onset)
        return min(alarms, key=lambda event: event.position, default=None)

    @property
    def noticed(self) -> int:
        return self.alarm.position if self.alarm else self.onset

    @property
    def verdict(self) -> Verdict:
        if self.last.is_harmful_extension:
            return "harmful extension"
        if not self.last.confirmed:
            return "unconfirmed"
        return "input fault" if self.last.basis == "arrivals" else self.last.kind

    @property
    def calls_for_action(self) -> bool:
        return self.verdict not in ("extension", "unconfirmed")

    @property
    def is_undecided(self) -> bool:
        """Whether more rows might have confirmed a change or a fault."""
        is_grave = self.last.kind == "change" or self.last.basis == "arrivals"
        return is_grave and self.is_open and not self.last.confirmed

    @property
    def gravity(self) -> int:
        return -VERDICTS.index(self.verdict)

    @property
    def weight(self) -> tuple[int, float]:
        return self.gravity, self.rows


@dataclass
class StreamHistory:
    """A stream from its first reported row. One that is evicted and returns has another."""

    stream: str
    partition: int
    trace: Trace
    episodes: list[Episode] = field(default_factory=list)
    scores: ScoreTrace | None = None
    is_judged: bool = False  # whether it had the rows to show a change

    def having(self, verdict: Verdict) -> list[Episode]:
        return [episode for episode in self.episodes if episode.verdict == verdict]

    @property
    def key(self) -> tuple[int, str, int]:
        """The same in every variant."""
        return self.partition, self.stream, self.trace.first.offset


def most_affected_first(histories: list[StreamHistory]) -> list[StreamHistory]:
    """And the rest by name, with shop-2 before shop-10."""
    ranks = {name: at for at, name in enumerate(in_order({each.stream for each in histories}))}

    def key(history: StreamHistory) -> tuple[int, float, int]:
        grave = (each.weight for each in history.episodes if each.calls_for_action)
        gravity, rows = max(grave, default=(-len(VERDICTS), 0.0))
        return -gravity, -rows, ranks[history.stream]

    return sorted(histories, key=key)


def one_for_each_drift(episodes: list[Episode], window: int) -> list[Episode]:
    """A drift may raise several alarms, even of both kinds. The gravest takes in the others."""
    drifts: list[Episode] = []
    for episode in episodes:
        while drifts and _is_one_drift(drifts[-1], episode, window):
            other, episode = sorted(
                (drifts.pop(), episode),
                key=lambda e: (e.calls_for_action, e.is_undecided, e.gravity),
            )
            episode.merged = sorted([*episode.merged, other, *other.merged], key=lambda e: e.number)
            other.merged = []
        drifts.append(episode)
    return drifts


def _is_one_drift(earlier: Episode, later: Episode, window: int) -> bool:
    if earlier.verdict == later.verdict == "change":
        return False
    is_explained = later.calls_for_action and later.onset <= earlier.noticed
    is_near = abs(later.onset - earlier.onset) <= window // 5  # Onsets are only estimates.
    return is_near or (is_explained and not earlier.last.confirmed)


def ids_table(region: Region) -> str:
    """A region's records as CSV."""
    table, conflicts = io.StringIO(), set(region.conflict_ids)
    others = conflicts.difference(region.previous_ids, region.current_ids)
    groups = {
        "previous": region.previous_ids,
        "current": region.current_ids,
        "": [name for name in region.conflict_ids if name in others],
    }
    writer = csv.writer(table)
    writer.writerow(["id", "window", "conflict"])
    for window, names in groups.items():
        writer.writerows((spreadsheet_cell(n), window, int(n in conflicts)) for n in names)
    return table.getvalue()
