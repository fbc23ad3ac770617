"""The geometry of an episode's picture: w_p beside w_c, with the region shaded."""

from typing import NamedTuple

import numpy as np

from cmdrift.features.values import shown
from cmdrift.numeric.arrays import Flags, Floats
from cmdrift.results import Label
from cmdrift_worker.report.axes import Scale, Tick, dots
from cmdrift_worker.report.windows import Feature, WindowPoints

# In half pixels, so that whole numbers place a dot finely enough.
WIDTH, HEIGHT = 600, 520
COLOURS = 8
_CELL = 4
_LETTER = 19  # where a panel is narrowest
_BLUR = 11.0
_FEW_VALUES = 12
_GAPS, _PAST_GAPS = 90, 150  # where the column of missing values ends, and the others begin


class Axis(NamedTuple):
    name: str
    ticks: list[Tick]
    pixels: Floats  # of each row
    nearness: Floats  # (cells, rows): how much each row counts for the shade of each cell


class Dots(NamedTuple):
    colour: int  # COLOURS means all the other classes
    is_inside: bool
    path: str


class Scatter(NamedTuple):
    x: Axis
    y: Axis
    panels: list[list[Dots]]  # w_p, then w_c
    region: str
    legend: list[tuple[int, str]]
    margin: int  # letters on the left


def scatter(windows: WindowPoints) -> Scatter:
    random = np.random.default_rng(0)
    x, y = _axis(windows.x, 0, WIDTH, random), _axis(windows.y, HEIGHT, 0, random)
    coloured = _coloured(windows)
    colours = np.full(len(windows.labels), COLOURS)
    colours[list(coloured)] = list(coloured.values())
    colours = colours[windows.codes]
    commonest_first = np.argsort(-np.bincount(colours), kind="stable").tolist()
    panels = [
        [
            Dots(colour, is_inside, dots(x.pixels[rows], y.pixels[rows]))
            for is_inside in (False, True)
            for colour in commonest_first
            if (rows := panel & (windows.inside == is_inside) & (colours == colour)).any()
        ]
        for panel in (~windows.is_current, windows.is_current)
    ]
    legend = sorted(
        (c, shown(windows.labels[code])) for code, c in coloured.items() if c in colours
    )
    if others := len(np.unique(windows.codes[colours == COLOURS])):
        legend.append((COLOURS, f"{others} more"))
    margin = max(len(tick.text) for tick in y.ticks)
    return Scatter(x, y, panels, _shade(x, y, windows.inside), legend, margin)


def _coloured(windows: WindowPoints) -> dict[int, int]:
    """By class code. Few classes keep their colours in every picture; of many, the region's."""
    codes = list(range(len(windows.labels)))
    if len(codes) > COLOURS:
        weights = np.bincount(windows.codes, 1 + 100 * windows.inside, len(codes))
        codes = np.argsort(-weights, kind="stable")[:COLOURS].tolist()
    if not windows.is_ordered:
        codes.sort(key=lambda code: _order(windows.labels[code]))
    return {code: colour for colour, code in enumerate(codes)}


def _order(label: Label) -> tuple[int, str]:
    text = shown(label)
    return len(text) if text.isdigit() else 0, text.casefold()


def _axis(feature: Feature, start: int, end: int, random: np.random.Generator) -> Axis:
    values = feature.values
    if np.isnan(values).any():
        return _with_gaps(feature, start, end, random)
    distinct = np.arange(len(feature.steps), dtype=float) if feature.steps else np.unique(values)
    if len(distinct) <= _FEW_VALUES:
        return _steps(feature, distinct, start, end, random)
    # A far outlier sits at the edge, and does not squeeze the rest.
    low, high = np.quantile(values, [0.01, 0.99])
    reach = (high - low) / 4 or np.inf
    low, high = max(distinct[0], low - reach), min(distinct[-1], high + reach)
    margin = (high - low) / 40
    scale = Scale(low - margin, high + margin, start, end)
    ticks = [Tick(scale.pixel(value), f"{value + 0.0:,.10g}") for value in scale.round_values(8)]
    pixels = scale.pixels(values)
    nearness = np.exp(-0.5 * ((_cells(scale)[:, None] - pixels) / _BLUR) ** 2)
    return Axis(feature.name, _uncrowded(ticks, scale), pixels, nearness)


def _with_gaps(feature: Feature, start: int, end: int, random: np.random.Generator) -> Axis:
    """Missing values get a column of their own, at the left or at the top."""
    known, cells = ~np.isnan(feature.values), _cells(Scale(0, 1, start, end))
    ticks, pixels = [Tick(_GAPS // 2, "none")], random.uniform(10, _GAPS - 10, len(known))
    nearness = np.outer(cells < _GAPS, ~known).astype(float)
    if known.any():
        rest = feature._replace(values=feature.values[known])
        axis = _axis(rest, start or _PAST_GAPS, end or _PAST_GAPS, random)
        ticks, pixels[known], nearness[:, known] = ticks + axis.ticks, axis.pixels, axis.nearness
    return Axis(feature.name, ticks, pixels, nearness)


def _steps(
    feature: Feature, distinct: Floats, start: int, end: int, random: np.random.Generator
) -> Axis:
    """Each of a few values gets a column, within which its rows are spread out."""
    scale = Scale(-0.5, len(distinct) - 0.5, start, end)
    steps = np.abs(feature.values[:, None] - distinct).argmin(axis=1)
    room = min(WIDTH // len(distinct) - 16, 12 * _LETTER) // _LETTER
    names = [name if len(name) <= room else f"{name[: room - 1]}…" for name in feature.steps]
    names = names or [f"{round(value, 6) + 0.0:,.7g}" for value in distinct]
    ticks = [Tick(scale.pixel(step), name) for step, name in enumerate(names)]
    spread = steps + random.uniform(-0.38, 0.38, len(steps))
    half_column = abs(end - start) / len(distinct) / 2
    nearness = np.abs(_cells(scale)[:, None] - scale.pixels(steps)) < 0.9 * half_column
    return Axis(
        feature.name, _uncrowded(ticks, scale), scale.pixels(spread), nearness.astype(float)
    )


def _cells(scale: Scale) -> Floats:
    return np.arange(_CELL / 2, max(scale.start, scale.end), _CELL, dtype=float)


def _uncrowded(ticks: list[Tick], scale: Scale) -> list[Tick]:
    needed = sum(_LETTER * len(tick.text) + 16 for tick in ticks)
    is_upward = scale.end < scale.start  # Then each takes one line.
    return ticks if is_upward else ticks[:: -(-needed // (scale.end - scale.start))]


def _shade(x: Axis, y: Axis, inside: Flags) -> str:
    """Where most nearby rows are inside. The region has more dimensions than the picture."""
    near_inside, near_all = (y.nearness * inside) @ x.nearness.T, y.nearness @ x.nearness.T
    shaded = np.pad((near_inside > near_all / 2) & (near_inside > 0.05), ((0, 0), (1, 1)))
    runs = np.argwhere(np.diff(shaded)).reshape(-1, 4) * _CELL
    return "".join(f"M{start} {top + _CELL // 2}H{end}" for top, start, _, end in runs.tolist())
