"""Drift detectors. Each module of this package is one, and the setting `detectors` names it.

To add a detector, add a module with one subclass of `Detector`. The engine schedules and stores
it, gives it its share of the false alarms, and turns its alarms into episodes.
"""

import importlib
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cache
from typing import ClassVar, NamedTuple, Self

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.scan import SegmentScan
from cmdrift.learners.predictor import Predictor

SCORES_KEPT, USUAL_QUANTILE, USUAL_MARGIN = 50, 0.8, 2.0


class Context(NamedTuple):
    """What a detector may look at."""

    config: Config
    predictor: Predictor  # with the latest rows in its `history`
    errors: SegmentScan  # follows a reference model's errors, row by row
    false_alarm_rate: float  # this detector's allowance, per row


class Evidence(NamedTuple):
    """The result of one test. It is an alarm when `value` reaches `threshold`."""

    value: float  # log10 of the odds against "nothing changed"
    threshold: float
    sees_errors: bool = False  # the test saw more errors, and not other rows


@dataclass
class Detector(ABC):
    """Its fields are its stored state. After a change, each detector is replaced by a new one."""

    since: int  # where the last change was confirmed
    scores: list[float] = field(default_factory=list, kw_only=True)  # its latest evidence

    share: ClassVar[float]  # of the false alarms, relative to the other detectors
    starts_cmdrdi: ClassVar[bool] = False  # under `paper`, its alarms take CM-DRIFT's drift branch

    @classmethod
    def untrained(cls, since: int, predictor: Predictor) -> Self:
        return cls(since)

    @abstractmethod
    def test(self, context: Context) -> Evidence | None:
        """Test the rows up to the latest. None if there is nothing to say yet."""

    def period(self, config: Config) -> int:
        """Rows between tests."""
        return config.stride

    def error_limit(self, false_alarm_rate: float) -> float:
        """The evidence in `Context.errors` at which to test at once, ahead of the period."""
        return math.inf

    def raised_threshold(self) -> float:
        """Well above this stream's usual evidence."""
        scores = sorted(self.scores) or [0.0]
        return USUAL_MARGIN * scores[int(USUAL_QUANTILE * len(scores))]

    def calibrated(self, evidence: Evidence) -> Evidence:
        """A test's own threshold holds for independent rows, and real rows follow each other."""
        threshold = max(evidence.threshold, self.raised_threshold())
        self.scores = [*self.scores[1 - SCORES_KEPT :], evidence.value]
        return evidence._replace(threshold=threshold)

    def widen(self, features: int, classes: int) -> None:  # noqa: B027
        """Make room for new columns or classes."""


@cache
def detector_class(name: str) -> type[Detector]:
    module = importlib.import_module(f"{__name__}.{name}")
    (found,) = (
        member
        for member in vars(module).values()
        if isinstance(member, type) and issubclass(member, Detector)
        if member.__module__ == module.__name__
    )
    return found


@cache
def budget_share(name: str, detectors: tuple[str, ...]) -> float:
    """One detector's part of the false alarms that the user allows."""
    return detector_class(name).share / sum(detector_class(n).share for n in sorted(detectors))
