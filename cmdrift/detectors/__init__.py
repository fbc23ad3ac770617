"""Drift detectors. Each gives a `Reading` of its evidence, and alarms when that is enough."""

from cmdrift.config import Config

BUDGET_SHARES = {"sequential": 0.7, "cmdd": 0.15, "aadd": 0.15}


def false_alarms_per_row(config: Config, detector: str) -> float:
    """One detector's part of the false alarms that the user allows."""
    total = sum(BUDGET_SHARES[name] for name in {*config.detectors, detector})
    return BUDGET_SHARES[detector] / total / config.false_alarm_interval
