"""An episode's two windows, cut down to their two most telling features."""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.numeric.arrays import Flags, Floats, Ints
from cmdrift.regression.regions import NumericRegion
from cmdrift.results import Label
from cmdrift.stream.output import RegionView
from cmdrift.stream.rules import column_name

MOST_POINTS = 600  # of each window


class Feature(NamedTuple):
    name: str
    values: Floats  # in the user's units
    is_flag: bool = False


class WindowPoints(NamedTuple):
    """The rows of w_p, and then those of w_c."""

    x: Feature
    y: Feature
    codes: Ints
    inside: Flags
    is_current: Flags
    labels: list[Label]  # by code
    is_ordered: bool  # the labels are ranges of a number
    spans: list[tuple[int, int]]  # the first and last row of each window

    @classmethod
    def of(cls, view: RegionView) -> Self:
        located = view.located
        both = located.previous, located.current
        values = np.vstack([rows.values for rows in both])
        codes = np.concatenate([rows.labels for rows in both])
        inside = np.concatenate([located.in_previous, located.in_current])
        is_current = np.arange(len(codes)) >= len(located.in_previous)
        kept = np.flatnonzero(np.arange(len(codes)) % -(-len(codes) // (2 * MOST_POINTS)) == 0)

        groups = (codes * 2 + is_current) * 2 + inside
        features = []
        for column in _two_columns(located.columns, values[kept], groups[kept]):
            field = view.fields[column]
            own, is_flag = values[kept, column], field.kind != "number" or column == field.mark
            own = own if is_flag else own * field.spread + field.center
            features.append(Feature(column_name(field, column), own, is_flag))
        order = np.concatenate([np.arange(len(rows.labels)) for rows in both])
        x, y, *_ = *features, Feature("row of the window", order[kept].astype(float))
        spans = [(int(r.positions[0]), int(r.positions[-1])) for r in both if len(r.positions)]
        labels = view.labels, isinstance(located, NumericRegion)
        return cls(x, y, codes[kept], inside[kept], is_current[kept], *labels, spans)


def _two_columns(telling: tuple[int, ...], values: Floats, groups: Ints) -> list[int]:
    """The region's own columns, and then those whose variance the groups explain best."""
    if len(telling) >= 2:
        return sorted(telling[:2])
    members = np.equal.outer(np.unique(groups), groups).astype(float)
    centered = values - values.mean(axis=0)
    between = ((members @ centered) ** 2 / members.sum(axis=1, keepdims=True)).sum(axis=0)
    explained = between / np.maximum((centered**2).sum(axis=0), 1e-30)
    order = np.argsort(-explained, kind="stable")
    ranked = order[np.ptp(values, axis=0)[order] > 0][:2].tolist() or [0]
    return sorted(list(dict.fromkeys([*telling, *ranked]))[:2])
