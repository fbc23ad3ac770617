"""What the report shows of the user's model: tables of its figures, and a chart of them by row."""

import math
from typing import NamedTuple

import numpy as np

from cmdrift.features.values import shown
from cmdrift.performance.wording import NAMES
from cmdrift.results import Estimate, UserMetrics
from cmdrift_worker.report.axes import Scale, Tick, line
from cmdrift_worker.report.episodes import StreamHistory
from cmdrift_worker.report.timeline import scale_of

TOP, HEIGHT = 8, 110
DRAWN = {"roc_auc": "theirs", "average_precision": "theirs second"}  # with the style of each line


class Table(NamedTuple):
    headings: list[str]
    rows: list[tuple[str, list[str]]]


class Chart(NamedTuple):
    lines: dict[str, str]  # a path for each of DRAWN
    levels: list[Tick]
    span: int  # the usual number of rows behind a step


def table(columns: dict[str, UserMetrics | Estimate | None]) -> Table:
    given = {heading: each for heading, each in columns.items() if each}
    rows = [
        (words[0].upper() + words[1:], [_cell(each, name) for each in given.values()])
        for name, words in NAMES.items()
    ]
    label = next((each.label for each in given.values()), None)
    positives = "Of the rarest class" if label is None else f"Labelled {shown(label)}"
    rows.append(("Rows", [f"{each.rows:,}" for each in given.values()]))
    rows.append((positives, list(map(_positives, given.values()))))
    return Table(list(given), [(name, cells) for name, cells in rows if any(cells)])


def chart(history: StreamHistory) -> Chart | None:
    """On the same scale of rows as the stream's timeline."""
    spans = history.scores.spans() if history.scores else []
    steps = {
        name: [(row, v) for s in spans if (v := getattr(s.metrics, name)) for row in s[:2]]
        for name in DRAWN
    }
    if len(spans) < 2 or not all(steps.values()):
        return None
    lowest = min(0.8, *(value for points in steps.values() for _, value in points))
    across = scale_of(history.trace)
    upward = Scale(math.floor(lowest * 10) / 10, 1, TOP + HEIGHT, TOP)
    points = {name: np.array(pairs).T for name, pairs in steps.items()}
    return Chart(
        {name: line(across.pixels(xs), upward.pixels(ys)) for name, (xs, ys) in points.items()},
        [Tick(upward.pixel(level), f"{level:.2f}") for level in upward.round_values(4)],
        int(np.median([span.metrics.rows for span in spans])),
    )


def _positives(figures: UserMetrics | Estimate) -> str:
    return "about " * isinstance(figures, Estimate) + f"{figures.positives:,}"


def _cell(figures: UserMetrics | Estimate, name: str) -> str:
    value = getattr(figures, name, None)
    if value is None or isinstance(value, float):
        return "" if value is None else f"{value:.3f}"
    return f"{value.value:.3f} ({value.low:.3f} to {value.high:.3f})"
