"""The engine's findings in the user's IDs, names and labels."""

from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from cmdrift.detectors import Reading
from cmdrift.engine.output import Findings, Located, Publication, Transition
from cmdrift.features.encoder import Encoder
from cmdrift.features.infer import Field
from cmdrift.numeric.arrays import grown
from cmdrift.results import Event, Id, Label, ModelUpdate, Notice, Region
from cmdrift.state.formats import MODEL
from cmdrift.stream.index import Ledger, score
from cmdrift.stream.rules import column_owners, to_rule


class Origin(NamedTuple):
    """Which stream this is. No two streams share the three numbers, so IDs are made of them."""

    stream: str = "0"
    generation: int = 1
    partition: int = 0
    first_offset: int = 0

    @property
    def prefix(self) -> str:
        return f"g{self.generation}-p{self.partition}-o{self.first_offset}"


class RegionView(NamedTuple):
    """What it takes to draw a region."""

    located: Located  # both windows, in the engine's columns and class codes
    fields: dict[int, Field]  # by column
    labels: list[Label]  # by class code
    previous_ids: list[Id]  # of every row of w_p
    current_ids: list[Id]


@dataclass
class Report:
    """What some rows set off. Each list is in stream order."""

    events: list[Event] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    views: list[RegionView] = field(default_factory=list)  # one for each region
    model_updates: list[ModelUpdate] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)


class Reporter(NamedTuple):
    origin: Origin
    encoder: Encoder
    labels: list[Label]
    ledger: Ledger

    def add(self, findings: Findings, report: Report) -> None:
        report.readings += findings.readings
        report.events += map(self._event, findings.transitions)
        report.model_updates += map(self.model_update, findings.publications)
        for view in map(self._view, findings.regions):
            report.regions.append(self._region(view))
            report.views.append(view)

    def _event(self, transition: Transition) -> Event:
        episode = f"{self.origin.prefix}-e{transition.episode}"
        return Event(
            id=f"{episode}-{transition.status}",
            episode=episode,
            status=transition.status,
            stream=self.origin.stream,
            kind=transition.kind,
            detector=transition.detector,
            position=int(transition.position),
            onset=int(transition.onset),
            evidence=float(transition.evidence),
            threshold=float(transition.threshold),
            confirmed=bool(transition.confirmed),
            record_id=self.ledger.ids(np.array([transition.position]))[0],
        )

    def _region(self, view: RegionView) -> Region:
        located, owners = view.located, view.fields
        episode = f"{self.origin.prefix}-e{located.episode}"
        values = np.vstack([located.previous.values, located.current.values])
        if values.shape[1] < self.encoder.width:
            values = grown(values, len(values), self.encoder.width)
        inside = located.current.positions[located.in_current]
        scores = score(self.ledger.marks(inside))
        return Region(
            id=f"{episode}-{'final' if located.final else 'provisional'}",
            episode=episode,
            stream=self.origin.stream,
            kind=located.kind,
            final=bool(located.final),
            position=int(located.position),
            previous_ids=list(compress(view.previous_ids, located.in_previous.tolist())),
            current_ids=list(compress(view.current_ids, located.in_current.tolist())),
            conflict_ids=self.ledger.ids(located.conflicts),
            features=list(dict.fromkeys(owners[column].name for column in located.columns)),
            rules=[to_rule(box, owners, self.labels, values) for box in located.boxes],
            share=len(inside) / max(1, len(located.in_current)),
            accuracy=scores.accuracy,
            user_accuracy=scores.user_accuracy,
        )

    def _view(self, located: Located) -> RegionView:
        return RegionView(
            located,
            column_owners(self.encoder.fields.values()),
            list(self.labels),
            self.ledger.ids(located.previous.positions),
            self.ledger.ids(located.current.positions),
        )

    def model_update(self, publication: Publication) -> ModelUpdate:
        model = {
            "schema": self.encoder.state(),
            "labels": self.labels,
            "predictor": publication.predictor,
            "sample_ids": self.ledger.ids(publication.sample),
        }
        return ModelUpdate(
            id=f"{self.origin.prefix}-v{publication.version}",
            **self.origin._asdict(),
            version=int(publication.version),
            position=int(publication.position),
            reason=publication.reason,
            added_ids=self.ledger.ids(publication.added),
            removed_ids=self.ledger.ids(publication.removed),
            data=MODEL.encode(model),
            format=MODEL.version,
        )
