"""Notices lasting changes in what producers send: fields that come, and fields that go."""

from typing import Any

import numpy as np

from cmdrift.config.features import FeatureConfig
from cmdrift.features.infer import Field, finite, in_order, infer_field
from cmdrift.features.values import to_category, to_number
from cmdrift.numeric.arrays import Flags, State

PATIENCE = 100  # rows that make a change a lasting one


class FieldMonitor:
    def __init__(self, config: FeatureConfig, state: State | None = None) -> None:
        state = state or {"missing": 0, "runs": {}, "told": [], "newcomers": {}}
        self.missing: int = state["missing"]  # values, in all rows so far
        self._runs: dict[str, int] = dict(state["runs"])  # latest rows in which a field had none
        self._told: list[str] = list(state["told"])
        self._newcomers: dict[str, list[Any]] = {k: [*v] for k, v in state["newcomers"].items()}
        self._config = config

    def state(self) -> State:
        return {
            "missing": self.missing,
            "runs": dict(self._runs),
            "told": list(self._told),
            "newcomers": {name: list(values) for name, values in self._newcomers.items()},
        }

    def absent(self, rows: int = PATIENCE) -> list[str]:
        """The features that have had no value in the latest rows."""
        return [name for name, run in self._runs.items() if run >= rows]

    def count_gaps(self, names: list[str], missing: Flags | None) -> list[list[str]]:
        """Count missing values. Returns the groups of fields that became absent together."""
        if missing is None or not missing.any():
            self._runs = {}
            return []
        self.missing += int(missing.sum())
        columns = np.flatnonzero(missing.any(axis=0))
        names = [names[column] for column in columns]
        rows = np.arange(1, len(missing) + 1)[:, None]
        before = np.array([-self._runs.get(name, 0) for name in names])
        runs = rows - np.maximum.accumulate(np.where(missing[:, columns], before, rows), axis=0)
        self._runs = {name: run for name, run in zip(names, runs[-1].tolist(), strict=True) if run}
        groups: dict[int, list[str]] = {}
        for row, column in np.argwhere(runs == PATIENCE).tolist():
            groups.setdefault(row, []).extend(self.untold([names[column]]))
        return [group for group in groups.values() if group]

    def untold(self, names: list[str]) -> list[str]:
        """Those absent fields that the user has not heard of. From now on they have."""
        fresh = [name for name in names if name not in self._told]
        self._told += fresh
        return fresh

    def meet(self, row: dict[str, Any], names: list[str]) -> list[Field]:
        """Note the values of fields outside the schema. Returns those now seen often enough."""
        if len(self._newcomers) > self._config.max_features:
            self._newcomers = {}  # keys that never repeat, such as those of a map
        ripe = []
        for name in in_order(names):
            values = self._newcomers.setdefault(name, [])
            values.append(to_category(row[name]))
            if len(values) == PATIENCE:
                ripe.append(self._judge(name, self._newcomers.pop(name)))
        return ripe

    def rows_to_next_field(self) -> int:
        """At the least."""
        return PATIENCE - max(map(len, self._newcomers.values()), default=0)

    def _judge(self, name: str, values: list[Any]) -> Field:
        field = infer_field(name, values, self._config)
        if field.kind == "number":
            # The engine takes a new column as 0 in past rows, so 0 must be an ordinary value.
            numbers = np.sort(finite(map(to_number, values))).tolist()
            low, middle, high = (numbers[len(numbers) * sixths // 6] for sixths in (1, 3, 5))
            field.center, field.spread = middle, high / 2 - low / 2 or 1.0
        return field
