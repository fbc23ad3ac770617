"""A sequential scan for a segment in which the reference model's errors rose.

Two kinds of segment are proposed. Each predicted class, up to each level of confidence, has CUSUMs
that run at every row. Segments of the features are searched for in windows of several lengths.
A proposal is then held against the same segment's own past, which sets both its usual rate of
errors and how much that rate wobbles.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.memory import CLASS, FEATURES, LEVEL, RECENT, Memory, Scored
from cmdrift.detectors.statistics.rates import SHIFTS, dispersion, likelihoods, prior, rise
from cmdrift.detectors.statistics.reference import LEVELS, Reference, Trainer, calibrate, score
from cmdrift.detectors.statistics.segments import (
    ABOVE,
    RISES,
    Found,
    Segment,
    Task,
    costs_of,
    everywhere,
    gain_of,
    gains_of,
    rows_in,
    search,
)
from cmdrift.numeric.arrays import Flags, Floats, Ints, Singles, grown
from cmdrift.numeric.compiled import inner, kernel, uniform
from cmdrift.numeric.neighbors import LARGEST
from cmdrift.state.storage import copy_of

WINDOWS = np.array([128, 512, 2048, 5120])
INTERVALS = np.array([48, 160, 512, 1280, 24])  # rows between each source's proposals
STARTS = np.array([1, 1, 3, 3])  # a weak change needs a more thorough search
LONGEST, CUSUMS = len(WINDOWS) - 1, len(WINDOWS)  # sources of proposals: windows, then CUSUMs
# By predicted class and level. Boundaries move more often than a whole class is relabelled.
CUSUM_COSTS = np.log([np.inf, np.inf, 3, 3, 3, 5, 12, 20, 12])
RISE_COSTS = np.array([1.5, 1.0, 0.0])
LEVEL_COST = 3.0
SLIGHT_RISE = 1.5  # times the mean risk
UNTRAINED_ROWS = 100
LEAST_WEIGHT = 0.35  # of one period's network in the reference
WORTH_CHECKING, PROMISING = 6.0, 5.0
# A segment with no past is held against its rows' risks, as if 40 rows had borne them out.
TRUST = -40 * np.abs(SHIFTS)
HARMLESS_DISPERSION = 2.0  # as much comes of the reference's own changes
SHORTEST_PERIOD, LONGEST_PERIOD = 50, 250
STEPS, DRAWN = 1500, 750  # of training in each period, and the rows that it draws on
RESCALE_EVERY = 2000
CALIBRATION_ROWS = 4000
LOOK_BACK = 5  # times as far as a proposal's own onset
YOUNG = 1000
LONGEST_LAG, LAG_ERRORS = 3000, 50


class Proposal(NamedTuple):
    """A segment, and the evidence in log odds that its errors rose."""

    segment: Segment
    onset: int  # a position
    evidence: float  # had its past been steady
    dispersion: float
    cost: float
    strength: float  # what the limit applies to; the wobble that it leaves is for later tests

    @property
    def net(self) -> float:
        """The evidence if the segment wobbles as it did, less the cost of finding it."""
        return self.evidence / self.dispersion - self.cost


class Tracks(NamedTuple):
    """What the scan carries from row to row."""

    sums: Singles  # the CUSUMs, as (classes, levels, rises)
    onsets: Ints  # where each last left 0
    costs: Floats  # of a condition on each column
    due: Ints  # by source, as the rest are
    floors: Floats  # a proposal that began before the last alarm must be this strong
    alarmed: Ints


class Raised(NamedTuple):
    """Where the kernel leaves a proposal that reached the limit."""

    segment: Segment
    figures: Floats  # the rest of it


class Scanner(NamedTuple):
    """A scan as the kernels take it."""

    rows: Scored
    offset: int  # a recent row's position, less its place
    first: int  # the first place whose errors count
    reference: Reference
    tracks: Tracks
    limit: float
    raised: Raised


@kernel
def _errors(rows: Scored, places: Ints) -> tuple[Singles, Flags]:
    risks, is_error = np.empty(len(places), np.float32), np.empty(len(places), np.bool_)
    for i, place in enumerate(places):
        risks[i], is_error[i] = rows.risks[place], rows.columns[CLASS, place] != rows.labels[place]
    return risks, is_error


@inner
def _accumulate(tracks: Tracks, rows: Scored, place: int) -> None:
    """Enter a row in the CUSUMs of its class, from its level up."""
    best = int(rows.columns[CLASS, place])
    for which, share in enumerate(RISES):
        gain = gain_of(rows.risks[place], best != rows.labels[place], share)
        for level in range(int(rows.columns[LEVEL, place]), LEVELS):
            if tracks.sums[best, level, which] <= 0:
                tracks.sums[best, level, which] = 0
                tracks.onsets[best, level, which] = rows.positions[place]
            tracks.sums[best, level, which] += gain


@inner
def _leading_cusum(tracks: Tracks, best: int) -> tuple[float, float, int, int]:
    """The gain, cost, level and onset of one class's best CUSUM."""
    top = 0.0, np.inf, 0, 0
    for level in range(LEVELS):
        for which in range(len(RISES)):
            gain, cost = tracks.sums[best, level, which], CUSUM_COSTS[level] + RISE_COSTS[which]
            if gain - cost > top[0] - top[1]:
                top = np.float64(gain), cost, level, tracks.onsets[best, level, which]
    return top


