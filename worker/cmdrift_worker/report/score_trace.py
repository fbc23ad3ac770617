"""The user's model's figures in a replay: over all rows, and span by span."""

from collections.abc import Iterable
from copy import deepcopy
from typing import NamedTuple

from cmdrift.features.values import class_key
from cmdrift.performance.metrics import class_counts, tallies_of, user_metrics
from cmdrift.performance.rows import SPAN_ROWS, ScoredRows, ScoredRun, span_of
from cmdrift.performance.totals import ScoreTotals
from cmdrift.results import Label, UserMetrics

OVERALL_SCORES, STREAM_SCORES = 2**17, 2**12  # distinct ones that are told apart
_LONGEST_SPAN, _MOST_SPANS = 30_000, 128


class Span(NamedTuple):
    start: int
    end: int
    metrics: UserMetrics


class ScoreTrace:
    """One stream's. As it grows, it measures only every second span, then every fourth."""

    def __init__(self, classes: list[Label]) -> None:
        self.totals = ScoreTotals(classes, STREAM_SCORES)
        self._spans: list[Span] = []
        self._count, self._spacing = 0, 1
        self._rest: list[ScoredRows] = []
        self._unseen = 0  # rows that joined the rest since it was last looked at

    def add(self, rows: ScoredRows) -> None:
        self.totals.add(rows)
        self._rest.append(rows)
        self._unseen += len(rows.positions)
        if self._unseen >= SPAN_ROWS:
            self._cut()

    def spans(self) -> list[Span]:
        """The rows after the last whole one are left out."""
        self._cut()
        return self._spans

    def _cut(self) -> None:
        rest = ScoredRows.joined(self._rest)
        while len(rest.positions) >= SPAN_ROWS:
            rarity = rest.take(slice(_LONGEST_SPAN)).is_rare(SPAN_ROWS)
            if (size := min(span_of(rarity), _LONGEST_SPAN)) > len(rest.positions):
                break
            rows, rest = rest.take(slice(size)), rest.take(slice(size, None))
            if self._count % self._spacing == 0:
                metrics = user_metrics(tallies_of(rows), class_counts(rows), self.totals.classes)
                start, last = rows.positions[[0, -1]].tolist()
                self._spans.append(Span(start, last + 1, metrics))
            self._count += 1
            if len(self._spans) > _MOST_SPANS:
                self._spans, self._spacing = self._spans[::2], 2 * self._spacing
        self._rest, self._unseen = [ScoredRows.joined([rest])], 0


class OverallScores:
    """Streams are added up if their scores are of the same classes."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str, ...], ScoreTotals] = {}

    def add(self, run: ScoredRun) -> None:
        self._of(run.classes).add(run.rows)

    @classmethod
    def metrics(cls, parts: Iterable["OverallScores"]) -> UserMetrics | None:
        """Of the classes that most rows have."""
        whole = cls()
        for totals in (totals for part in parts for totals in part._totals.values()):
            whole._of(totals.classes).include(deepcopy(totals))
        most = max(whole._totals.values(), key=lambda each: each.counts.sum(), default=None)
        return most.metrics() if most else None

    def _of(self, classes: list[Label]) -> ScoreTotals:
        key = tuple(map(class_key, classes))
        if key not in self._totals:
            self._totals[key] = ScoreTotals(classes, OVERALL_SCORES)
        return self._totals[key]
