"""The engine's boxes as rules in the user's own names and units."""

import math
from collections.abc import Iterable

import numpy as np

from cmdrift.features.infer import Field
from cmdrift.features.values import shown
from cmdrift.numeric.arrays import Floats
from cmdrift.region.rules import Bound, Box, Oblique
from cmdrift.results import Condition, Label, Majority, Rule


def column_owners(fields: Iterable[Field]) -> dict[int, Field]:
    return {column: field for field in fields for column in field.columns}


def column_name(field: Field, column: int) -> str:
    if field.kind != "category":
        return field.name
    return f"{field.name} = {shown(field.categories[field.columns.index(column)])}"


def to_rule(box: Box, owners: dict[int, Field], labels: list[Label], values: Floats) -> Rule:
    """`values` holds the rows of both windows, which tell how many digits matter."""
    bounds: dict[str, list[Bound]] = {}
    for bound in box.bounds:
        bounds.setdefault(owners[bound.column].name, []).append(bound)
    conditions, tests = [], []
    if box.oblique:
        conditions.append(_oblique_condition(box.oblique, owners))
        sums = values[:, list(box.oblique.weights)] @ list(box.oblique.weights.values())
        tests.append(_test(conditions[0], sums * owners[min(box.oblique.weights)].spread))
    for group in bounds.values():
        field = owners[group[0].column]
        if field.kind == "category":
            found = _category_conditions(field, group, values)
        else:
            found = [_number_condition(field, bound) for bound in group]
        conditions += found
        tests += [
            _test(condition, values[:, field.columns[0]] * field.spread) for condition in found
        ]
    before, after = majority(box.before, labels), majority(box.after, labels)
    where = " and ".join(tests) or "everywhere"
    was = f"was mostly {_with_share(before)}" if before else "had no rows"
    now = f"now mostly {_with_share(after)}" if after else "now has no rows"
    return Rule(
        text=f"{where}: {was}, {now}, {box.traffic:.0%} of traffic",
        where=where,
        conditions=conditions,
        before=before,
        after=after,
        traffic_before=float(box.traffic_before),
        traffic=float(box.traffic),
    )


def majority(counts: list[int], labels: list[Label]) -> Majority | None:
    """From the rows of each class. None if there are no rows."""
    most = max(counts, default=0)
    return Majority(labels[counts.index(most)], most / sum(counts)) if most else None


def _with_share(side: Majority) -> str:
    return f"{shown(side.label)} ({side.share:.0%})"


def _number_condition(field: Field, bound: Bound) -> Condition:
    if field.kind == "boolean":
        return Condition(field.name, equals=bool(bound.high >= 1))
    return Condition(field.name, *_in_units(bound, field.spread, field.center))


def _in_units(
    sides: Bound | Oblique, spread: float, center: float
) -> tuple[float | None, float | None]:
    """The low and the high side in the user's units, or None where a side is open."""
    low, high = (
        float(side * spread + center) if math.isfinite(side) else None
        for side in (sides.low, sides.high)
    )
    return low, high


def _oblique_condition(oblique: Oblique, owners: dict[int, Field]) -> Condition:
    fields = [owners[column] for column in oblique.weights]
    unit = fields[0].spread
    weights = {f.name: oblique.weights[f.columns[0]] * unit / f.spread for f in fields}
    offset = sum(weights[field.name] * field.center for field in fields)
    terms = (
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):.3g}*'}{name}"
        for name, weight in weights.items()
    )
    return Condition(" ".join(terms)[2:], *_in_units(oblique, unit, offset), weights=weights)


def _category_conditions(field: Field, bounds: list[Bound], values: Floats) -> list[Condition]:
    categories = dict(zip(field.columns, field.categories, strict=True))
    required = [bound.column for bound in bounds if bound.low >= 0]
    excluded = [bound.column for bound in bounds if bound.high < 1]
    if not required:
        # "Not red" is better said as "blue" when the rows have nothing else.
        rest = values[~(values[:, excluded] > 0.5).any(axis=1)]
        required = [c for c in field.columns if len(rest) and (rest[:, c] > 0.5).all()]
    if required:
        return [Condition(field.name, equals=categories[required[0]])]
    return [Condition(field.name, differs_from=categories[column]) for column in excluded]


def _test(condition: Condition, column: Floats) -> str:
    name = condition.feature
    if condition.equals is not None:
        return f"{name} = {shown(condition.equals)}"
    if condition.differs_from is not None:
        return f"{name} != {shown(condition.differs_from)}"
    tail = len(column) // 20
    low, high = np.sort(column)[[tail, -1 - tail]].tolist()
    width = high - low
    digits = 2 - math.floor(math.log10(width)) if 0 < width < math.inf else 12
    above, at_most = (
        side if side is None else f"{round(side, digits) + 0.0:.12g}"
        for side in (condition.above, condition.at_most)
    )
    if above and at_most:
        return f"{above} < {name} <= {at_most}"
    return f"{name} > {above}" if above else f"{name} <= {at_most}"
