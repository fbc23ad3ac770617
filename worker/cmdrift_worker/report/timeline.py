"""The geometry of a stream's chart: accuracy, then each detector's evidence, over its rows.

Heights are in pixels. Across, the page stretches WIDTH to what room there is, but not the text.
"""

import math
from typing import NamedTuple

import numpy as np

from cmdrift.config.method import DETECTORS
from cmdrift.numeric.arrays import Floats, Ints
from cmdrift_worker.report.axes import Scale, Tick, dots, line, round_step, short
from cmdrift_worker.report.episodes import VERDICTS, Episode, StreamHistory
from cmdrift_worker.report.trace import EvidencePeaks, Trace
from cmdrift_worker.text import when

WIDTH = 1000
TOP, ACCURACY_HEIGHT, STRIP_HEIGHT, LANE_HEIGHT, GAP = 12, 150, 36, 12, 28
DETECTOR_NAMES = {"sequential": "Sequential", "cmdd": "CM-DD", "aadd": "AADD"}
_QUESTIONS = {
    "sequential": "did errors rise somewhere?",
    "cmdd": "do two windows differ?",
    "aadd": "more errors, or unfamiliar rows?",
}
_DIGIT_WIDTH = 13  # where the chart is narrowest, and the numbers still stand above it
_TIMES_OF_DAY = 10 * 86_400_000  # A longer span shows only dates.


class Strip(NamedTuple):
    """A detector. Its threshold is halfway up."""

    name: str
    question: str
    top: int
    path: str
    alarms: str


class Lane(NamedTuple):
    """Another variant's episodes."""

    name: str
    top: int
    bands: dict[str, str]


class Flag(NamedTuple):
    """An episode's number, above the chart."""

    episode: Episode
    drift: Episode  # which tells of it
    at: int
    tier: int
    start: int  # of its band
    end: int


class Timeline(NamedTuple):
    smoothing: int  # rows behind each point of accuracy
    unscored: int  # rows without a prediction, if they leave a gap to see
    ours: str
    theirs: str
    levels: list[Tick]
    strips: list[Strip]
    lanes: list[Lane]
    bands: dict[str, str]  # a path for each verdict, from onset to alarm
    ribbons: dict[str, str]  # the same, from onset to close
    flags: list[Flag]
    ticks: list[Tick]
    bottom: int


def timeline(
    history: StreamHistory,
    listed: list[Episode],
    variants: list[tuple[str, list[Episode]]],
    points: int,
) -> Timeline:
    trace, across = history.trace, scale_of(history.trace)
    smoothing = int(round_step(max(trace.rows / min(60, points / 2), min(100, trace.rows / 5), 1)))
    is_numeric = trace.errors.mae is not None
    ticks = trace.error_ticks() if is_numeric else trace.ticks()
    ours, theirs = (_means(trace, ticks, column, smoothing, points) for column in (1, 3))
    unscored = trace.rows - int(ticks[-1, 1])
    lowest = min(0.8, *(shares.min(initial=1) for _, shares in (ours, theirs)))
    upward = Scale(math.floor(lowest * 10) / 10, 1, TOP + ACCURACY_HEIGHT, TOP)
    if is_numeric:
        highest = max(errors.max(initial=0) for _, errors in (ours, theirs))
        upward = upward._replace(low=0, high=1.1 * highest or 1)
    bottom, strips, lanes = upward.start, [], []
    for name in filter(trace.evidence.__contains__, DETECTORS):
        strips.append(_strip(name, trace.evidence[name], across, bottom + GAP, points))
        bottom += GAP + STRIP_HEIGHT
    bands = _bands(history.episodes, across, TOP, bottom - TOP)
    for name, episodes in variants:
        lanes.append(Lane(name, bottom + GAP, _bands(episodes, across, bottom + GAP, LANE_HEIGHT)))
        bottom += GAP + LANE_HEIGHT
    return Timeline(
        smoothing,
        unscored * (unscored > trace.rows / 10),
        line(across.pixels(ours[0]), upward.pixels(ours[1])),
        line(across.pixels(theirs[0]), upward.pixels(theirs[1])),
        [
            Tick(upward.pixel(level), short(level) if is_numeric else f"{level:.0%}")
            for level in upward.round_values(5)
        ],
        strips,
        lanes,
        bands,
        _bands(history.episodes, across, TOP - 8, 3, to_close=True),
        _flags(listed, across),
        _ticks(trace, across),
        bottom,
    )


