"""A region of a numeric target: what the number was and is, in the whole and in each rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cmdrift.detectors.statistics.memory import Scored
from cmdrift.engine.locating import FEWEST_ROWS
from cmdrift.engine.output import LocatedRegion
from cmdrift.numeric.arrays import Flags, Floats, Ints
from cmdrift.region.rules import Box
from cmdrift.regression.errors import Errors, Level, Shift
from cmdrift.regression.targets import Targets

QUARTILES = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class NumericRegion(LocatedRegion):
    """Its windows' classes are ranges of the target, which a picture can show."""

    cuts: list[float]  # a class takes the targets up to its cut; the last has none
    shift: Shift
    box_shifts: list[Shift]
    errors: Errors  # of the predictions for its rows in w_c

    @classmethod
    def of(
        cls,
        located: LocatedRegion,
        compared: tuple[Scored, Scored],
        targets: Targets,
        errors: Callable[[Ints], Errors],
    ) -> Self:
        sides = [targets.at(rows.positions) for rows in compared]
        values = [rows.features.T + located.origin for rows in compared]

        def shift(inside: list[Flags]) -> Shift:
            return Shift(
                *(Level.of(rows.take(each)) for rows, each in zip(sides, inside, strict=True))
            )

        old, new = (located.definition.contains(rows.features) for rows in compared)
        # As for an event's error rates, all rows stand in where the region has too few.
        whole = shift([old | (old.sum() < FEWEST_ROWS), new | ~new.any()])
        windows = {name: getattr(located, name) for name in ("previous", "current")}
        numbers = {name: targets.at(rows.positions).values for name, rows in windows.items()}
        every = np.concatenate(list(numbers.values()))
        cuts = np.unique(np.quantile(every, QUARTILES, method="lower"))
        for name, rows in windows.items():
            windows[name] = rows._replace(labels=cuts.searchsorted(numbers[name]))
        in_units = whole.after.errors._asdict()
        in_units |= {f"{name}_before": each for name, each in whole.before.errors._asdict().items()}
        harm = located.harm._replace(in_units=in_units)
        parts: dict[str, Any] = {"class_weights": np.ones(len(cuts) + 1), "harm": harm, **windows}
        return cls(
            **vars(located) | parts,
            cuts=cuts.tolist(),
            shift=whole,
            box_shifts=[shift([_inside(box, each) for each in values]) for box in located.boxes],
            errors=errors(located.current.positions[located.in_current]),
        )


def _inside(box: Box, values: Floats) -> Flags:
    is_inside = np.ones(len(values), np.bool_)
    for column, low, high, is_missing in box.bounds:
        own = values[:, column]
        is_inside &= np.isnan(own) if is_missing else (own > low) & (own <= high)
    if box.oblique:
        sums = sum(weight * values[:, column] for column, weight in box.oblique.weights.items())
        is_inside &= (sums > box.oblique.low) & (sums <= box.oblique.high)
    return is_inside
