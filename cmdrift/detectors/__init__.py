"""Drift detectors. Each gives a `Reading` of its evidence, and alarms when that is enough."""

from functools import cache
from typing import NamedTuple

from cmdrift.config.method import Config

BUDGET_SHARES = {"sequential": 0.7, "cmdd": 0.15, "aadd": 0.15}


class Reading(NamedTuple):
    """A detector's evidence at one row. It alarms when evidence reaches the threshold."""

    detector: str
    position: int
    evidence: float  # log10 of the odds against "nothing changed"
    threshold: float


@cache
def _share(detectors: tuple[str, ...], detector: str) -> float:
    return BUDGET_SHARES[detector] / sum(
        BUDGET_SHARES[name] for name in sorted({*detectors, detector})
    )


def false_alarms_per_row(config: Config, detector: str) -> float:
    """One detector's part of the false alarms that the user allows."""
    return _share(config.detectors, detector) / config.false_alarm_interval