def scale_of(trace: Trace) -> Scale:
    return Scale(trace.first.row, trace.end.row, 0, WIDTH)


def _means(
    trace: Trace, ticks: Ints | Floats, column: int, smoothing: int, points: int
) -> tuple[Floats, Floats]:
    """Rows, and the share that was right or the mean error, over the `smoothing` before each."""
    rows = np.linspace(trace.first.row, trace.end.row, min(points, len(ticks)))
    scored, correct = (
        np.interp(rows, ticks[:, 0], totals) - np.interp(rows - smoothing, ticks[:, 0], totals)
        for totals in ticks[:, column : column + 2].T
    )
    enough = scored >= max(scored.max() / 2, 1)
    return rows[enough], correct[enough] / scored[enough]


def _strip(name: str, evidence: EvidencePeaks, across: Scale, top: int, points: int) -> Strip:
    values, rows = np.array(list(evidence.peaks.values())).T
    if len(rows) > points:
        starts = np.arange(0, len(rows), -(-len(rows) // points))
        peaks = [
            at + part.argmax()
            for at, part in zip(starts, np.split(values, starts[1:]), strict=True)
        ]
        values, rows = values[peaks], rows[peaks]
    middle = evidence.threshold
    upward = Scale(0 if middle > 0 else -1, 2 * middle or 1, top + STRIP_HEIGHT, top)
    xs, ys, is_alarm = across.pixels(rows), upward.pixels(values), values >= middle
    alarms = dots(xs[is_alarm], ys[is_alarm])
    return Strip(DETECTOR_NAMES[name], _QUESTIONS[name], top, line(xs, ys), alarms)


def _span(episode: Episode, across: Scale, last_row: int) -> tuple[int, int]:
    """Wide enough to be seen."""
    start, end = across.pixel(episode.onset), max(across.pixel(last_row), 3)
    return min(start, end - 3), end


def _bands(
    episodes: list[Episode], across: Scale, top: int, height: int, to_close: bool = False
) -> dict[str, str]:
    columns = {verdict: np.zeros(WIDTH + 1, np.int8) for verdict in reversed(VERDICTS)}
    for episode in episodes:
        start, end = _span(episode, across, episode.last.position if to_close else episode.noticed)
        columns[episode.verdict][start:end] = 1
    return {
        verdict: "".join(
            f"M{start} {top}v{height}H{end}V{top}z"
            for start, end in np.flatnonzero(np.diff(covered, prepend=0)).reshape(-1, 2).tolist()
        )
        for verdict, covered in columns.items()
        if covered.any()
    }


def _flags(listed: list[Episode], across: Scale) -> list[Flag]:
    """Each takes the lowest tier that has room above its band, or else the nearest free place."""
    drifts = sorted(listed, key=lambda episode: episode.weight, reverse=True)
    pairs = [(each, each) for each in drifts] + [(e, each) for each in drifts for e in each.merged]
    room = _DIGIT_WIDTH * max((len(str(episode.number)) for episode, _ in pairs), default=0) + 6
    tiers = 5 + 2 * len(pairs) * room // WIDTH
    is_taken, flags = np.zeros((tiers, WIDTH + 1), np.bool_), []
    for episode, drift in pairs:
        start, end = _span(drift, across, drift.noticed)
        costs = np.abs(np.arange(WIDTH + 1) - (start + end) // 2) + 8 * np.arange(tiers)[:, None]
        tier, at = divmod(int(np.where(is_taken, np.inf, costs).argmin()), WIDTH + 1)
        is_taken[tier, max(at - room + 1, 0) : at + room] = True
        flags.append(Flag(episode, drift, at, tier, start, end))
    return sorted(flags, key=lambda flag: flag.episode.number)


def _ticks(trace: Trace, across: Scale) -> list[Tick]:
    forms = ["%Y-%m-%d"]
    if abs(trace.end.timestamp - trace.first.timestamp) < _TIMES_OF_DAY:
        forms.append("%H:%M:%S")
    ticks = []
    for row in map(round, across.round_values(8, least_step=1)):
        notes = (when(trace.time_at(row), form) for form in forms)
        ticks.append(Tick(across.pixel(row), f"{row:,}", tuple(filter(None, notes))))
    return ticks
