"""Whether a segment's rate of errors rose, given each row's own chance of one."""

import math

import numpy as np

from cmdrift.numeric.arrays import Flags, Floats, Ints, Singles
from cmdrift.numeric.compiled import kernel

# Above 0, the share of right predictions that became errors; below 0, the reverse.
SHIFTS = np.array(
    [-0.7, -0.45, -0.2, 0, 0.02, 0.05, 0.1, 0.17, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85, 0.93]
)
_UP, _DOWN = np.maximum(SHIFTS, 0), np.minimum(SHIFTS, 0)
PRIOR_ODDS = 6.0
BLOCK = 100  # rows of the stream


@kernel
def likelihoods(risks: Singles, is_error: Flags) -> Floats:
    """The log-likelihood ratio of each of the SHIFTS, against none."""
    logs, products = np.zeros(len(SHIFTS)), np.ones(len(SHIFTS))
    for i in range(len(risks)):
        odds = 1 / np.float64(risks[i]) - 1
        up, down = (odds, 1.0) if is_error[i] else (-1.0, -1 / odds)
        for shift in range(len(SHIFTS)):
            products[shift] *= 1 + _UP[shift] * up + _DOWN[shift] * down
        if i % 100 == 99 or i == len(risks) - 1:  # before the products overflow
            for shift in range(len(SHIFTS)):
                logs[shift] += np.log(products[shift])
                products[shift] = 1
    return logs


@kernel
def prior(risks: Singles) -> Floats:
    """Belief that some rows' risks are right to within a small factor. Data soon overrules it."""
    beliefs, slope = np.empty(len(SHIFTS)), len(risks) / (3 * risks.sum() + 1e-9)
    for shift in range(len(SHIFTS)):
        beliefs[shift] = -min(_UP[shift] * slope, 1.0) * PRIOR_ODDS
    return beliefs


@kernel
def rise(before: Floats, after: Floats) -> float:
    """From two stretches' `likelihoods`, the log odds that the second has the higher shift."""
    if after.argmax() <= before.argmax():
        return 0.0
    return float(after.max() + before.max() - (after + before).max())


@kernel
def dispersion(risks: Singles, is_error: Flags, rows: Ints) -> float:
    """How many times more the errors vary between blocks than those of independent rows would.

    It is 1 unless the excess is beyond chance. Evidence is worth that many times less.
    """
    mean = 0.0
    for i in range(len(rows)):
        mean += (is_error[i] - risks[i]) / len(rows)
    between = within = total = 0.0
    blocks = 1
    for i in range(len(rows)):
        if i and rows[i] // BLOCK != rows[i - 1] // BLOCK:
            between, total, blocks = between + total**2, 0.0, blocks + 1
        residual = is_error[i] - risks[i] - mean
        total, within = total + residual, within + residual**2
    return max((between + total**2) / (within + 1) / (1 + 2 * math.sqrt(2 / blocks)), 1.0)


def share_rise(count_before: float, rows_before: float, count: float, rows: float) -> float:
    """The log odds that a share rose, or minus those that it fell. It suits rare events too."""
    share = (count + count_before) / (rows + rows_before)
    cells = [(count, rows * share), (count_before, rows_before * share)]
    cells += [(rows - count, rows * (1 - share))]
    cells += [(rows_before - count_before, rows_before * (1 - share))]
    odds = sum(seen * math.log(seen / expected) for seen, expected in cells if seen > 1e-9)
    return math.copysign(max(odds, 0), count - share * rows)
