"""A region in one sentence."""

import re

import numpy as np

from cmdrift.arrays import Ints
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
    size = (
        f"{region.share:.0%} of the records" if region.share >= 0.01 else counted(inside, "record")
    )
    if (rows := len(located.in_current)) < _FEW_ROWS:
        size = f"{inside} of the next {counted(rows, 'record')}"
    size += _where(region)
    if region.kind == "extension":
        return f"{size}{',' * (',' in size)} lay where few had been."
    before = located.previous.labels[located.in_previous]
    after = located.current.labels[located.in_current]
    if len(before) and (old := _commonest(before)) != (new := _commonest(after)):
        was = f"{shown(view.labels[old])} ({np.mean(before == old):.0%})"
        now = f"{shown(view.labels[new])} ({np.mean(after == new):.0%})"
        return f"For {size}, the usual label went from {was} to {now}."
    return f"For {size}, the labels changed."


def _where(region: Region) -> str:
    """A rule is a box, so quote one only if it is most of the region, and little else."""
    if region.share > 0.95:
        return ""
    for rule in region.rules:
        if rule.conditions and 0.75 < rule.traffic / region.share < 1.33:
            return f", where {_AFTER_CONDITIONS.split(rule.text)[0]}"
    return f", set apart by {' and '.join(region.features[:2])}" if region.features else ""


def _commonest(codes: Ints) -> int:
    return int(np.bincount(codes).argmax())
