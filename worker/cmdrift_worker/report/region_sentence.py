"""A region in one sentence."""

from cmdrift.features.infer import in_order
from cmdrift.features.values import shown
from cmdrift.regression.regions import NumericRegion
from cmdrift.results import Region, Rule
from cmdrift.stream.numbers import level_story
from cmdrift.stream.output import RegionView
from cmdrift.stream.rules import majority
from cmdrift_worker.text import counted, percent

_FEW_ROWS = 50  # in w_c, of which a share would say little


def headline(region: Region, view: RegionView, is_harmful: bool) -> str:
    """Its figures are those of the rule that it quotes, or else of the whole region."""
    if not region.current_ids:
        return "No part of the inputs stands out."
    rule = _main_rule(region)
    where = f"with {rule.where}" if rule else _roughly_where(region)
    part, rows = rule or _as_a_whole(region, view), len(view.current_ids)
    if region.kind == "extension" and not is_harmful:
        now = f"{part.traffic:.0%}" + f" (of only {rows})" * (rows < _FEW_ROWS)
        was = f"{part.traffic_before:.0%}"
        return f"The share of records {where or 'in the region'} went from {was} to {now}."
    size = f"{part.traffic:.0%} of the records"
    if rows < _FEW_ROWS or part.traffic < 0.01:
        size = f"{round(part.traffic * rows)} of {counted(rows, 'record')}"
    size += f", {where}" if where else ""
    if region.kind == "extension":
        return f"For {size}, the model failed."
    if isinstance(located := view.located, NumericRegion):
        story = level_story(located.box_shifts[region.rules.index(rule)] if rule else located.shift)
        return f"For {size}, the target {story or 'became harder to predict'}."
    if part.before and part.after and part.before.label != part.after.label:
        was, now = (f"“{shown(m.label)}” ({m.share:.0%})" for m in (part.before, part.after))
        return f"For {size}, the usual label went from {was} to {now}."
    if (rate := part.rate) and rate.after >= 1.5 * rate.before:
        was, now = percent(rate.before), percent(rate.after)
        return f"For {size}, the share of “{shown(rate.label)}” went from {was} to {now}."
    return f"For {size}, the labels changed."


def _is_everywhere(region: Region) -> bool:
    return region.kind == "change" and region.share > 0.95


def _main_rule(region: Region) -> Rule | None:
    """A rule is a box, so quote one only if it is most of the region, and little else."""
    fitting = (r for r in region.rules if r.conditions and 0.75 < r.traffic / region.share < 1.33)
    return None if _is_everywhere(region) else next(fitting, None)


def _roughly_where(region: Region) -> str:
    if _is_everywhere(region) or not region.features:
        return ""
    return f"in a region of {' and '.join(in_order(region.features[:2]))}"


def _as_a_whole(region: Region, view: RegionView) -> Rule:
    located = view.located
    before = located.class_counts(located.previous, located.in_previous).tolist()
    after = located.class_counts(located.current, located.in_current).tolist()
    return Rule(
        text="",
        conditions=[],
        before=majority(before, view.labels),
        after=majority(after, view.labels),
        traffic_before=located.share(located.previous, located.in_previous),
        traffic=region.share,
    )
