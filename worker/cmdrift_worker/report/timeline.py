"""The geometry of a stream's chart: accuracy, then each detector's evidence, over its rows."""

import math
from typing import NamedTuple

import numpy as np

from cmdrift.config.method import DETECTORS
from cmdrift.numeric.arrays import Floats, Ints
from cmdrift_worker.report.axes import Scale, Tick, dots, line, round_step
from cmdrift_worker.report.episodes import Episode, StreamHistory
from cmdrift_worker.report.trace import EvidencePeaks, Trace
from cmdrift_worker.text import when

WIDTH, LEFT, RIGHT = 1000, 92, 980
TOP, ACCURACY_HEIGHT, STRIP_HEIGHT, LANE_HEIGHT, GAP = 32, 150, 38, 12, 12
DETECTOR_NAMES = {"sequential": "Sequential", "cmdd": "CM-DD", "aadd": "AADD"}
_LABEL_ROOM = 20
_TIME_FORMS = ((5 * 86_400_000, "%Y-%m-%d"), (6 * 3_600_000, "%b %d %H:%M"), (-1, "%H:%M:%S"))


class Strip(NamedTuple):
    """A detector. Its threshold is halfway up."""

    name: str
    top: int
    path: str
    alarms: str


class Lane(NamedTuple):
    """Another variant's episodes."""

    name: str
    top: int
    bands: dict[str, str]


class Timeline(NamedTuple):
    smoothing: int  # rows behind each point of accuracy
    ours: str
    theirs: str
    levels: list[Tick]
    strips: list[Strip]
    lanes: list[Lane]
    bands: dict[str, str]  # a path for each verdict, from onset to alarm
    ribbons: dict[str, str]  # the same, from onset to close
    flags: list[tuple[int, Episode]]
    ticks: list[Tick]
    bottom: int


def timeline(
    history: StreamHistory, variants: list[tuple[str, list[Episode]]], points: int
) -> Timeline:
    trace = history.trace
    across = Scale(trace.first.row, trace.end.row, LEFT, RIGHT)
    smoothing = int(round_step(max(trace.rows / min(60, points / 2), 100)))
    is_numeric = trace.errors.mae is not None
    ticks = trace.error_ticks() if is_numeric else trace.ticks()
    ours, theirs = (_means(trace, ticks, column, smoothing, points) for column in (3, 5))
    lowest = min(0.8, *(shares.min(initial=1) for _, shares in (ours, theirs)))
    upward, form = Scale(math.floor(lowest * 10) / 10, 1, TOP + ACCURACY_HEIGHT, TOP), ".0%"
    if is_numeric:
        highest = max(errors.max(initial=0) for _, errors in (ours, theirs))
        upward, form = upward._replace(low=0, high=1.1 * highest or 1), ",.6g"
    top, strips, lanes = upward.start + GAP, [], []
    for name in filter(trace.evidence.__contains__, DETECTORS):
        strips.append(_strip(name, trace.evidence[name], across, top + 4, points))
        top += STRIP_HEIGHT + GAP
    bottom = top - GAP + 4
    for name, episodes in variants:
        lanes.append(Lane(name, top + 14, _bands(episodes, across, top + 14, LANE_HEIGHT)))
        top += LANE_HEIGHT + GAP + 10
    return Timeline(
        smoothing,
        line(across.pixels(ours[0]), upward.pixels(ours[1])),
        line(across.pixels(theirs[0]), upward.pixels(theirs[1])),
        [Tick(upward.pixel(level), format(level, form)) for level in upward.round_values(5)],
        strips,
        lanes,
        _bands(history.episodes, across, TOP, bottom - TOP),
        _bands(history.episodes, across, TOP - 7, 3, to_close=True),
        _flags(history.episodes, across),
        _ticks(trace, across),
        top - GAP + 4,
    )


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
    return Strip(DETECTOR_NAMES[name], top, line(xs, ys), dots(xs[is_alarm], ys[is_alarm]))


def _bands(
    episodes: list[Episode], across: Scale, top: int, height: int, to_close: bool = False
) -> dict[str, str]:
    verdicts = "extension", "unconfirmed", "harmful extension", "change"  # the last is on top
    columns = {name: np.zeros(WIDTH + 4, np.int8) for name in verdicts}
    for episode in episodes:
        last = (episode.closed or across.high) if to_close else episode.noticed
        start, end = across.pixel(episode.onset.row), across.pixel(last)
        columns[episode.verdict][min(start, end - 3) : end] = 1
    return {
        verdict: "".join(
            f"M{start} {top}v{height}H{end}V{top}z"
            for start, end in np.flatnonzero(np.diff(covered, prepend=0)).reshape(-1, 2).tolist()
        )
        for verdict, covered in columns.items()
        if covered.any()
    }


def _flags(episodes: list[Episode], across: Scale) -> list[tuple[int, Episode]]:
    """Numbers above the chart, for the weightiest episodes that there is room for."""
    flags: list[tuple[int, Episode]] = []
    for episode in sorted(episodes, key=lambda episode: episode.weight, reverse=True):
        at = across.pixel((episode.onset.row + episode.noticed) / 2)
        room = max(_LABEL_ROOM, 8 * len(str(episodes[-1].number)) + 4)
        if all(abs(at - other) >= room for other, _ in flags):
            flags.append((at, episode))
    return flags


def _ticks(trace: Trace, across: Scale) -> list[Tick]:
    places = trace.places([int(row) for row in across.round_values(10, least_step=1)])
    span = max(abs(place.timestamp - places[0].timestamp) for place in places)
    form = next(form for least, form in _TIME_FORMS if span > least)
    return [Tick(across.pixel(row), f"{row:,}", when(time, form)) for row, _, time in places]
