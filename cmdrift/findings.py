"""What the engine reports, in positions, column numbers and class codes.

`DriftPipeline` turns these into the user's IDs, feature names and labels.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from cmdrift.arrays import Flags, Floats, Ints, Rows, State
from cmdrift.results import Kind, Reason, Status


class Reading(NamedTuple):
    """A detector's evidence at one row. It alarms when evidence reaches the threshold."""

    detector: str
    position: int
    evidence: float  # log10 of the odds against "nothing changed"
    threshold: float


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


class Bound(NamedTuple):
    """low < column <= high. An open side is infinite."""

    column: int
    low: float
    high: float


class Slant(NamedTuple):
    """low < a weighted sum of columns <= high."""

    weights: dict[int, float]
    low: float
    high: float


class Majority(NamedTuple):
    """The commonest class among some rows."""

    label: int
    share: float


class Box(NamedTuple):
    """One rule of a region, and what happened inside it."""

    bounds: tuple[Bound, ...]  # none: everywhere
    before: Majority | None  # None: that window has no row here
    after: Majority | None
    traffic_before: float  # share of w_p
    traffic: float  # share of w_c
    slant: Slant | None = None


@dataclass(frozen=True)
class Located:
    """An episode's region: provisional when it opens, then final."""

    episode: int
    kind: Kind
    position: int
    final: bool
    previous: Rows
    current: Rows
    in_previous: Flags
    in_current: Flags
    conflicts: Ints  # positions whose label contradicts the old concept
    columns: tuple[int, ...]  # those that matter, most telling first
    boxes: tuple[Box, ...]
    contains: Callable[[Floats], Flags]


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


@dataclass
class Findings:
    """All that came of some rows. Each list is in stream order."""

    predictions: Ints  # made before each label was seen; -1 during warm-up
    transitions: list[Transition] = field(default_factory=list)
    regions: list[Located] = field(default_factory=list)
    publications: list[Publication] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
