"""CM-DD on arriving rows. It sees fields that stop fitting each other, though each looks sound."""

import math

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors import Evidence
from cmdrift.detectors.cmdd import MOST_EVIDENCE, PERMUTATIONS
from cmdrift.detectors.statistics.competence import PERMUTATIONS_AT_ONCE, PermutationTest
from cmdrift.detectors.statistics.segments import AT_MOST, MISSING, UNUSED
from cmdrift.inputs.cells import Cells
from cmdrift.inputs.faults import Cut
from cmdrift.numeric.arrays import Flags, Ints, Singles
from cmdrift.numeric.neighbors import Points, space_of
from cmdrift.region.definition import extended_region

PERIOD, ROWS = 4096, 256  # rows between tests, and in each window
MOST_FIELDS, MOST_CATEGORIES = 12, 6


def competence_evidence(
    usual: Singles, latest: Singles, fields: Ints, cells: Cells, config: Config, rate: float
) -> Evidence:
    """Between two windows of (columns, rows)."""
    both, axes = np.hstack([usual, latest]), []
    for field in fields.tolist():
        own = cells.inside(both, cells.mixes_of(field)).astype(np.float32)
        if cells.is_category[field]:
            commonest = np.argsort(-own.sum(axis=1), kind="stable")[:MOST_CATEGORIES]
            axes += list(own[commonest] / 4)
        else:  # its rank
            axes.append(own.mean(axis=0) / (1 + (len(own) <= 2)))
    points = Points(np.array(axes), np.zeros(both.shape[1], np.int64))
    space, significance = space_of(np.ones(len(axes)), config.metric), min(PERIOD * rate, 0.5)
    test = PermutationTest(points, latest.shape[1], space, "neighbors", config.seed)
    test.permute(PERMUTATIONS_AT_ONCE)
    if test.p_value() < 0.03 + significance:
        test.permute(PERMUTATIONS - PERMUTATIONS_AT_ONCE)
    evidence = -math.log10(max(test.tail_p_value(), 10**-MOST_EVIDENCE))
    return Evidence(evidence, -math.log10(significance))


def crowded_box(usual: Singles, latest: Singles, fields: Ints, cells: Cells) -> list[Cut]:
    """Where the latest rows have clearly more than their share, if anywhere."""
    meanings, axes, both = list[Cut](), list[Flags | Singles](), np.hstack([usual, latest])
    for field in fields.tolist():
        if cells.is_category[field]:
            codes = cells.highs[cells.mixes_of(field)]
            meanings += [
                Cut(field, "equals", code) for code in codes.tolist() if code in latest[field]
            ]
            axes += [cut.contains(both) for cut in meanings[len(axes) :]]
        else:
            meanings.append(Cut(field, "above"))
            axes.append(both[field])
    columns, cuts = np.array(axes, np.float32).reshape(-1, both.shape[1]), []
    windows = (np.ascontiguousarray(part) for part in np.hsplit(columns, [usual.shape[1]]))
    for box in extended_region(*windows).segments[:1] if axes else ():
        for axis, side, edge in zip(*(part.tolist() for part in box), strict=True):
            if axis == UNUSED:
                continue
            cut = meanings[axis]
            if cut.test == "equals":
                cuts.append(cut._replace(test="differs_from") if side == AT_MOST else cut)
            elif side == MISSING:
                cuts.append(cut._replace(test="missing"))
            else:
                cuts.append(Cut(cut.column, "at_most" if side == AT_MOST else "above", edge))
    return cuts
