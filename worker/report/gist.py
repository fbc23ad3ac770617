"""A region in one sentence."""

import re

import numpy as np

from cmdrift.features.infer import in_order
from cmdrift.features.values import shown
from cmdrift.numeric.arrays import Ints
from cmdrift.results import Label, Majority, Region, Rule
from cmdrift.stream.reporting import RegionView
from worker.text import counted

_AFTER_CONDITIONS = re.compile(": (was mostly|had no rows)")
_FEW_ROWS = 50  # in w_c, of which a share would say little


def gist(region: Region, view: RegionView) -> str:
    """Its figures are those of the rule that it quotes, or else of the whole region."""
    if not region.current_ids:
        return "No part of the inputs stands out."
    rule = _main_rule(region)
    where = f"with {_AFTER_CONDITIONS.split(rule.text)[0]}" if rule else _roughly_where(region)
    part, rows = rule or _as_a_whole(region, view), len(view.current_ids)
    if region.kind == "extension":
        now = f"{part.traffic:.0%}" + f" (of only {rows})" * (rows < _FEW_ROWS)
        was = f"{part.traffic_before:.0%}"
        return f"The share of records {where or 'in the region'} went from {was} to {now}."
    size = f"{part.traffic:.0%} of the records"
    if rows < _FEW_ROWS or part.traffic < 0.01:
        size = f"{round(part.traffic * rows)} of {counted(rows, 'record')}"
    size += f", {where}" if where else ""
    if part.before and part.after and part.before.label != part.after.label:
        was, now = (f"“{shown(m.label)}” ({m.share:.0%})" for m in (part.before, part.after))
        return f"For {size}, the usual label went from {was} to {now}."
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
    return Rule(
        text="",
        conditions=[],
        before=_majority(located.previous.labels[located.in_previous], view.labels),
        after=_majority(located.current.labels[located.in_current], view.labels),
        traffic_before=len(region.previous_ids) / max(len(view.previous_ids), 1),
        traffic=region.share,
    )


def _majority(codes: Ints, labels: list[Label]) -> Majority | None:
    counts = np.bincount(codes)
    return Majority(labels[counts.argmax()], counts.max() / len(codes)) if len(codes) else None
