"""A fault of the inputs as a rule in the user's names, and as a region that applies to any row."""

import math
from collections.abc import Mapping

import numpy as np

from cmdrift.features.values import shown
from cmdrift.inputs.columns import Column
from cmdrift.inputs.faults import Cut, Fault
from cmdrift.numeric.arrays import Singles
from cmdrift.results import Condition, Label, Rule
from cmdrift.state.formats import REGION
from cmdrift.stream.rules import percent, worded

VISIBLE = 0.15  # of the distance between the quartiles: a median that moved less says little


class InputWording:
    def __init__(self, columns: list[Column], categories: Mapping[int, Label]) -> None:
        features = {name for name, kind in columns if kind != "score"}
        self.names = [
            f"your {name}" if kind == "score" and name in features else name
            for name, kind in columns
        ]
        self._kinds, self._categories = [column.kind for column in columns], categories

    def rule(self, fault: Fault, since: Singles) -> Rule:
        """`since` holds the rows from its onset on."""
        conditions = list(map(self._condition, fault.cuts))
        pairs = zip(conditions, fault.cuts, strict=True)
        where = " and ".join(worded(each, since[cut.column].astype(float)) for each, cut in pairs)
        return Rule(
            text=self._text(fault, where, since[fault.cuts[0].column]),
            where=where,
            conditions=conditions,
            before=None,
            after=None,
            traffic_before=fault.share_before,
            traffic=fault.share,
        )

    def definition(self, faults: list[Fault]) -> bytes:
        """The rows of any of the faults, for `RegionFilter`."""
        used = list(dict.fromkeys(at for fault in faults for at in fault.columns))
        boxes = [[cut._replace(column=used.index(cut.column)) for cut in f.cuts] for f in faults]
        columns = [(self.names[at], self._kinds[at]) for at in used]
        return REGION.encode({"columns": columns, "boxes": boxes})

    def _category(self, cut: Cut) -> Label:
        return self._categories[int(cut.value)]

    def _condition(self, cut: Cut) -> Condition:
        name, kind = self.names[cut.column], self._kinds[cut.column]
        number = float(str(np.float32(cut.value)))  # as it was written
        if cut.test in ("missing", "present"):
            return Condition(name, missing=cut.test == "missing")
        if kind == "boolean":
            return Condition(
                name, equals=number > 0 if cut.test == "equals" else cut.test == "above"
            )
        if cut.test == "differs_from":
            return Condition(name, differs_from=self._category(cut))
        if cut.test == "equals":
            plain = int(number) if number.is_integer() else number
            return Condition(name, equals=self._category(cut) if kind == "category" else plain)
        return (
            Condition(name, above=number)
            if cut.test == "above"
            else Condition(name, at_most=number)
        )

    def _text(self, fault: Fault, where: str, values: Singles) -> str:
        cut, known = fault.cuts[0], values[values == values]
        name, was, now = self.names[cut.column], percent(fault.share_before), percent(fault.share)
        if fault.symptom in ("missing", "present"):
            state = "was missing" if fault.symptom == "missing" else "had a value"
            return f"{name}: {state} in {was} of records, now in {now}"
        if fault.symptom == "frozen":
            value = where.removeprefix(f"{name} = ")
            return f"{name}: is stuck at {value} in {now} of records, against {was} before"
        if fault.symptom != "joint" and cut.test == "differs_from":
            inside = float(np.mean(values == cut.value))
            value, was = shown(self._category(cut)), percent(1 - fault.share_before)
            return f"{name}: {value} was {was} of records, now {percent(inside)}"
        if fault.symptom != "joint" and cut.test != "equals" and len(known):
            (low, before, high), after = fault.typical, float(np.median(known))
            if abs(after - before) > VISIBLE * (high - low):
                old, new = _about(before, after), _about(after, before)
                return f"{name}: was about {old}, now about {new} ({where} was {was}, now {now})"
        return f"{where}: was {was} of records, now {now}"


def _about(value: float, other: float) -> str:
    """Two digits, or as many as tell it from the other.

    >>> _about(2987.4, 29.9), _about(0.00412, 0.03), _about(51.507, 51.72)
    ('3,000', '0.0041', '51.51')
    """
    size = min(abs(value) or math.inf, abs(value - other))
    return f"{round(value, 1 - math.floor(math.log10(size))) + 0.0:,.12g}"
