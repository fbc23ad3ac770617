"""Notices lasting changes in what producers send: fields that come, and fields that go."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cmdrift.config.features import FeatureConfig
from cmdrift.features.infer import Field, finite, in_order, infer_field
from cmdrift.features.values import to_category, to_number
from cmdrift.numeric.arrays import Flags

PATIENCE = 100  # rows that make a change a lasting one


@dataclass
class FieldMonitor:
    missing: int = 0  # values, in all rows so far
    runs: dict[str, int] = field(default_factory=dict)  # latest rows in which a field had none
    told: list[str] = field(default_factory=list)
    newcomers: dict[str, list[Any]] = field(default_factory=dict)

    def absent(self, rows: int = PATIENCE) -> list[str]:
        """The features that have had no value in the latest rows."""
        return [name for name, run in self.runs.items() if run >= rows]

    def count_gaps(self, names: list[str], missing: Flags | None) -> list[list[str]]:
        """Count missing values. Returns the groups of fields that became absent together."""
        if missing is None or not missing.any():
            self.runs = {}
            return []
        self.missing += int(missing.sum())
        columns = np.flatnonzero(missing.any(axis=0))
        names = [names[column] for column in columns]
        rows = np.arange(1, len(missing) + 1)[:, None]
        before = np.array([-self.runs.get(name, 0) for name in names])
        runs = rows - np.maximum.accumulate(np.where(missing[:, columns], before, rows), axis=0)
        self.runs = {name: run for name, run in zip(names, runs[-1].tolist(), strict=True) if run}
        groups: dict[int, list[str]] = {}
        for row, column in np.argwhere(runs == PATIENCE).tolist():
            groups.setdefault(row, []).extend(self.untold([names[column]]))
        return [group for group in groups.values() if group]

    def untold(self, names: list[str]) -> list[str]:
        """Those absent fields that the user has not heard of. From now on they have."""
        fresh = [name for name in names if name not in self.told]
        self.told += fresh
        return fresh

    def meet(self, row: dict[str, Any], names: list[str], config: FeatureConfig) -> list[Field]:
        """Note the values of fields outside the schema. Returns those now seen often enough."""
        if len(self.newcomers) > config.max_features:
            self.newcomers = {}  # keys that never repeat, such as those of a map
        ripe = []
        for name in in_order(names):
            values = self.newcomers.setdefault(name, [])
            values.append(to_category(row[name]))
            if len(values) == PATIENCE:
                ripe.append(_new_field(name, self.newcomers.pop(name), config))
        return ripe


def _new_field(name: str, values: list[Any], config: FeatureConfig) -> Field:
    found = infer_field(name, values, config)
    if found.kind == "number":
        # The learners take a new column as 0 in past rows, so 0 must be an ordinary value.
        numbers = np.sort(finite(map(to_number, values))).tolist()
        low, middle, high = (numbers[len(numbers) * sixths // 6] for sixths in (1, 3, 5))
        found.center, found.spread = middle, high / 2 - low / 2 or 1.0
    return found
