"""The label join ahead of the streams: to spread it over workers, or to find a label's stream."""

import msgspec
import numpy as np

from cmdrift.numeric.arrays import State
from cmdrift.stream.handover import Learner
from cmdrift.stream.join import LabelJoin
from cmdrift.stream.output import StreamOutput
from cmdrift.stream.record_log import Spool
from cmdrift.stream.records import Records, concatenated
from cmdrift.stream.repeats import RecentRecords
from cmdrift.stream.unlabelled import UnlabelledRecords
from cmdrift.stream.warmup import WarmUp
from cmdrift_worker.processing.collector import OutputCollector
from cmdrift_worker.processing.sampling import Sampler, is_chosen
from cmdrift_worker.settings.processing import Settings


def label_join(settings: Settings, learner: Learner, spool: Spool) -> LabelJoin:
    recent = RecentRecords(not settings.method.is_paper, (settings.fields, settings.join))
    return LabelJoin(learner, settings.join, recent, spool, settings.records.label or "label")


class JoinStage:
    """Takes a learner's place behind a join, and keeps the rows to pass on."""

    name, is_warming_up, is_unlabelled = "(join)", False, False

    def __init__(self, settings: Settings, spool: Spool) -> None:
        self.warmup = WarmUp()
        self.join = label_join(settings, self, spool)
        self.turn = -1
        self._share, self._sampler = settings.records.sample_share, Sampler()
        self._task = settings.fields.task
        self._passed: list[Records] = []

    def apply(self, records: Records, collector: OutputCollector) -> Records:
        """Whole rows, and records that are only to be predicted. Each has its message's turn."""
        output, first = StreamOutput(), self.turn + 1
        self.turn += len(records.ids)
        if records.ids:
            self.join.process(records._replace(turns=range(first, self.turn + 1)), output)
        return self._hand_on(output, collector)

    def finish(self, collector: OutputCollector) -> Records:
        self.join.finish(self.turn, output := StreamOutput())
        return self._hand_on(output, collector)

    def learn(
        self, labelled: Records, output: StreamOutput, unlabelled: UnlabelledRecords | None = None
    ) -> None:
        parts = []
        if unlabelled:
            asked = np.flatnonzero(is_chosen(unlabelled.records, self._share))
            parts.append(unlabelled.records.take(asked.tolist()))
        rows, weights, share = [], [], self._share
        arrivals = labelled.arrivals or [None] * len(labelled.ids)
        for at, chosen in enumerate(is_chosen(labelled, share)):
            arrival = arrivals[at]
            labels = int(bool(arrival and arrival.label))
            weight = self._sampler.weight(labelled.labels[at], chosen, share, self._task)
            if weight is None:
                output.leave_out("sampling", 1 + labels)
            else:
                rows.append(at)
                weights.append(weight)
                output.applied += labels
        parts.append(labelled.take(rows)._replace(weights=weights))
        both = concatenated([p._replace(arrivals=None, timestamps=None) for p in parts])
        self._passed.append(both.take(np.argsort(both.order, kind="stable").tolist()))

    def suspend_detection(self, rows: int) -> None:
        self._sampler.suspend(rows)

    def state(self) -> State:
        sampler = msgspec.json.encode(self._sampler, order="deterministic")
        return {"join": self.join.state(), "turn": self.turn, "sampler": sampler}

    def restore(self, state: State) -> None:
        self.join.restore(state["join"])
        self.turn, self._sampler = (
            state["turn"],
            msgspec.json.decode(state["sampler"], type=Sampler),
        )

    def _hand_on(self, output: StreamOutput, collector: OutputCollector) -> Records:
        passed, self._passed = concatenated(self._passed), []
        collector.add(output, None, self.join.label_path)
        collector.counts.forwarded += len(passed.labels) - passed.labels.count(None)
        return passed
