"""The errors of the user's own model, each with the risk that its calibrated score gave it.

Where errors are rare, those risks are far sharper than the reference's, and were borne out by more
rows than the memory holds. But a new release of that model changes them while the concept stays.
So they only ever point to a segment of the features. The reference and the twins, which know no
score, must agree.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cmdrift.detectors.statistics.memory import FEATURES, RECENT, Scored
from cmdrift.detectors.statistics.rates import SHIFTS, dispersion, likelihoods, rise
from cmdrift.detectors.statistics.scan import WORTH_CHECKING, Proposal, SegmentScan
from cmdrift.detectors.statistics.segments import Segment, Task, gains_of, search
from cmdrift.numeric.arrays import Flags, Ints, Singles

PERIOD = 50  # rows between searches
WINDOWS, STARTS = (400, 800, 1600, 3200), 3
RISKS = 0.002, 0.9
RARE, SURPRISING = 0.12, 0.15  # the highest mean risk, and that of an error worth a search
SHORTEST_PAST = 2000  # rows
# Belief in the risks: as if 500 rows of a segment had borne them out, but open to its own past.
TRUST = -np.minimum(500 * np.abs(SHIFTS), 20.0)
SLIGHT_RISE = 0.03
_BARRED = 1e9  # the cost of a condition on what the reference said


class ErrorRun(NamedTuple):
    """Of consecutive rows. A risk is NaN where the row has no calibrated score."""

    start: int
    risks: Singles
    is_error: Flags

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        _, risks, is_error = zip(*parts, strict=True)
        return cls(parts[0].start, np.concatenate(risks), np.concatenate(is_error))

    @property
    def end(self) -> int:
        return self.start + len(self.risks)

    def since(self, position: int) -> "ErrorRun":
        skipped = max(position - self.start, 0)
        return ErrorRun(self.start + skipped, self.risks[skipped:], self.is_error[skipped:])


@dataclass
class ScoreErrors:
    """It holds the latest rows, and may hold some that the engine is about to learn."""

    errors: ErrorRun
    spent: int = 0  # rows before this have had their episode

    def add(self, later: ErrorRun) -> None:
        follows = later.start == self.errors.end
        self.errors = ErrorRun.joined([self.errors, later]) if follows else later

    def forget(self) -> None:
        """Once the engine has caught up."""
        self.errors = self.errors.since(self.errors.end - RECENT)

    def evidence(self, before: Scored, after: Scored, end: int, margin: float = 1.0) -> float:
        """The log odds that a segment's errors rose, from its rows before an onset and after."""
        past, (risks, is_error) = self._of(before, end), self._of(after, end)[1:]
        now = likelihoods(np.minimum(risks * np.float32(margin), np.float32(RISKS[1])), is_error)
        evidence = min(rise(likelihoods(*past[1:]) + TRUST, now), float(now.max()))
        return evidence / dispersion(*past[1:], past[0])

    def proposal(self, scan: SegmentScan, since: int) -> Proposal | None:
        """The segment in which the errors rose most, if the latest rows give cause to look."""
        end, errors = scan.end, self.errors
        oldest = max(errors.start, scan.counted_from, end - RECENT)
        first = max(oldest + SHORTEST_PAST, since, end - WINDOWS[-1])
        if not first < end <= errors.end:
            return None
        rows = slice(first - errors.start, end - errors.start)
        risks, is_error = errors.risks[rows], errors.is_error[rows]
        is_known = np.isfinite(risks)
        is_news = (is_error & (risks < SURPRISING))[-PERIOD:].any()
        if not is_news or risks[is_known].mean() > RARE:
            return None
        segment, onset, cost = _likeliest(scan, risks, is_error)
        if segment is None:
            return None
        before, after = (
            scan.memory.between(*span).within(segment) for span in ((oldest, onset), (onset, end))
        )
        evidence = self.evidence(before, after, end)
        return Proposal(segment, onset, evidence, 1.0, cost, evidence - cost)

    def _of(self, rows: Scored, end: int) -> tuple[Ints, Singles, Flags]:
        """The positions, risks and errors of those rows that have a risk."""
        errors = self.errors.since(end - RECENT)
        places = rows.positions - errors.start
        places = places[(places >= 0) & (places < len(errors.risks))]
        places = places[np.isfinite(errors.risks[places])]
        return places + errors.start, errors.risks[places], errors.is_error[places]


def _likeliest(
    scan: SegmentScan, risks: Singles, is_error: Flags
) -> tuple[Segment | None, int, float]:
    """A segment of the features among the latest rows, with its onset and cost."""
    count, costs = scan.memory.count, scan.tracks.costs.copy()
    costs[:FEATURES], first = _BARRED, count - len(risks)
    gains = gains_of(risks, is_error, first, SLIGHT_RISE)
    gains[first:][np.isnan(risks)] = 0
    starts = sorted({max(count - window, first) for window in WINDOWS})
    tasks = (Task(scan.memory.rows.columns, gains, costs, start, False) for start in starts)
    best = max((search(task, STARTS) for task in tasks), key=lambda found: found.gain - found.cost)
    is_found = best.cost > 0 and best.gain - best.cost > WORTH_CHECKING
    return best.segment if is_found else None, int(best.start) + scan.end - count, float(best.cost)
