"""An episode's two windows, cut down to their two most telling features."""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.features.infer import Field
from cmdrift.features.values import shown
from cmdrift.numeric.arrays import Flags, Floats, Ints
from cmdrift.regression.regions import NumericRegion
from cmdrift.results import Label
from cmdrift.stream.output import RegionView
from cmdrift.stream.rules import column_name

MOST_POINTS = 600  # of each window
_MOST_CATEGORIES = 3  # that an axis names


class Feature(NamedTuple):
    name: str
    values: Floats  # in the user's units
    steps: tuple[str, ...] = ()  # if so, the values are places among these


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
        features = [
            _feature(view.fields[column], column, values[kept], inside[kept])
            for column in _two_columns(view, values[kept], groups[kept])
        ]
        order = np.concatenate([np.arange(len(rows.labels)) for rows in both])
        x, y, *_ = *features, Feature("row of the window", order[kept].astype(float))
        spans = [(int(r.positions[0]), int(r.positions[-1])) for r in both if len(r.positions)]
        labels = view.labels, isinstance(located, NumericRegion)
        return cls(x, y, codes[kept], inside[kept], is_current[kept], *labels, spans)


def _feature(field: Field, column: int, values: Floats, inside: Flags) -> Feature:
    if field.kind == "category":
        return _categories(field, column, values, inside)
    if field.kind == "number" and column != field.mark:
        return Feature(field.name, values[:, column] * field.spread + field.center)
    return Feature(column_name(field, column), values[:, column], ("no", "yes"))


def _categories(field: Field, column: int, values: Floats, inside: Flags) -> Feature:
    """Those of the region if they are few, or else the one that tells most, beside the others."""
    names = dict(zip(field.columns, map(shown, field.categories), strict=True))
    own = [at for at in names if at < values.shape[1] and (values[inside, at] > 0.5).any()]
    own = sorted(own, key=names.__getitem__) if 0 < len(own) <= _MOST_CATEGORIES else [column]
    steps = np.column_stack([values[:, own] > 0.5, np.ones(len(values))]).argmax(axis=1)
    named = [*(names[at] for at in own), "others"][: max(steps.max() + 1, len(own))]
    return Feature(field.name, steps.astype(float), tuple(named))


def _two_columns(view: RegionView, values: Floats, groups: Ints) -> list[int]:
    """The region's own, then those whose variance the groups explain best. A category gives one."""
    members = np.equal.outer(np.unique(groups), groups).astype(float)
    centered = values - values.mean(axis=0)
    between = ((members @ centered) ** 2 / members.sum(axis=1, keepdims=True)).sum(axis=0)
    explained = between / np.maximum((centered**2).sum(axis=0), 1e-30)
    order = np.argsort(-explained, kind="stable")
    chosen: dict[str | int, int] = {}
    for column in [*view.located.columns, *order[np.ptp(values, axis=0)[order] > 0].tolist()]:
        if field := view.fields.get(column):
            chosen.setdefault(field.name if field.kind == "category" else column, column)
    return sorted(list(chosen.values())[:2]) or [0]