@kernel
def _found(scanner: Scanner, source: int, end: int) -> Found:
    rows, tracks = scanner.rows, scanner.tracks
    start = min(max(end - WINDOWS[min(source, CUSUMS - 1)], scanner.first), end)
    if source < CUSUMS:
        risks, is_error = _errors(rows, np.arange(start, end))
        # Among rare errors, the first condition of a small segment shows only as a slight rise.
        least = min(SLIGHT_RISE * risks.sum() / max(len(risks), 1), RISES[0])
        gains = gains_of(risks, is_error, start, least)
        return search(Task(rows.columns, gains, tracks.costs, start, False), STARTS[source])
    segment, best = everywhere(), int(rows.columns[CLASS, end - 1])
    gain, cost, level, onset = _leading_cusum(tracks, best)
    segment.columns[0], segment.sides[0], segment.edges[0] = CLASS, ABOVE, best - 0.5
    segment.columns[1], segment.edges[1] = CLASS, best + 0.5
    segment.columns[2], segment.edges[2] = LEVEL, level + 0.5
    return Found(segment, gain, cost + np.log(len(tracks.sums)), max(onset - scanner.offset, start))


@kernel
def propose(scanner: Scanner, source: int, end: int) -> Proposal:
    """One source's best segment among the rows up to the place `end`."""
    rows, (segment, gain, cost, start) = scanner.rows, _found(scanner, source, end)
    evidence, spread = gain, 1.0
    if gain - cost > WORTH_CHECKING:
        earlier = rows_in(rows.columns, segment, scanner.first, start)
        risks, is_error = _errors(rows, earlier)
        before, spread = likelihoods(risks, is_error), dispersion(risks, is_error, earlier)
        risks, is_error = _errors(rows, rows_in(rows.columns, segment, start, end))
        evidence = min(rise(before + prior(risks) + TRUST, likelihoods(risks, is_error)), gain + 1)
    strength = evidence / math.sqrt(max(spread / HARMLESS_DISPERSION, 1)) - cost
    return Proposal(segment, start + scanner.offset, evidence, spread, cost, strength)


@inner
def _keep(proposal: Proposal, out: Raised) -> None:
    segment, kept = proposal.segment, out.segment
    for at in range(len(kept.columns)):
        kept.columns[at], kept.sides[at] = segment.columns[at], segment.sides[at]
        kept.edges[at] = segment.edges[at]
    out.figures[0] = proposal.onset
    for at, figure in enumerate(proposal[2:], 1):
        out.figures[at] = figure


