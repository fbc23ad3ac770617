"""Whether the features moved, when, and whether the stream has been there before."""

import math

import numpy as np

from cmdrift.detectors.statistics.memory import Scored
from cmdrift.numeric.arrays import Flags, Singles
from cmdrift.numeric.compiled import kernel
from cmdrift.numeric.ranks import ranked

MOVED_SCORE = 3.3  # standard errors, for one statistic
FIRST_FEATURES = 4  # on real streams, these few mostly settle whether any moved
FEWEST_UNSEEN, MANY_UNSEEN = 8, 0.5  # rows, and their share
SEASON_ODDS = 12.0  # log odds


@kernel
def any_uneven(signals: Singles, old: int, bar: float, floor: float) -> bool:
    """Whether a signal's mean differs after its first `old` values, or each echoes the last."""
    rows, new = signals.shape[1], signals.shape[1] - old
    for signal in signals:
        total = late = squares = echoes = last = 0.0
        for i in range(rows):
            total += signal[i]
            late += signal[i] if i >= old else 0
            squares += signal[i] * signal[i]
            echoes += signal[i] * last
            last = signal[i]
        mean = total / rows
        # The floor keeps a single sighting of a rare flag from counting as a move.
        variance = squares / rows - mean * mean + floor / min(old, new)
        shift = (late - new * mean) / np.sqrt(variance * old * new / rows)
        echo = (echoes - (rows - 1) * mean * mean) / (variance * np.sqrt(rows))
        if abs(shift) > bar or abs(echo) > bar + 0.5:
            return True
    return False


@kernel
def _signals(features: Singles, knots: Singles) -> Singles:
    """A feature's rank shows a shift, and its distance from the middle shows a new spread."""
    ranks = ranked(features, knots, 0.5)
    signals = np.empty((2 * len(ranks), ranks.shape[1]), np.float32)
    for feature, column in enumerate(ranks):
        for i in range(len(column)):
            signals[feature, i] = gap = column[i] - np.float32(0.5)
            signals[len(ranks) + feature, i] = 2 * abs(gap)
    return signals


def has_moved(before: Singles, after: Singles, knots: Singles) -> bool:
    """Whether the features of `after` are distributed unlike those of `before`.

    Features that depend on the row before always count as moved, as any stretch of them differs.
    """
    for some in (slice(FIRST_FEATURES), slice(FIRST_FEATURES, None)):
        signals = _signals(np.hstack([before[some], after[some]]), knots[some])
        if _differs(signals, before.shape[1], 2 * len(knots)):
            return True
    return False


def are_unseen(before: Singles, some: Singles) -> bool:
    """Whether many of some rows lie beyond all earlier ones. So few may not show as a move."""
    if some.shape[1] < FEWEST_UNSEEN:
        return False
    sure = before[:, : 3 * before.shape[1] // 4 + 1]  # an onset may be placed too late
    low, high = (each.reduce(sure, axis=1, keepdims=True) for each in (np.fmin, np.fmax))
    return bool(((some < low) | (some > high)).sum(axis=1).max() > MANY_UNSEEN * some.shape[1])


def differs(before: Singles, after: Singles) -> bool:
    """Whether any of some signals shifted, or echoes itself."""
    return _differs(np.hstack([before, after]), before.shape[1], len(before))


def _differs(signals: Singles, old: int, tests: int) -> bool:
    bar = math.sqrt(MOVED_SCORE**2 + 2 * math.log(tests / 2 + 0.5))
    return min(old, signals.shape[1] - old) < 2 or any_uneven(signals, old, bar, 0.05)


def onset_of_move(rows: Scored, knots: Singles) -> int:
    """The position that best splits some rows into two distributions of their features."""
    return int(rows.positions[best_split(_signals(rows.features, knots), 0.001)])


def best_split(signals: Singles, floor: float) -> int:
    """How many values come before the clearest step in any signal. `floor` adds to variances."""
    count = signals.shape[1]
    sums = (signals - signals.mean(axis=1, keepdims=True)).cumsum(axis=1)[:, :-1]
    left = np.arange(1, count)
    strengths = (sums**2 / (signals.var(axis=1, keepdims=True) + floor)).max(axis=0)
    return int((strengths / (left * (count - left) + 10 * count)).argmax()) + 1


def was_seen(is_inside: Flags, share_before: float, share: float) -> bool:
    """Whether some earlier stretch had about as large a share of its rows in a region as now."""
    usual, share = max(share_before, share / 3), min(share, 0.95)
    gains = np.where(is_inside, math.log(share / usual), math.log((1 - share) / (1 - usual)))
    sums = np.append(0, gains.cumsum())
    return bool((sums - np.minimum.accumulate(sums)).max() > SEASON_ODDS)
