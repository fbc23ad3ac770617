"""What a detector's alarm shows: a change, a failure of unknown cause, new territory or nothing."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, Self

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.memory import FEATURES, Scored
from cmdrift.detectors.statistics.moves import are_unseen, has_moved, onset_of_move, was_seen
from cmdrift.detectors.statistics.paper.cells import CellTest
from cmdrift.detectors.statistics.rates import dispersion, likelihoods, prior, rise
from cmdrift.detectors.statistics.reference import RISKS, Reference
from cmdrift.detectors.statistics.scan import HARMLESS_DISPERSION, TRUST, Proposal, SegmentScan
from cmdrift.detectors.statistics.segments import Segment, rows_in
from cmdrift.engine.output import DetectorReading
from cmdrift.numeric.arrays import Floats, Singles
from cmdrift.region.definition import extended_region
from cmdrift.results import Kind

STEADY_SPANS = (400, 1200, 4000)  # rows before an onset; the longest like the later ones counts
FEWEST_EARLIER = 80
FEWEST_MOVED = 300  # a younger reference errs wherever it has not been yet
SETTLED = 4  # windows; before that, rows that follow each other are always in new territory
# An alarm picks a past that was lucky, which enough later rows would confirm without a margin.
STEADY_MARGIN = 1.3
# In log odds:
HINT = 6.0  # of more errors, enough to back another detector's alarm
ALLOWANCE = 2.5  # what the more cautious of two baselines costs a true alarm
HARM_MARGIN = 12.0  # beyond the alarm's threshold, for an episode whose cause can't be told
RELABELLED, LEAST_RELABELLED = 18.0, 7.5  # from twins; the scan's evidence makes up the difference
SCAN_WEIGHT = 0.3
# What the reference and the twins must show of a rise that the user's score has shown.
BACKED_HINT, BACKED_RELABELLED = 8.0, 3.0

Relabelling = Callable[[Scored, Scored, Segment, Singles, int], float]
"""As `twins.relabelling`, which it is unless the target is a number."""


def is_class_wide(segment: Segment) -> bool:
    """Real labels wobble most as a whole, or along a boundary, and less in a box of features."""
    return bool(segment.columns.max() < FEATURES)


class Trial(NamedTuple):
    """The test of one segment against its past, by a reference that no longer learns."""

    segment: Segment
    # The segment's past errors, as they were made and as this reference makes them. The first are
    # of other references, and the second flatter this one, so a rise must show against both.
    baselines: Floats
    dispersion: float
    margin: float  # how many times their risks the errors must exceed, to confirm it

    @classmethod
    def of(
        cls,
        segment: Segment,
        before: Scored,
        reference: Reference,
        rows: Literal["steady", "moved", "new"],
    ) -> Self:
        """The less that later rows are like the past ones, the more their own risks stand in."""
        made, latest = before.within(segment), before.take(slice(-STEADY_SPANS[-1], None))
        was_error, rescored = latest.is_error, reference.scored_in_place(latest)
        inside = rows_in(rescored.columns, segment, 0, len(latest.labels))
        again, past = rescored.take(inside), (made.risks, made.is_error)
        if rows == "steady":  # on one scale of risks, as a young reference's are far off
            past = again.risks, was_error[inside]
        baselines = np.array([likelihoods(*past), likelihoods(again.risks, again.is_error)])
        baselines += {"steady": 0, "moved": prior(again.risks), "new": TRUST}[rows]
        usual = again if rows == "steady" else made
        spread = dispersion(usual.risks, usual.is_error, usual.positions)
        return cls(segment, baselines, spread, STEADY_MARGIN if rows == "steady" else 1.0)

    def evidence(self, rows: Scored, margin: float = 1.0) -> float:
        """The log odds that the errors of these rows, scored by the reference, have risen."""
        inside = rows.within(self.segment)
        after = likelihoods(
            np.minimum(inside.risks * np.float32(margin), RISKS[1]), inside.is_error
        )
        wobble = self.dispersion if is_class_wide(self.segment) else math.sqrt(self.dispersion)
        return min(rise(before, after) for before in self.baselines) / wobble


class Alarm(NamedTuple):
    reading: DetectorReading
    onset: int
    kind: Kind
    trial: Trial | None  # of the segment where errors rose; None if only the features moved
    test: CellTest | None = None  # in its place under `paper`, as it stood at the alarm

    @property
    def severity(self) -> int:
        return (self.kind == "change") + (self.trial is not None)


def _steady_past(before: Scored, after: Scored, reference: Reference) -> Scored | None:
    steady, latest = 0, after.features[:, -STEADY_SPANS[0] :]
    for span in STEADY_SPANS:
        if has_moved(before.features[:, -span:], latest, reference.knots):
            break
        steady = span
    return before.take(slice(-steady, None)) if steady else None


def failure(
    reading: DetectorReading,
    proposal: Proposal,
    least: float,
    scan: SegmentScan,
    relabelling: Relabelling,
) -> Alarm | None:
    """More errors are a change if the features held still, or if old twins had other labels."""
    segment, onset, reference = proposal.segment, scan.onset_of(proposal), scan.reference
    before, after = (
        scan.memory.between(scan.counted_from, onset),
        scan.memory.between(onset, scan.end),
    )
    if len(before.labels) < FEWEST_EARLIER:
        return None
    steady = _steady_past(before, after, reference)
    if steady and not are_unseen(steady.features, after.errors_within(segment)):
        trial = Trial.of(segment, steady, reference, "steady")
        evidence = trial.evidence(reference.scored(after)) - proposal.cost
        return Alarm(reading, onset, "change", trial) if evidence >= least - ALLOWANCE else None
    if len(before.labels) < FEWEST_MOVED:
        return None
    needed = max(RELABELLED - SCAN_WEIGHT * proposal.net, LEAST_RELABELLED)
    if is_class_wide(segment):
        needed *= math.sqrt(proposal.dispersion)
    # Twins are costly, and seldom show more than the scan did.
    if proposal.evidence >= needed:
        odds = relabelling(before, after, segment, reference.relevance, 0)
        if odds >= needed:
            return Alarm(reading, onset, "change", Trial.of(segment, before, reference, "moved"))
        if odds >= needed / 2 and proposal.dispersion < HARMLESS_DISPERSION:
            scan.retry(onset)
    if proposal.net >= least + HARM_MARGIN:
        return Alarm(reading, onset, "extension", Trial.of(segment, before, reference, "new"))
    return None


def scored_change(
    reading: DetectorReading, proposal: Proposal, scan: SegmentScan, relabelling: Relabelling
) -> Alarm | None:
    """More errors of the user's model are a change only if the labels show one by themselves."""
    segment, onset, reference = proposal.segment, proposal.onset, scan.reference
    before = scan.memory.between(scan.counted_from, onset)
    after = scan.memory.between(onset, scan.end)
    trial = Trial.of(segment, before, reference, "moved")
    if trial.evidence(reference.scored(after)) < BACKED_HINT:
        return None
    odds = relabelling(before, after, segment, reference.relevance, 0)
    return Alarm(reading, onset, "change", trial) if odds >= BACKED_RELABELLED else None


def move(reading: DetectorReading, since: int, scan: SegmentScan, config: Config) -> Alarm:
    """An alarm at the row where the features moved."""
    start = min(max(scan.end - 2 * config.window, since), scan.end - 2)
    onset = onset_of_move(scan.memory.between(start, scan.end), scan.reference.knots)
    return Alarm(reading, onset, "extension", None)


def is_new_territory(onset: int, scan: SegmentScan, config: Config) -> bool:
    """Whether the rows since an onset crowd into a region as no earlier stretch did."""
    memory, window = scan.memory, config.window
    before, after = memory.between(onset - window, onset), memory.between(onset, scan.end)
    early, late = np.array_split(before.features, 2, axis=1)
    if scan.end - scan.start <= SETTLED * window and has_moved(early, late, scan.reference.knots):
        return False
    region = extended_region(before.features, after.features)
    was, now = (float(region.contains(rows.features).mean()) for rows in (before, after))
    older = memory.between(0, onset - window // 2).features
    return was < min(now, 0.95) and not was_seen(region.contains(older), was, now)
