"""One stream in the worker: its label join and learner, and their output as messages."""

from collections.abc import Iterator
from typing import Any, Self

import msgspec

from cmdrift.engine.monitor import Timer
from cmdrift.features.monitor import PATIENCE
from cmdrift.features.values import Problem
from cmdrift.results import Event, Notice
from cmdrift.state.formats import STREAM
from cmdrift.stream.learner import StreamLearner
from cmdrift.stream.output import Refusal, StreamOutput
from cmdrift.stream.record_log import Spool
from cmdrift.stream.records import Records, Source
from cmdrift.stream.reporting import StreamId
from cmdrift.stream.unlabelled import UnlabelledRecords
from cmdrift_worker.processing.collector import OutputCollector
from cmdrift_worker.processing.join_stage import label_join
from cmdrift_worker.processing.messages import model_key, split_update
from cmdrift_worker.processing.outputs import SnapshotPart, StreamStatus
from cmdrift_worker.processing.sampling import BIASED, ClassWeights
from cmdrift_worker.settings.processing import Settings

_SUSPENDED_ROWS = 200
_EVICTED = Problem("evicted", None, "its stream was evicted while it waited; see max_streams")


class Stream:
    def __init__(
        self, settings: Settings, stream_id: StreamId, spool: Spool, timer: Timer | None
    ) -> None:
        self.name = stream_id.stream
        self.offset = stream_id.first_offset  # the turn of its last record
        self.learner = StreamLearner(settings.method, settings.fields, stream_id, timer)
        self.learner.user_model.path = settings.records.score
        self.join = label_join(settings, self.learner, spool)
        self._weights = ClassWeights()
        self._model_keys: list[bytes] = []
        self._unsent: list[Event] = []  # what a restart closed; it goes out with the next record
        self._refused_at, self._refused_in_a_row = -1, 0  # a position, and the refusals there

    def apply(self, records: Records, collector: OutputCollector, is_joined: bool) -> None:
        self.offset, output = records.order[-1], self._output(records)
        if is_joined:
            self._learn_joined(records, output)
        else:
            self.join.process(records, output)
        self._send(output, collector)

    def finish(self, collector: OutputCollector) -> None:
        output = StreamOutput()
        self.join.finish(self.offset, output)
        self.learner.end_warmup(self.offset, output)
        self.learner.user_model.finish(output)
        self._send(output, collector)

    def close_episodes(self, collector: OutputCollector) -> None:
        self.learner.close_episode(_record_at(self.offset), output := StreamOutput())
        self._send(output, collector)

    def evict(self, cause: Records, collector: OutputCollector) -> None:
        """Close the episode, dead-letter what is held or waiting, and withdraw the model."""
        output = self._output(cause)
        self.learner.close_episode(cause, output)
        self._send(output, collector)
        for source in self.waiting():
            collector.dead_letter(source, _EVICTED, self.name)
        collector.outputs.obsolete += self._model_keys

    def waiting(self) -> Iterator[Source]:
        """The messages that await the end of the warm-up, their label or their record."""
        yield from (source for row in self.learner.warmup.held for source in row.sources)
        yield from self.join.waiting()

    def status(self) -> StreamStatus:
        learner = self.learner
        engine, schema = learner.engine, learner.schema
        warmup = (learner.position + len(learner.warmup.held)) / learner.config.warmup
        warmup = learner.arrivals.readiness if learner.is_unlabelled else warmup
        user_metrics, estimate = learner.user_model.shown
        return StreamStatus(
            position=learner.progress,
            offset=self.offset,
            warmup=1.0 if engine and engine.version else min(1.0, warmup),
            awaiting_label=self.join.records.waiting + self.join.overdue.waiting,
            **learner.index.accuracies()._asdict(),
            **learner.errors._asdict(),
            sample_size=len(engine.sample_rows().positions) if engine else 0,
            version=engine.version if engine else 0,
            open_episodes=learner.open_episodes,
            missing_values=schema.monitor.missing if schema else 0,
            absent_fields=schema.monitor.absent() if schema else [],
            user_metrics=user_metrics,
            estimate=estimate,
        )

    def snapshot(self) -> SnapshotPart:
        learner, w_p, w_c = self.learner.state()
        state = {
            "id": self.learner.id,
            "offset": self.offset,
            "learner": learner,
            "join": self.join.state(),
            "weights": msgspec.json.encode(self._weights, order="deterministic"),
            "model_keys": self._model_keys,
            "unsent": msgspec.json.encode(self._unsent),
            "refused": [self._refused_at, self._refused_in_a_row],
        }
        return SnapshotPart(self.name, *map(STREAM.encode, ({"w_p": w_p}, {"w_c": w_c}, state)))

    @classmethod
    def restore(
        cls, settings: Settings, part: SnapshotPart, spool: Spool, timer: Timer | None
    ) -> Self:
        state = STREAM.decode(part.model, part.w_p, part.w_c)
        with STREAM.reading():
            stream_id = StreamId(*state["id"])
            stream, closing = cls(settings, stream_id, spool, timer), StreamOutput()
            if not stream.learner.restore(state["learner"], state["w_p"], state["w_c"]):
                stream.learner.close_episode(_record_at(state["offset"]), closing)
                # It begins again as an evicted stream does, so that no ID is given twice.
                stream = cls(
                    settings, stream_id._replace(first_offset=state["offset"] + 1), spool, timer
                )
            stream.join.restore(state["join"])
            stream._weights = msgspec.json.decode(state["weights"], type=ClassWeights)
            stream._unsent = msgspec.json.decode(state["unsent"], type=list[Event]) + closing.events
            stream.offset, stream._model_keys = state["offset"], state["model_keys"]
            stream._refused_at, stream._refused_in_a_row = state["refused"]
        return stream

    def _output(self, records: Records) -> StreamOutput:
        events, self._unsent = self._unsent, []
        for event in events:
            event.offset, event.sequence = records.offsets[0], records.order[0]
        return StreamOutput(events)

    def _learn_joined(self, records: Records, output: StreamOutput) -> None:
        """Rows of a join stage. Those without a label are only predicted."""
        weights: list[Any] = records.weights or [None] * len(records.ids)
        start, labelled = 0, []
        for at, weight in enumerate(weights):
            labelled += [at] * (weight is not None)
            is_last = at + 1 == len(weights)
            if (
                is_last
                or weights[at + 1] == BIASED
                or len(labelled) == self._weights.until_review()
            ):
                if weights[start] == BIASED:
                    self.learner.suspend_detection(_SUSPENDED_ROWS)
                asked = [row for row in range(start, at + 1) if weights[row] is None]
                rows = records.take(labelled)
                self.learner.learn(
                    rows, output, UnlabelledRecords(records.take(asked)) if asked else None
                )
                self._weights.observe(rows.labels, rows.weights or [], self.learner)
                start, labelled = at + 1, []

    def _send(self, output: StreamOutput, collector: OutputCollector) -> None:
        outputs = collector.outputs
        collector.add(output, self.name, self.join.label_path)
        for refusal in output.refused:
            self._count_refusal(refusal, collector)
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
        outputs.scored += output.scored

    def _count_refusal(self, refusal: Refusal, collector: OutputCollector) -> None:
        *_, problem, position = refusal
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


def _record_at(offset: int) -> Records:
    """Stands for a stream's last record, where no record is at hand."""
    return Records([offset], [None], [], [None], None, [b""])
