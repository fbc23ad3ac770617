"""A region in a few short rules, each a box on the features."""

import math
from typing import NamedTuple

import numpy as np

from cmdrift.detectors.statistics.memory import CLASS, Scored
from cmdrift.detectors.statistics.segments import ABOVE, AT_MOST, UNUSED, Segment, covered
from cmdrift.numeric.arrays import Flags, Floats, Ints, Singles
from cmdrift.numeric.scaling import Scaling
from cmdrift.region.boxes import cover
from cmdrift.region.definition import MOST_SEGMENTS, RegionDefinition
from cmdrift.region.oblique import oblique_weights

SUMMARISED_ROWS = 500  # from each side of the onset
LEAST_INSIDE = 0.5  # of a box's rows, for it to stand as a rule
CONDITION_COST = 0.08  # of the largest group's rows
# A row's gains outside a region and inside it. The lenient ones lead the search to the strict one.
MEMBERSHIP_GAINS = np.array([[-0.03, -0.25, -1], [0.3, 0.6, 1]], np.float32)


class Bound(NamedTuple):
    """low < column <= high. An open side is infinite."""

    column: int
    low: float
    high: float
    is_missing: bool = False  # in place of that


class Oblique(NamedTuple):
    """low < a weighted sum of columns <= high."""

    weights: dict[int, float]
    low: float
    high: float


class Tally(NamedTuple):
    """A box's rows on one side of the onset, each counted with its class's weight."""

    labels: list[float]  # rows of each class
    errors: float  # of the reference
    traffic: float  # their share of all rows


class Box(NamedTuple):
    """One rule of a region, and what happened inside it."""

    bounds: tuple[Bound, ...]  # none: everywhere
    oblique: Oblique | None
    before: Tally
    after: Tally


def _bounds(
    segment: Segment, weights: dict[int, float], origin: list[float]
) -> tuple[tuple[Bound, ...], Oblique | None]:
    """A segment's conditions, measured from 0 again. The column after the features is oblique."""
    offsets = [*origin, sum(weight * origin[column] for column, weight in weights.items())]
    bounds: dict[int, Bound] = {}
    for column, side, edge in zip(*(part.tolist() for part in segment), strict=True):
        if column != UNUSED:
            _, low, high, _ = bounds.get(column, Bound(column, -math.inf, math.inf))
            low = max(low, edge + offsets[column]) if side == ABOVE else low
            high = min(high, edge + offsets[column]) if side == AT_MOST else high
            bounds[column] = Bound(column, low, high, side not in (ABOVE, AT_MOST))
    across = bounds.pop(len(origin), None)
    return tuple(bounds.values()), across and Oblique(weights, across.low, across.high)


def _with_oblique(features: Singles, weights: dict[int, float]) -> Singles:
    across = np.zeros(features.shape[1], np.float32)
    for column, weight in weights.items():
        across += np.float32(weight) * features[column]
    return np.vstack([features, across])


def _covering(columns: Singles, is_member: Flags, cost: float) -> list[Segment]:
    """The most lenient gains settle for "everywhere" if the members lie in many small pieces."""
    costs, kinds = np.full(len(columns), cost), is_member.astype(np.int64)
    segments = cover(columns, MEMBERSHIP_GAINS[kinds], costs, MOST_SEGMENTS)[0]
    if segments and (segments[0].columns == UNUSED).all():
        stricter = MEMBERSHIP_GAINS.take([1, 1, 2], axis=1)[kinds]
        return cover(columns, stricter, costs, MOST_SEGMENTS)[0] or segments
    return segments


def _summary(
    features: Singles, groups: Ints, scaling: Scaling
) -> tuple[list[Segment], dict[int, float]]:
    """Segments that cover most of a curved region, and the weights of the sum that they may use.

    `groups` is 0 for rows outside the region. Inside, rows with different numbers get different
    segments, as when two classes swap.
    """
    sizes = np.bincount(groups, minlength=2)[1:]
    largest = [1 + group for group in np.argsort(-sizes, kind="stable")[:MOST_SEGMENTS]]
    weights = oblique_weights(
        np.nan_to_num(features), np.flatnonzero(groups == largest[0]), scaling
    )
    columns, found, cost = _with_oblique(features, weights), {}, CONDITION_COST * sizes.max()
    for group in largest:
        for segment in _covering(columns, groups == group, cost):
            is_covered = covered(columns, [segment])
            found[is_covered.tobytes()] = segment, groups[is_covered] > 0  # each only once
    ranked = sorted(found.values(), key=lambda each: -each[1].sum())
    sound = [segment for segment, inside in ranked if inside.mean() >= LEAST_INSIDE]
    return sound[:MOST_SEGMENTS] or [segment for segment, _ in ranked[:1]], weights


def _tally(rows: Scored, is_inside: Flags, class_weights: Floats) -> Tally:
    weights = class_weights[rows.labels]
    labels = np.bincount(rows.labels, weights * is_inside, len(class_weights))
    errors = weights[is_inside & rows.is_error].sum()
    return Tally(labels.tolist(), float(errors), float(labels.sum() / weights.sum()))


def rules_of(
    region: RegionDefinition,
    compared: tuple[Scored, Scored],
    inside: tuple[Flags, Flags],
    scaling: Scaling,
    origin: Floats,
    class_weights: Floats,
) -> tuple[tuple[int, ...], tuple[Box, ...]]:
    """The columns that matter, and the rules: a region's own boxes, or else a summary of it."""
    segments, weights = region.segments, dict[int, float]()
    if region.score or region.density:
        latest = slice(-SUMMARISED_ROWS, None)
        features = np.hstack([rows.features[:, latest] for rows in compared])
        expected = np.concatenate([rows.columns[CLASS, latest] for rows in compared])
        groups = np.concatenate([flags[latest] for flags in inside]) * (1 + expected.astype(int))
        segments, weights = _summary(features, groups, scaling)
    sides = [(rows, _with_oblique(rows.features, weights)) for rows in compared]
    boxes, columns = [], list[int]()
    for segment in segments:
        bounds, oblique = _bounds(segment, weights, origin.tolist())
        tallies = (
            _tally(rows, covered(values, [segment]), class_weights) for rows, values in sides
        )
        boxes.append(Box(bounds, oblique, *tallies))
        columns += [*(oblique.weights if oblique else ()), *(bound.column for bound in bounds)]
    return tuple(dict.fromkeys(columns)), tuple(boxes)
