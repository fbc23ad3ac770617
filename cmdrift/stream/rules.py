"""The engine's boxes as rules in the user's own names and units."""

import math
from collections.abc import Iterable
from itertools import compress

import numpy as np

from cmdrift.engine.locating import FEWEST_ROWS
from cmdrift.features.infer import Field
from cmdrift.features.values import shown
from cmdrift.numeric.arrays import Floats
from cmdrift.region.rules import Bound, Box, Oblique, Tally
from cmdrift.results import Condition, Label, Majority, Rate, Rule
from cmdrift.stream.output import RegionView

RARE = 0.2  # of an even share of the rows
MOST_MISPLACED = 0.02  # of the rows, by rounding a threshold


def column_owners(fields: Iterable[Field]) -> dict[int, Field]:
    return {column: field for field in fields for column in field.columns}


def column_name(field: Field, column: int) -> str:
    if column == field.mark:
        return f"{field.name} is {'present' if field.marks_presence else 'missing'}"
    if field.kind != "category":
        return field.name
    return f"{field.name} = {shown(field.categories[field.columns.index(column)])}"


def bare_rule(box: Box, view: RegionView, values: Floats) -> Rule:
    """Its conditions and traffic. `values` holds the rows of both windows, for the digits."""
    owners = view.fields
    bounds: dict[str, list[Bound]] = {}
    for bound in box.bounds:
        bounds.setdefault(owners[bound.column].name, []).append(bound)
    conditions, tests = [], []
    if box.oblique:
        conditions.append(_oblique_condition(box.oblique, owners))
        sums = values[:, list(box.oblique.weights)] @ list(box.oblique.weights.values())
        tests.append(worded(conditions[0], sums * owners[min(box.oblique.weights)].spread))
    for group in bounds.values():
        field = owners[group[0].column]
        if field.kind == "category":
            found = _category_conditions(field, group, values)
        else:
            found = [_number_condition(field, bound) for bound in group]
        conditions += found
        words = [worded(each, values[:, field.columns[0]] * field.spread) for each in found]
        rest = _remaining(field, group, values) if field.kind == "category" else []
        # The conditions stay as they are, since they also hold for categories that come later.
        is_shorter = 1 < len(rest) <= len(found)
        tests += [f"{field.name} in ({', '.join(map(shown, rest))})"] if is_shorter else words
    return Rule(
        text="",
        where=" and ".join(tests) or "everywhere",
        conditions=conditions,
        before=None,
        after=None,
        traffic_before=box.before.traffic,
        traffic=box.after.traffic,
    )


def to_rule(box: Box, view: RegionView, values: Floats) -> Rule:
    rule = bare_rule(box, view, values)
    before, after = (majority(side.labels, view.labels) for side in (box.before, box.after))
    rule.before, rule.after = before, after
    rule.error_before, rule.error = _error(box.before), _error(box.after)
    if view.located.kind == "change" and before and after:
        was, now = (np.array(side.labels) / sum(side.labels) for side in (box.before, box.after))
        gainer = int((now - was).argmax())
        rule.rate = Rate(view.labels[gainer], float(was[gainer]), float(now[gainer]))
    has_past = sum(box.before.labels) >= FEWEST_ROWS  # or else its error rate says nothing
    rule.text = f"{rule.where}: {_story(rule, view, has_past)}"
    return rule


def majority(counts: list[float], labels: list[Label]) -> Majority | None:
    """From the rows of each class. None if there are no rows."""
    most = max(counts, default=0)
    return Majority(labels[counts.index(most)], most / sum(counts)) if most else None


def _error(side: Tally) -> float | None:
    return side.errors / sum(side.labels) if any(side.labels) else None


def _story(rule: Rule, view: RegionView, has_past: bool) -> str:
    """What happened inside a rule: to the labels in a change, and to the traffic otherwise."""
    before, after, rate, traffic = rule.before, rule.after, rule.rate, percent(rule.traffic)
    errors = f"the model errs on {percent(rule.error or 0)}"
    if rule.error_before is not None and has_past:
        errors += f", against {percent(rule.error_before)} before"
    if not (before and after and rate):
        story = f"had no rows, now {traffic} of traffic"
        if before:
            story = f"was {percent(rule.traffic_before)} of traffic, now {traffic}"
        return f"{story}; {errors}" if view.located.harm.harmful and after else story
    # Where classes swap, the share of each may hardly move.
    if 2 * (rate.after - rate.before) < (rule.error or 0) - (rule.error_before or 0):
        return f"labels changed so that {errors}, {traffic} of traffic"
    previous = view.located.previous
    share = view.located.share(previous, previous.labels == view.labels.index(rate.label))
    story = f"was mostly {_with_share(before)}, now mostly {_with_share(after)}"
    if before.label == after.label or 0 < share < RARE / len(view.labels):
        name = "label " * (not shown(rate.label)[:1].isalpha()) + shown(rate.label)
        story = f"{name} was {percent(rate.before)}, now {percent(rate.after)}"
    return f"{story}, {traffic} of traffic"


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.05 else f"{share:.0%}"


def _with_share(side: Majority) -> str:
    return f"{shown(side.label)} ({side.share:.0%})"


def _number_condition(field: Field, bound: Bound) -> Condition:
    if bound.column == field.mark:
        return Condition(field.name, missing=(bound.high >= 1) != field.marks_presence)
    if bound.is_missing or bound.high == -bound.low == math.inf:
        return Condition(field.name, missing=bound.is_missing)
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
    if len(excluded) == len(categories):
        return [Condition(field.name, missing=True)]
    if required:
        return [Condition(field.name, equals=categories[required[0]])]
    # "Not red" is better said as "blue" when the rows have nothing else.
    if len(rest := _remaining(field, bounds, values)) == 1:
        return [Condition(field.name, equals=rest[0])]
    return [Condition(field.name, differs_from=categories[column]) for column in excluded]


def _remaining(field: Field, bounds: list[Bound], values: Floats) -> list[Label]:
    """The categories of the rows that no bound excludes. Empty if one of those rows has none."""
    excluded = [bound.column for bound in bounds if bound.high < 1]
    rest = values[~(values[:, excluded] > 0.5).any(axis=1)][:, field.columns] > 0.5
    found = compress(field.categories, rest.sum(axis=0).tolist())
    return sorted(found, key=shown) if rest.any(axis=1).all() else []


def worded(condition: Condition, column: Floats) -> str:
    name = condition.feature
    if condition.missing is not None:
        return f"{name} is {'missing' if condition.missing else 'present'}"
    if condition.equals is not None:
        return f"{name} = {shown(condition.equals)}"
    if condition.differs_from is not None:
        return f"{name} != {shown(condition.differs_from)}"
    column = np.sort(column[np.isfinite(column)])
    tail = len(column) // 20
    low, high = column[[tail, -1 - tail]].tolist() if len(column) else (0, 0)
    width = high - low
    digits = 2 - math.floor(math.log10(width)) if 0 < width < math.inf else 12
    above, at_most = (
        side if side is None else _rounded(side, digits, column)
        for side in (condition.above, condition.at_most)
    )
    if above and at_most:
        return f"{above} < {name} <= {at_most}"
    return f"{name} > {above}" if above else f"{name} <= {at_most}"


def _rounded(edge: float, digits: int, column: Floats) -> str:
    """Far values, such as -9999, widen a column, but the rest must stay on their own sides."""
    misplaced = np.count_nonzero((column > edge) != (column > round(edge, digits)))
    if misplaced > MOST_MISPLACED * len(column) and digits < 12:
        return _rounded(edge, digits + 1, column)
    return f"{round(edge, digits) + 0.0:.15g}"
