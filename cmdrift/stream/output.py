"""What comes of a stream's records."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cmdrift.engine.output import DetectorReading, LocatedRegion
from cmdrift.features.infer import Field
from cmdrift.features.values import Problem
from cmdrift.performance.rows import ScoredRun
from cmdrift.results import Event, Id, Label, LeftOut, ModelUpdate, Notice, Predictions, Region
from cmdrift.stream.records import Source


class Refusal(NamedTuple):
    """A row that was left out."""

    id: Id
    sources: list[Source]
    problem: Problem
    position: int | None = None  # that it would have had, if it was labelled and past the warm-up


class RegionView(NamedTuple):
    """What it takes to draw a region."""

    located: LocatedRegion  # both windows, in the engine's columns and class codes
    fields: dict[int, Field]  # by column
    labels: list[Label]  # by class code
    previous_ids: list[Id]  # of every row of w_p
    current_ids: list[Id]


@dataclass
class StreamOutput:
    """What some records set off. Each list is in stream order."""

    events: list[Event] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    views: list[RegionView] = field(default_factory=list)  # one for each region of learnt rows
    model_updates: list[ModelUpdate] = field(default_factory=list)
    readings: list[DetectorReading] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    scored: list[ScoredRun] = field(default_factory=list, repr=False)
    # What became of each record that is no longer held or waiting.
    runs: list[Predictions] = field(default_factory=list, repr=False)
    refused: list[Refusal] = field(default_factory=list, repr=False)
    applied: int = 0  # records; a row whose label came late is two
    repeats: list[Id] = field(default_factory=list)  # the IDs of exact repeats
    left_out: dict[LeftOut, int] = field(default_factory=dict)  # messages, by reason
    labels: int = 0  # messages that were only a label
    joined: int = 0  # labels that met their record
    defaulted: int = 0  # records that got the default label

    def leave_out(self, reason: LeftOut, messages: int = 1) -> None:
        self.left_out[reason] = self.left_out.get(reason, 0) + messages
