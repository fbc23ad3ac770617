"""Counts missing values, and keeps the user from being told the same thing again and again."""

from collections.abc import Callable, Iterable

import numpy as np
from msgspec import Struct

from cmdrift.features.infer import listed
from cmdrift.numeric.arrays import Flags
from cmdrift.results import Level

PATIENCE = 100  # rows that make a change a lasting one
MOST_NOTICES = 3  # of one code, in a stretch
STRETCH = 20_000  # rows

Tell = Callable[[Level, str, str], None]
"""Takes a notice's level, code and text."""


class FieldMonitor(Struct):
    missing: int = 0  # values, in all rows so far
    runs: dict[str, int] = {}  # latest rows in which a field had none
    told: list[str] = []  # fields whose absence is no news
    notices: dict[str, int] = {}  # by code, in this stretch
    has_told_of_crowd: bool = False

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
            groups.setdefault(row, []).append(names[column])
        return [fresh for group in groups.values() if (fresh := self.untold(group))]

    def untold(self, names: Iterable[str]) -> list[str]:
        """Those absent fields that the user has not heard of. From now on they have."""
        told = set(self.told)
        fresh = [name for name in names if name not in told]
        self.told += fresh
        return fresh

    def keep_only(self, names: set[str]) -> None:
        self.runs = {name: run for name, run in self.runs.items() if name in names}
        self.told = [name for name in self.told if name in names]

    def tell_of_crowd(self, names: list[str], tell: Tell) -> None:
        if names and not self.has_told_of_crowd:
            self.has_told_of_crowd = True
            text = (
                f"Many fields are in few rows, as a map's keys are: {listed(names, 3)}. "
                "Each is used only once it tells of the label. The setting `keep` overrules that."
            )
            tell("warning", "rare_fields", text)

    def warn(self, tell: Tell, code: str, text: str) -> None:
        count = self.notices[code] = self.notices.get(code, 0) + 1
        if count == MOST_NOTICES:
            text += f" More notices of this kind are held back for up to {STRETCH:,} rows."
        if count <= MOST_NOTICES:
            tell("warning", code, text)