@kernel
def _strength(scanner: Scanner, source: int, end: int) -> float:
    """Take a source's proposal, and set when its next is due."""
    tracks, proposal, now = scanner.tracks, propose(scanner, source, end), end + scanner.offset
    strength, interval = proposal.strength, INTERVALS[source]
    if proposal.onset < tracks.alarmed[source] and strength < tracks.floors[source]:
        strength = 0.0
    if source == CUSUMS and strength < scanner.limit / 2:
        tracks.sums[int(scanner.rows.columns[CLASS, end - 1])] *= np.float32(0.5)
    if PROMISING < strength < scanner.limit:
        interval = 1 if source == CUSUMS else interval // 3
    if strength >= scanner.limit:
        tracks.floors[source], tracks.alarmed[source] = 1.2 * strength + 2, now
        _keep(proposal, scanner.raised)
    tracks.due[source] = now + interval
    if strength > PROMISING and LONGEST - 1 <= source <= LONGEST:  # a slow rise may show more there
        tracks.due[LONGEST] = min(tracks.due[LONGEST], now + INTERVALS[LONGEST] // 3)
    return strength


@kernel
def scan(
    scanner: Scanner, values: Floats, origin: Floats, labels: Ints, position: int
) -> tuple[int, float]:
    """Enter rows until a proposal reaches the limit. Return how many, and the highest strength."""
    rows, tracks, start, peak = scanner.rows, scanner.tracks, position - scanner.offset, 0.0
    features = np.empty((len(origin), len(labels)), np.float32)
    for feature in range(len(origin)):
        for i in range(len(labels)):
            known = min(max(values[i, feature] - origin[feature], -LARGEST), LARGEST)
            features[feature, i] = known if np.isfinite(values[i, feature]) else np.nan
            rows.columns[FEATURES + feature, start + i] = features[feature, i]
    score(scanner.reference, features, rows, start)
    for i in range(len(labels)):
        place, best = start + i, int(rows.columns[CLASS, start + i])
        rows.labels[place], rows.positions[place] = labels[i], position + i
        if place < scanner.first or scanner.limit == np.inf:
            continue
        _accumulate(tracks, rows, place)
        gain, cost, _, _ = _leading_cusum(tracks, best) if best != labels[i] else (0.0, 0.0, 0, 0)
        for source in range(CUSUMS if gain - cost >= scanner.limit else CUSUMS - 1, -1, -1):
            if position + i + 1 >= tracks.due[source]:
                peak = max(peak, _strength(scanner, source, place + 1))
                if peak >= scanner.limit:
                    return i + 1, peak
    return len(labels), peak


@kernel
def _drawn(first: int, pool: int, seed: int) -> Ints:
    """DRAWN of some places at random, or all of fewer in a random order."""
    places = np.empty(min(pool, DRAWN), np.int64)
    for i in range(len(places)):
        if pool < DRAWN:
            other = int(uniform(seed + i) * (i + 1))
            places[i] = places[other]
            places[other] = first + i
        else:
            places[i] = first + int(uniform(seed + i) * pool)
    return places


def _fresh_tracks(features: int, classes: int, position: int) -> Tracks:
    shape, costs = (classes, LEVELS, len(RISES)), np.ones(FEATURES + features)
    due = position + np.append(WINDOWS // 3, 0)
    never = np.zeros(len(due), np.int64)
    return Tracks(
        np.zeros(shape, np.float32),
        np.zeros(shape, np.int64),
        costs,
        due,
        np.zeros(len(due)),
        never,
    )


@dataclass
class SegmentScan:
    memory: Memory
    trainer: Trainer
    tracks: Tracks
    end: int  # the next position
    concept_start: int  # the reference learns from here on
    counted_from: int  # and its errors count from here on
    period_end: int
    rescaled_at: int = 0
    peak: float = 0.0  # the highest strength since the last reading
    _raised: Raised = field(default_factory=lambda: Raised(everywhere(), np.zeros(5)), init=False)

    @classmethod
    def untrained(cls, features: int, classes: int, seed: int, start: int = 0) -> Self:
        memory, trained = Memory.empty(features), start + UNTRAINED_ROWS
        memory.make_room(UNTRAINED_ROWS, RECENT)
        trainer = Trainer.untrained(features, classes, seed)
        tracks = _fresh_tracks(features, classes, trained)
        return cls(memory, trainer, tracks, start, start, trained, trained)

    @classmethod
    def replayed(cls, rows: Scored, concept_start: int, classes: int, config: Config) -> Self:
        """A scan that has met only these consecutive rows, and raised no alarm."""
        first, values = int(rows.positions[0]), np.ascontiguousarray(rows.features.T, np.float64)
        fresh = cls.untrained(values.shape[1], classes, config.seed, first)
        while (done := fresh.end - first) < len(values):
            run, origin = slice(done, fresh.period_end - first), np.zeros(values.shape[1])
            labels = rows.labels[run].astype(np.int64)
            fresh.advance(*scan(fresh.scanner(math.inf), values[run], origin, labels, fresh.end))
            if fresh.concept_start < concept_start <= fresh.end - SHORTEST_PERIOD:
                fresh.restart(concept_start, config)
            elif fresh.end == fresh.period_end:
                fresh.end_period(config)
        fresh.concept_start = max(min(concept_start, fresh.end - 1), fresh.concept_start)
        return fresh

    @property
    def reference(self) -> Reference:
        return self.trainer.reference

    @property
    def start(self) -> int:
        """The position of the oldest row in the memory."""
        return int(self.memory.rows.positions[0]) if self.memory.count else self.end

    @property
    def is_alarmed(self) -> bool:
        """Whether a proposal reached the limit at the latest row."""
        return self.end in self.tracks.alarmed

    def scanner(self, limit: float) -> Scanner:
        offset = self.end - self.memory.count
        first = self.memory.place(self.counted_from) + max(self.counted_from - self.end, 0)
        return Scanner(
            self.memory.rows, offset, first, self.reference, self.tracks, limit, self._raised
        )

    def advance(self, rows: int, peak: float) -> None:
        """Count the rows that the kernel has entered."""
        self.end, self.peak = self.end + rows, max(self.peak, peak)
        self.memory.count += rows

    def onset_of(self, proposal: Proposal) -> int:
        """A short window may begin after the onset, so look further back."""
        span = min(LOOK_BACK * (self.end - proposal.onset), int(WINDOWS[-1]))
        rows = self.memory.between(max(self.end - span, self.counted_from), self.end)
        rows = rows.within(proposal.segment)
        gains = rows.gains()[::-1, 1:].cumsum(axis=0).max(axis=1)
        return min(int(rows.positions[-1 - gains.argmax()]), proposal.onset)

    def proposal(self, longest: int) -> Proposal:
        """The one that reached the limit at the latest row, or else the best in some windows."""
        if self.is_alarmed:
            onset, *figures = self._raised.figures.tolist()
            return Proposal(copy_of(self._raised.segment), int(onset), *figures)
        sources = range(min(int(WINDOWS.searchsorted(longest)) + 1, CUSUMS))
        scanner = self.scanner(math.inf)
        proposals = (propose(scanner, source, self.memory.count) for source in sources)
        return max(proposals, key=lambda proposal: proposal.strength)

    def retry(self, onset: int) -> None:
        """Let the latest alarm come again once a little more has been seen."""
        is_source = self.tracks.alarmed == self.end
        self.tracks.floors[is_source] = 0
        self.tracks.due[is_source] = self.end + max((self.end - onset) // 5, 2 * SHORTEST_PERIOD)

    def end_period(self, config: Config) -> None:
        """Learn from all but the latest rows, so that a change has time to show."""
        memory, end, age = self.memory, self.end, self.end - self.concept_start
        counted, risk = end - self.counted_from, memory.rows.risks[: memory.count][-500:].mean()
        # Where errors are rare, a change takes longer to show.
        lag = min(int(LAG_ERRORS / risk), counted // 4, LONGEST_LAG)
        lag = min(max(lag, LONGEST_PERIOD), counted // 2)
        first = memory.place(self.concept_start)
        stop = max(memory.count - lag, first + 1)
        pool, seed = stop - first, (config.seed * 0x85EBCA6B + end) * 0x9E3779B1 % 2**31
        drawn = _drawn(first, pool, seed)
        rescales = age <= YOUNG and end - self.rescaled_at >= age // 2
        rescales |= end - self.rescaled_at >= RESCALE_EVERY
        self.rescaled_at = end if rescales else self.rescaled_at
        weight = 1.0 if age < YOUNG // 2 else max(YOUNG / 2 / age, LEAST_WEIGHT)
        steps = min(STEPS, 8 * pool)
        self.trainer.learn(memory.rows, drawn, steps, weight, rescales, seed + DRAWN)
        recent = min(3 * counted // 4, lag + CALIBRATION_ROWS, memory.count)
        calibrate(self.reference.risks, memory.rows, memory.count - recent, stop)
        if rescales:
            self._price_conditions()
        period = SHORTEST_PERIOD if age < LONGEST_PERIOD else LONGEST_PERIOD // (1 + (age < 500))
        self.period_end = round(end / period + 1) * period
        memory.make_room(self.period_end - end, recent_rows(config))

    def restart(self, onset: int, config: Config) -> None:
        """After a change, only the features of earlier rows still count."""
        self.concept_start = max(min(onset, self.end - SHORTEST_PERIOD), 0)
        self.counted_from, self.rescaled_at, self.peak = self.end, -RESCALE_EVERY, 0.0
        self.tracks = _fresh_tracks(len(self.reference.knots), len(self.tracks.sums), self.end)
        self.end_period(config)

    def widen(self, features: int, classes: int) -> None:
        self.memory.widen(features)
        self.trainer.widen(features, classes)
        sums, onsets, costs = self.tracks[:3]
        wider = grown(sums, classes), grown(onsets, classes), grown(costs, FEATURES + features)
        self.tracks = Tracks(*wider, *self.tracks[3:])
        self._price_conditions()

    def _price_conditions(self) -> None:
        costs = self.tracks.costs
        costs[CLASS], costs[LEVEL] = math.log(2 * len(self.tracks.sums)) + 0.5, LEVEL_COST
        costs[FEATURES:] = costs_of(self.reference.knots)


def recent_rows(config: Config) -> int:
    """How many of the latest rows the memory keeps without gaps."""
    return max(RECENT, 3 * config.window)
