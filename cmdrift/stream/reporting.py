"""The engine's output in the user's IDs, names and labels."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from cmdrift.engine.output import EngineOutput, LocatedRegion, Publication, Transition
from cmdrift.features.schema import Schema
from cmdrift.numeric.arrays import grown
from cmdrift.regression.regions import NumericRegion
from cmdrift.results import Event, ModelUpdate, Region
from cmdrift.state.formats import MODEL, REGION
from cmdrift.state.storage import state_of
from cmdrift.stream.index import RowIndex
from cmdrift.stream.numbers import in_units, range_names
from cmdrift.stream.output import RegionView, StreamOutput
from cmdrift.stream.records import Records
from cmdrift.stream.rules import bare_rule, column_owners, to_rule
from cmdrift.stream.times import RowTimes
from cmdrift.stream.user_model import UserModel

# None is an event's status, so that a region and an event never share an ID.
REGION_NAMES = {"opened": "provisional", "confirmed": "revised", "closed": "final"}


class StreamId(NamedTuple):
    """Which stream this is. No two streams share the three numbers, so IDs are made of them."""

    stream: str = "0"
    generation: int = 1
    partition: int = 0
    first_offset: int = 0

    @property
    def prefix(self) -> str:
        return f"g{self.generation}-p{self.partition}-o{self.first_offset}"


class Reporter(NamedTuple):
    id: StreamId
    schema: Schema
    rows: RowIndex
    times: RowTimes
    user_model: UserModel

    def add(self, found: EngineOutput, latest: Records, output: StreamOutput) -> None:
        """`latest` are the rows that the output came of."""
        output.readings += found.readings
        events = [self._event(each, latest) for each in found.transitions]
        by_id = {event.id: event for event in events}
        output.events += events
        output.model_updates += map(self.model_update, found.publications)
        for at, view in enumerate(map(self._view, found.regions + found.unsent_regions)):
            event = by_id[f"{self.id.prefix}-e{view.located.episode}-{view.located.status}"]
            event.sum_up(region := self._region(view, event))
            if at < len(found.regions):
                output.regions.append(region)
                output.views.append(view)

    def _event(self, transition: Transition, latest: Records) -> Event:
        episode, position = f"{self.id.prefix}-e{transition.episode}", int(transition.position)
        at, (offsets, origins) = max(position - self.rows.end, -len(latest.ids)), latest.places()
        return Event(
            id=f"{episode}-{transition.status}",
            episode=episode,
            status=transition.status,
            stream=self.id.stream,
            kind=transition.kind,
            detector=transition.detector,
            position=position,
            onset=int(transition.onset),
            evidence=float(transition.evidence),
            threshold=float(transition.threshold),
            confirmed=bool(transition.confirmed),
            **transition.harm.fields(),
            user_metrics=self.user_model.in_region(
                transition.inside, int(transition.onset), position + 1
            ),
            record_id=self.rows.ids(np.array([transition.position]))[0],
            time=self.times.at(position),
            onset_time=self.times.of_onset(int(transition.onset), position),
            partition=origins[at] if origins else self.id.partition,
            offset=offsets[at],
            sequence=latest.order[at],
        )

    def _region(self, view: RegionView, event: Event) -> Region:
        located, owners, episode = view.located, view.fields, event.episode
        values = np.vstack([located.previous.values, located.current.values])
        if values.shape[1] < self.schema.encoder.width:
            values = grown(values, len(values), self.schema.encoder.width)
        inside = located.current.positions[located.in_current]
        definition = {
            "schema": self.schema.encoder.state(),
            "origin": located.origin,
            "definition": state_of(located.definition),
        }
        rules, figures = (to_rule(box, view, values) for box in located.boxes), {}
        if isinstance(located, NumericRegion):
            facts = located.kind == "change", located.harm.harmful
            pairs = zip(located.boxes, located.box_shifts, strict=True)
            rules = (in_units(bare_rule(box, view, values), each, *facts) for box, each in pairs)
            figures = located.errors._asdict()
        return Region(
            id=f"{episode}-{REGION_NAMES[located.status]}",
            episode=episode,
            stream=self.id.stream,
            kind=located.kind,
            final=bool(located.final),
            position=int(located.position),
            onset=event.onset,
            onset_time=event.onset_time,
            confirmed=event.confirmed,
            last_previous_id=view.previous_ids[-1] if view.previous_ids else None,
            previous_ids=list(compress(view.previous_ids, located.in_previous.tolist())),
            current_ids=list(compress(view.current_ids, located.in_current.tolist())),
            conflict_ids=self.rows.ids(located.conflicts),
            features=list(dict.fromkeys(owners[column].name for column in located.columns)),
            rules=list(rules),
            share=located.share(located.current, located.in_current),
            **self.rows.accuracies(inside)._asdict(),
            user_metrics=event.user_metrics,
            **figures,
            definition=REGION.encode(definition),
        )

    def _view(self, located: LocatedRegion) -> RegionView:
        labels = self.schema.classes.labels
        return RegionView(
            located,
            column_owners(self.schema.encoder.fields.values()),
            range_names(located.cuts) if isinstance(located, NumericRegion) else list(labels),
            self.rows.ids(located.previous.positions),
            self.rows.ids(located.current.positions),
        )

    def model_update(self, publication: Publication) -> ModelUpdate:
        model = {
            "schema": self.schema.encoder.state(),
            "labels": self.schema.classes.labels,
            "predictor": publication.predictor,
            "sample_ids": self.rows.ids(publication.sample),
        }
        if publication.class_counts is not None:
            model["class_counts"] = publication.class_counts
        if self.rows.class_weights:
            model["class_weights"] = self.rows.class_weights
        if self.schema.is_numeric:
            model["regression"] = model.pop("predictor")
        return ModelUpdate(
            id=f"{self.id.prefix}-v{publication.version}",
            **self.id._asdict(),
            version=int(publication.version),
            position=int(publication.position),
            reason=publication.reason,
            added_ids=self.rows.ids(publication.added),
            removed_ids=self.rows.ids(publication.removed),
            data=MODEL.encode(model),
            format=MODEL.version,
        )
