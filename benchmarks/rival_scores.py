"""Tunes and scores a detector that only raises alarms. `alarms_of(run)` gives their rows."""

from bisect import bisect_left
from itertools import accumulate

import numpy as np

from benchmarks.runs import Outcome


def outcome(alarms_of, run):
    """A rival names no region, so each alarm within the horizon is granted a perfect one."""
    alarms = alarms_of(run)
    return Outcome(alarms, [(at - run.horizon.start, 1.0) for at in alarms if at in run.horizon])


def keeps_to(rate, alarms_of, stable):
    """Whether the stable runs have at most `rate` alarms per 100,000 rows."""
    rows = sum(len(run.X) for run in stable)
    counts = accumulate(len(alarms_of(run)) for run in stable)
    return all(1e5 * count / rows <= rate for count in counts)


def best_setting(sweeps, rate, stable, planted):
    """The setting that finds most planted changes within the rate, or else has the fewest alarms.

    A setting is an `alarms_of`. Each sweep runs from the most sensitive one to the least.
    """
    within = []
    for sweep in sweeps:
        first = bisect_left(sweep, True, key=lambda setting: keeps_to(rate, setting, stable))
        within += sweep[first : first + 1]
    if within:
        return max(within, key=lambda s: sum(bool(outcome(s, run).regions) for run in planted))
    return min((s[-1] for s in sweeps), key=lambda s: sum(len(s(run)) for run in stable))


def by_chance(alarms_of, pairs):
    """How often a run without the change has an alarm within a planted run's horizon.

    `pairs` has planted runs, each with an unchanged run of its stream.
    """
    return np.mean([any(at in run.horizon for at in alarms_of(calm)) for run, calm in pairs])
