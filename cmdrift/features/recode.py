"""A schema loses columns or classes, or a field changes its kind. The stored rows must follow."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from msgspec.structs import replace

from cmdrift.features.encoder import Encoder, decoded
from cmdrift.features.infer import Field
from cmdrift.features.values import to_category, to_number
from cmdrift.numeric.arrays import Flags, Floats, Ints, grown


class Recoding(NamedTuple):
    """Turns rows that were encoded under one schema into rows of the next."""

    former_width: int
    width: int
    columns: list[int]  # the former numbers of those that stay, which come first
    revised: list[tuple[Field, Field]]  # before and after; their new columns come last
    lost_marks: list[int]  # of numbers that stay
    classes: list[int]  # the former codes of those that stay

    def values(self, former: Floats) -> Floats:
        former = grown(former, len(former), self.former_width)
        values = grown(former[:, self.columns], len(former), self.width)
        for old, new in self.revised:
            read = decoded(old, former) if old.columns else [None] * len(former)
            if new.kind == "category":
                places = dict(zip(new.categories, new.columns, strict=True))
                hot = np.array([places.get(_code(value), -1) for value in read], np.int64)
                values[hot >= 0, hot[hot >= 0]] = 1
            else:
                numbers = np.array(list(map(to_number, read)), np.float64)
                values[:, new.columns[0]] = (numbers - new.center) / new.spread
                values[:, new.columns[1:]] = np.isfinite(numbers)[:, None]
        return values

    def codes(self, former: Ints) -> Ints:
        """-1 for a class that is gone."""
        codes = np.full(max([int(former.max(initial=0)), *self.classes]) + 1, -1)
        codes[self.classes] = np.arange(len(self.classes))
        return codes[former]

    def hides_gaps(self, former: Floats) -> Flags:
        """The rows in which a filled-in number would now pass for a true one."""
        former = grown(former, len(former), self.former_width)
        return np.asarray((former[:, self.lost_marks] > 0.5).any(axis=1))


class Learnt(Protocol):
    """What a schema needs of the learner that its rows go to."""

    @property
    def marks_gaps(self) -> bool:
        """Whether a number that goes missing gains a column that says so."""

    def stored_values(self) -> Floats:
        """The latest rows. They may lack the newest columns."""

    def held_codes(self) -> Ints:
        """The classes of the rows that it cannot do without."""

    def origin(self) -> Floats:
        """What it measures each column from, in single precision."""

    def recode(self, recoding: Recoding) -> None: ...


def stored_numbers(field: Field, encoder: Encoder, learnt: Learnt) -> list[Any]:
    """A numeric field's latest values."""
    stored = learnt.stored_values()
    values = decoded(field, grown(stored, len(stored), encoder.width))
    return [_code(value) for value in values if value is not None]


def _code(value: float | None) -> Any:
    """Stored numbers have single precision, and a category must match exactly."""
    return None if value is None else to_category(round(value, 4))


def rearranged(
    encoder: Encoder,
    fields: Sequence[Field],
    classes: list[int],
    stale_columns: Collection[int] = (),
    marks_gaps: bool = True,
) -> tuple[list[Field], Recoding]:
    """Number the columns of an encoder's next fields. A field that has none yet is a revised one.

    No field is changed, as earlier regions still refer to them.
    """
    kept = sorted(c for field in fields for c in field.columns if c not in stale_columns)
    numbers = {column: number for number, column in enumerate(kept)}
    arranged, revised, lost_marks, width = [], [], [], len(kept)
    for field in fields:
        new = replace(field, columns=[numbers[c] for c in field.columns if c in numbers])
        new.categories = list(field.categories)
        if field.used and not field.columns:
            new.marks_presence = marks_gaps and field.kind != "category"
            count = len(field.categories) if field.kind == "category" else 1 + marks_gaps
            new.columns, width = list(range(width, width + count)), width + count
            old = encoder.fields[field.name]
            # A number that is taken up afresh has lost its stored values to rounding.
            revised.append((replace(old, columns=[]) if old.kind == field.kind else old, new))
        elif field.kind == "category":
            pairs = zip(field.categories, field.columns, strict=True)
            new.categories = [category for category, column in pairs if column in numbers]
        elif field.mark is not None and field.mark not in numbers:
            lost_marks.append(field.mark)
        arranged.append(new)
    return arranged, Recoding(encoder.width, width, kept, revised, lost_marks, classes)
