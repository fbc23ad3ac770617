"""Drift detectors. Each module of this package is one, and the setting `detectors` names it.

To add a detector, add a module with one subclass of `Detector`. The engine schedules and stores
it, gives it its share of the false alarms, and turns its alarms into episodes.
"""

import importlib
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple, Self

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.cusum import SequentialTest
from cmdrift.learners.predictor import Predictor


class Context(NamedTuple):
    """What a detector may look at."""

    config: Config
    predictor: Predictor  # with the latest rows in its `history`
    errors: SequentialTest  # follows a reference model's errors, row by row
    false_alarm_rate: float  # this detector's allowance, per row


class Evidence(NamedTuple):
    """The result of one test. It is an alarm when `value` reaches `threshold`."""

    value: float  # log10 of the odds against "nothing changed"
    threshold: float
    errors_since: int | None = None  # where errors began to rise, if that is what the test saw


@dataclass
class Detector(ABC):
    """Its fields are its stored state. After a change, each detector is replaced by a new one."""

    since: int  # where the last change was noticed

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

    def after_extension(self, context: Context) -> None:  # noqa: B027
        """Its own alarm was judged to be an extension, so it stays in service."""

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
