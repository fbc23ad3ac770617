"""What the engine reports, in positions, column numbers and class codes.

`stream/reporting.py` turns these into the user's IDs, feature names and labels.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmdrift.numeric.arrays import Flags, Floats, Ints, Rows, State
from cmdrift.region.definition import RegionDefinition
from cmdrift.region.rules import Box
from cmdrift.results import Kind, Reason, Status


class DetectorReading(NamedTuple):
    """A detector's evidence at one row. It alarms when evidence reaches the threshold."""

    detector: str
    position: int
    evidence: float  # log10 of the odds against "nothing changed"
    threshold: float


class Harm(NamedTuple):
    """The error rates, in a region, of the reference model as it stood at the alarm."""

    harmful: bool
    error_before: float
    error: float  # since the onset
    in_units: dict[str, float | None] | None = None  # a numeric target's errors, in place of those

    def fields(self) -> dict[str, Any]:
        """As an event has them."""
        rates = {"error_before": self.error_before, "error": self.error}
        return {"harmful": self.harmful, **(self.in_units or rates)}


class Transition(NamedTuple):
    """An episode opens, is confirmed, or closes."""

    episode: int  # counts from 1 in each stream
    status: Status
    kind: Kind
    detector: str
    position: int
    onset: int
    evidence: float
    threshold: float
    confirmed: bool
    harm: Harm
    inside: Ints  # positions in its region, before the onset and since


@dataclass(frozen=True)
class LocatedRegion:
    """An episode's region: provisional when it opens, then final."""

    episode: int
    kind: Kind
    position: int
    status: Status  # of the event that it goes with
    previous: Rows
    current: Rows
    in_previous: Flags
    in_current: Flags
    conflicts: Ints  # positions whose label contradicts the old concept
    columns: tuple[int, ...]  # those that matter, most telling first
    boxes: tuple[Box, ...]
    definition: RegionDefinition
    origin: Floats  # which the definition measures rows from
    harm: Harm
    class_weights: Floats
    inside: Ints  # as in a transition; they reach beyond both windows
    traffic: float  # its share of all rows since the onset, as for its boxes

    @property
    def final(self) -> bool:
        return self.status == "closed"

    def class_counts(self, rows: Rows, chosen: Flags | slice = slice(None)) -> Floats:
        """How many rows of each class a window's chosen rows stand for."""
        counts = np.bincount(rows.labels[chosen], minlength=len(self.class_weights))
        return counts * self.class_weights

    def share(self, rows: Rows, chosen: Flags) -> float:
        """Of a window's traffic."""
        total = self.class_counts(rows).sum()
        return float(self.class_counts(rows, chosen).sum() / total) if total else 0.0


@dataclass(frozen=True)
class Publication:
    """The model as it stood after the row at `position`."""

    version: int  # counts from 1 in each stream
    position: int
    reason: Reason
    added: Ints  # positions that joined the sample since the last version
    removed: Ints
    sample: Ints  # positions of the whole sample
    predictor: State  # opens with Predictor.from_state
    class_counts: Ints | None = None  # among the present concept's rows; the sample's are biased


@dataclass
class EngineOutput:
    """All that came of some rows. Each list is in stream order."""

    predictions: NDArray[Any]  # made before each label was seen; as codes, -1 during warm-up
    transitions: list[Transition] = field(default_factory=list)
    regions: list[LocatedRegion] = field(default_factory=list)
    unsent_regions: list[LocatedRegion] = field(default_factory=list)  # only their events tell them
    publications: list[Publication] = field(default_factory=list)
    readings: list[DetectorReading] = field(default_factory=list)
