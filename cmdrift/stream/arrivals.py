"""A stream's records as they arrive: the watch on their fields, in the user's IDs and names."""

from itertools import compress

import numpy as np

from cmdrift.config.features import FeatureConfig
from cmdrift.config.method import Config
from cmdrift.inputs.baseline import FIRST_TEST, UNTESTED, Rows
from cmdrift.inputs.columns import Column, score_fields
from cmdrift.inputs.faults import covered
from cmdrift.inputs.field_test import STEP
from cmdrift.inputs.recent import KEPT, RecentInputs
from cmdrift.inputs.watch import InputEpisode, InputWatch, Transition
from cmdrift.numeric.arrays import State
from cmdrift.region.definition import MOST_SEGMENTS
from cmdrift.results import Event, Id, Notice, Region
from cmdrift.state.storage import restored, state_of
from cmdrift.stream.input_rules import InputWording
from cmdrift.stream.output import StreamOutput
from cmdrift.stream.records import Records
from cmdrift.stream.reporting import REGION_NAMES, StreamId
from cmdrift.stream.told_faults import ToldFault, ToldFaults, marks_of, time_of

_NO_FIELDS = "No field can be watched: each is left out, as a time, an ID or by the settings."


class Arrivals:
    """A position counts the records that came without a label."""

    def __init__(self, config: Config, fields: FeatureConfig, stream_id: StreamId) -> None:
        self.config, self.id = config, stream_id
        self.recent, self.watch, self.told = RecentInputs(fields), InputWatch(), ToldFaults()
        # Of the latest records. A mark is a time or, where there is none, an offset.
        self._ids: list[Id] = []
        self._marks: list[int] = []
        self._first = 0

    @property
    def position(self) -> int:
        return self.recent.end

    @property
    def readiness(self) -> float:
        """From 0 to 1, when the first test can run."""
        return min(self.position / FIRST_TEST, 1.0)

    def add(self, records: Records, output: StreamOutput) -> None:
        recent = self.recent
        self._ids += records.ids
        self._marks += marks_of(records)
        scores = score_fields(records.scores, len(records.ids))
        for done in recent.add(records.features, scores, self.watch):
            if recent.columns:
                for step in self.watch.step(recent.rows, recent.is_chosen, self.config):
                    self._report(step, records, done - 1, output)
            elif recent.end == STEP:
                output.notices.append(Notice(self.id.stream, "warning", "unwatched", _NO_FIELDS))
        if len(self._ids) > 2 * KEPT:
            self._trim()

    def close_episodes(self, cause: Records, output: StreamOutput) -> None:
        """The stream ends here, because of one record."""
        for episode in self.watch.episodes:
            self._report(Transition(episode, "closed"), cause, 0, output)
        self.watch.episodes = []

    def _report(self, step: Transition, records: Records, at: int, output: StreamOutput) -> None:
        (episode, status), rows = step, self.recent.rows
        name, last = f"{self.id.prefix}-a{episode.number}", rows.end - 1 - self._first
        if status == "opened":
            self.told.add(
                ToldFault(name, self._marks[episode.onset - self._first], records.order[at])
            )
        told = self.told.named(name)
        if status == "closed":
            told.last, told.closed_at = self._marks[last], records.order[at]
        event = Event(
            id=f"{name}-{status}",
            episode=name,
            status=status,
            stream=self.id.stream,
            kind="extension",
            basis="arrivals",
            detector=episode.reading.detector,
            position=rows.end - 1,
            onset=episode.onset,
            evidence=episode.reading.evidence,
            threshold=episode.reading.threshold,
            confirmed=episode.confirmed,
            mean_score_before=_mean_score(rows, episode.onset - UNTESTED, episode.onset),
            mean_score=_mean_score(rows, episode.onset, _end_of(episode, rows)),
            record_id=self._ids[last],
            time=time_of(self._marks[last]),
            onset_time=time_of(told.first),
            partition=records.origins[at] if records.origins else self.id.partition,
            offset=records.offsets[at],
            sequence=records.order[at],
        )
        event.sum_up(region := self._region(step, event))
        output.events.append(event)
        output.regions.append(region)

    def _region(self, step: Transition, event: Event) -> Region:
        """w_c runs from the onset to the end of the faults."""
        rows, faults, onset = self.recent.rows, step.episode.faults, step.episode.onset
        wording, first = InputWording(rows.columns, self.recent.categories), faults[:MOST_SEGMENTS]
        spans, ids, share = [], [], 0.0
        for start, stop in (onset - UNTESTED, onset), (onset, _end_of(step.episode, rows)):
            values = rows.between(start, stop)
            inside = covered([fault.cuts for fault in first], values)
            names = self._ids[stop - len(inside) - self._first : stop - self._first]
            spans.append(names)
            ids.append(list(compress(names, inside.tolist())))
            share = len(ids[-1]) / max(len(inside), 1)
        return Region(
            id=f"{event.episode}-{REGION_NAMES[event.status]}",
            episode=event.episode,
            stream=event.stream,
            kind="extension",
            basis="arrivals",
            final=event.status == "closed",
            position=event.position,
            onset=onset,
            onset_time=event.onset_time,
            confirmed=event.confirmed,
            last_previous_id=spans[0][-1] if spans[0] else None,
            previous_ids=ids[0],
            current_ids=ids[1],
            conflict_ids=[],
            features=list(dict.fromkeys(wording.names[at] for f in faults for at in f.columns)),
            rules=[wording.rule(each, rows.between(each.onset, each.ended)) for each in first],
            share=share,
            accuracy=None,
            user_accuracy=None,
            definition=wording.definition(first),
        )

    def _trim(self) -> None:
        unused = max(self.recent.rows.end - KEPT - self._first, 0)
        del self._ids[:unused], self._marks[:unused]
        self._first += unused

    def state(self) -> State | None:
        if not self.position:
            return None
        self._trim()
        return {
            "recent": self.recent.state(self.watch),
            "watch": state_of(self.watch),
            "told": state_of(self.told),
            "ids": list(self._ids),
            "marks": np.diff(np.array(self._marks, np.int64), prepend=0),
        }

    def restore(self, state: State | None) -> None:
        if state:
            self.recent.restore(state["recent"])
            self.watch = restored(InputWatch, state["watch"])
            self.told = restored(ToldFaults, state["told"])
            self._ids, self._marks = list(state["ids"]), state["marks"].cumsum().tolist()
            self._first = self.position - len(self._ids)


def _end_of(episode: InputEpisode, rows: Rows) -> int:
    return max(fault.ended or rows.end for fault in episode.faults)


def _mean_score(rows: Rows, start: int, end: int) -> float | None:
    """None unless the records carry one score each."""
    scores = rows.between(start, end)[[each == Column("score", "score") for each in rows.columns]]
    known = scores[scores == scores]
    return float(known.mean(dtype=float)) if len(known) else None
