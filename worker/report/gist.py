"""A region in one sentence."""

import re

import numpy as np

from cmdrift.arrays import Ints
from cmdrift.features.infer import in_order
from cmdrift.features.values import shown
from cmdrift.reporting import RegionView
from cmdrift.results import Region
from worker.text import counted

_AFTER_CONDITIONS = re.compile(": (was mostly|had no rows)")
_FEW_ROWS = 50  # in w_c, of which a share would say little


def gist(region: Region, view: RegionView) -> str:
    located, inside = view.located, len(region.current_ids)
    if not inside:
        return "No part of the inputs stands out."
    rows, where = len(located.in_current), _where(region)
    if region.kind == "extension":
        now = f"{region.share:.0%}" + f" (of only {rows})" * (rows < _FEW_ROWS)
        was = f"{len(region.previous_ids) / max(len(located.in_previous), 1):.0%}"
        return f"The share of records {where or 'in the region'} went from {was} to {now}."
    size = f"{region.share:.0%} of the records"
    if rows < _FEW_ROWS or region.share < 0.01:
        size = f"{inside} of {counted(rows, 'record')}"
    size += f", {where}" if where else ""
    before = located.previous.labels[located.in_previous]
    after = located.current.labels[located.in_current]
    if len(before) and (old := _commonest(before)) != (new := _commonest(after)):
        was = f"“{shown(view.labels[old])}” ({np.mean(before == old):.0%})"
        now = f"“{shown(view.labels[new])}” ({np.mean(after == new):.0%})"
        return f"For {size}, the usual label went from {was} to {now}."
    return f"For {size}, the labels changed."


def _where(region: Region) -> str:
    """A rule is a box, so quote one only if it is most of the region, and little else."""
    if region.kind == "change" and region.share > 0.95:
        return ""
    for rule in region.rules:
        if rule.conditions and 0.75 < rule.traffic / region.share < 1.33:
            return f"with {_AFTER_CONDITIONS.split(rule.text)[0]}"
    return f"in a region of {' and '.join(in_order(region.features[:2]))}" * bool(region.features)


def _commonest(codes: Ints) -> int:
    return int(np.bincount(codes).argmax())
