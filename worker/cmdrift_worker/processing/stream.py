"""One stream in the worker: its label join and learner, and their output as messages."""

from typing import Self

import msgspec

from cmdrift.engine.monitor import Timer
from cmdrift.features.monitor import PATIENCE
from cmdrift.features.values import Problem
from cmdrift.results import Event, Notice
from cmdrift.state.formats import STREAM
from cmdrift.stream.join import LabelJoin
from cmdrift.stream.learner import StreamLearner
from cmdrift.stream.output import Refusal, StreamOutput
from cmdrift.stream.records import Records, Source
from cmdrift.stream.reporting import StreamId
from cmdrift_worker.processing.collector import OutputCollector
from cmdrift_worker.processing.messages import model_key, split_update
from cmdrift_worker.processing.outputs import SnapshotPart, StreamStatus
from cmdrift_worker.settings.processing import Settings

_LABEL_CAUSES = ("bad_label", "too_many_classes", "continuous_target")
_EVICTED = Problem("evicted", None, "its stream was evicted while it waited; see max_streams")


class Stream:
    def __init__(self, settings: Settings, stream_id: StreamId, timer: Timer | None) -> None:
        self.name = stream_id.stream
        self.offset = stream_id.first_offset  # of its last record
        self.learner = StreamLearner(settings.method, settings.fields, stream_id, timer)
        label_path = settings.records.label or "label"
        self.join = LabelJoin(self.learner, settings.records.max_waiting, label_path)
        self._model_keys: list[bytes] = []
        self._unsent: list[Event] = []  # what a restart closed; it goes out with the next record
        self._refused_at, self._refused_in_a_row = -1, 0  # a position, and the refusals there

    def apply(self, records: Records, collector: OutputCollector) -> None:
        self.offset, output = records.offsets[-1], self._output(records.offsets[0])
        self.join.process(records, output)
        self._send(output, collector)

    def finish(self, collector: OutputCollector) -> None:
        output = StreamOutput()
        self.join.finish(output)
        self._send(output, collector)

    def evict(self, offset: int, collector: OutputCollector) -> None:
        """Close the episode, dead-letter what is held or waiting, and withdraw the model."""
        output = self._output(offset)
        self.learner.close_episode(offset, output)
        self._send(output, collector)
        held = [source for row in self.learner.warmup.held for source in row.sources]
        for source in held + self.waiting():
            collector.dead_letter(source, _EVICTED, self.name)
        collector.outputs.obsolete += self._model_keys

    def waiting(self) -> list[Source]:
        """The records that await their label."""
        return [record.source for record in self.join.buffer.waiting.values()]

    def status(self) -> StreamStatus:
        learner = self.learner
        engine, schema = learner.engine, learner.schema
        warmup = (learner.position + len(learner.warmup.held)) / learner.config.warmup
        return StreamStatus(
            position=learner.position,
            offset=self.offset,
            warmup=1.0 if engine else min(1.0, warmup),
            awaiting_label=len(self.join.buffer.waiting),
            **learner.index.accuracies()._asdict(),
            sample_size=len(engine.sample_rows().positions) if engine else 0,
            version=engine.version if engine else 0,
            open_episodes=engine.open_episodes if engine else 0,
            missing_values=schema.monitor.missing if schema else 0,
            absent_fields=schema.monitor.absent() if schema else [],
        )

    def snapshot(self) -> SnapshotPart:
        learner, w_p, w_c = self.learner.state()
        state = {
            "id": self.learner.id,
            "offset": self.offset,
            "learner": learner,
            "join": self.join.state(),
            "model_keys": self._model_keys,
            "unsent": msgspec.json.encode(self._unsent),
            "refused": [self._refused_at, self._refused_in_a_row],
        }
        return SnapshotPart(self.name, *map(STREAM.encode, ({"w_p": w_p}, {"w_c": w_c}, state)))

    @classmethod
    def restore(cls, settings: Settings, part: SnapshotPart, timer: Timer | None) -> Self:
        state = STREAM.decode(part.model, part.w_p, part.w_c)
        with STREAM.reading():
            stream_id = StreamId(*state["id"])
            stream, closing = cls(settings, stream_id, timer), StreamOutput()
            if not stream.learner.restore(state["learner"], state["w_p"], state["w_c"]):
                stream.learner.close_episode(state["offset"], closing)
                # It begins again as an evicted stream does, so that no ID is given twice.
                stream = cls(settings, stream_id._replace(first_offset=state["offset"] + 1), timer)
            stream.join.restore(state["join"])
            stream._unsent = msgspec.json.decode(state["unsent"], type=list[Event]) + closing.events
            stream.offset, stream._model_keys = state["offset"], state["model_keys"]
            stream._refused_at, stream._refused_in_a_row = state["refused"]
        return stream

    def _output(self, offset: int) -> StreamOutput:
        events, self._unsent = self._unsent, []
        for event in events:
            event.offset = offset
        return StreamOutput(events)

    def _send(self, output: StreamOutput, collector: OutputCollector) -> None:
        outputs = collector.outputs
        collector.counts.applied += output.applied
        collector.counts.repeats += len(output.repeats)
        outputs.predictions += output.runs
        outputs.notices += output.notices
        for refusal in output.refused:
            self._refuse(refusal, collector)
        outputs.events += output.events
        for update in output.model_updates:
            parts = split_update(update)
            outputs.models += parts
            outputs.obsolete += self._model_keys
            self._model_keys = list(map(model_key, parts))
        for reading in output.readings:
            outputs.readings.append((self.name, reading))
        outputs.regions += output.regions
        outputs.views += output.views

    def _refuse(self, refusal: Refusal, collector: OutputCollector) -> None:
        _, sources, problem, position = refusal
        if problem.cause in _LABEL_CAUSES:
            problem = problem._replace(field=self.join.label_path)
        for source in sources:
            collector.dead_letter(source, problem, self.name)
        if position is None:
            return
        if position != self._refused_at:
            self._refused_at, self._refused_in_a_row = position, 0
        self._refused_in_a_row += 1
        if self._refused_in_a_row == PATIENCE:
            text = (
                f"{PATIENCE} records in a row were dead-lettered, the last because "
                f"{problem.detail}. If the records changed for good, reset the stream."
            )
            collector.outputs.notices.append(Notice(self.name, "error", "all_refused", text))
