"""What the report knows of an episode."""

import csv
import io
from dataclasses import dataclass, field
from typing import NamedTuple

from cmdrift.results import Kind, Region
from cmdrift_worker.report.score_trace import ScoreTrace
from cmdrift_worker.report.trace import Place, Trace
from cmdrift_worker.report.windows import WindowPoints
from cmdrift_worker.text import spreadsheet_cell

Weight = tuple[bool, bool, bool, float]


class Detail(NamedTuple):
    """The bulky part, which only the weightiest episodes keep."""

    region: Region
    windows: WindowPoints


@dataclass
class Episode:
    id: str
    kind: Kind
    detector: str
    evidence: float
    threshold: float
    onset: Place
    alarm: Place | None  # None: it opened before the range
    confirmed: bool = False
    harm: str = ""  # in words, from the last event that was harmful
    closed: int | None = None  # the row; None if it was still open at the end
    share: float = 0.0  # of w_c, inside the region
    headline: str = ""  # of the region, in a sentence
    detail: Detail | None = None
    # For each other variant, how many rows sooner it raised the alarm; None if it raised none.
    variants: list[tuple[str, int | None]] = field(default_factory=list)

    @property
    def number(self) -> int:
        return int(self.id.rpartition("-e")[2])

    @property
    def noticed(self) -> int:
        return (self.alarm or self.onset).row

    @property
    def is_real_change(self) -> bool:
        return self.kind == "change" and self.confirmed

    @property
    def is_harmful_extension(self) -> bool:
        return self.kind == "extension" and bool(self.harm)

    @property
    def verdict(self) -> str:
        if self.is_harmful_extension:
            return "harmful extension"
        return "unconfirmed" if self.kind == "change" and not self.confirmed else self.kind

    @property
    def weight(self) -> Weight:
        return self.is_real_change, self.is_harmful_extension, self.confirmed, self.share


@dataclass
class StreamHistory:
    """A stream from its first reported row. One that is evicted and returns has another."""

    stream: str
    partition: int
    trace: Trace
    episodes: list[Episode] = field(default_factory=list)
    scores: ScoreTrace | None = None

    @property
    def changes(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.is_real_change]

    @property
    def harmful_extensions(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.is_harmful_extension]

    @property
    def key(self) -> tuple[int, str, int]:
        """The same in every variant."""
        return self.partition, self.stream, self.trace.first.offset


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
