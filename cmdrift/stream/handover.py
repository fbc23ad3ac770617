"""Gathers what the label join decides message by message, and acts on it in runs."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from cmdrift.features.rows import Row, blank_rows, row_at
from cmdrift.features.values import Problem, class_key
from cmdrift.results import Label
from cmdrift.stream.output import Refusal, StreamOutput
from cmdrift.stream.records import Arrival, Records, any_of, concatenated, no_features
from cmdrift.stream.unlabelled import UnlabelledRecords
from cmdrift.stream.waiting import LateLabel, WaitingQueue
from cmdrift.stream.warmup import WarmUp


class Learner(Protocol):
    """What takes a join's rows."""

    warmup: WarmUp

    @property
    def name(self) -> str: ...

    @property
    def is_warming_up(self) -> bool: ...

    @property
    def is_unlabelled(self) -> bool: ...

    def learn(
        self, labelled: Records, output: StreamOutput, unlabelled: UnlabelledRecords | None = None
    ) -> None: ...

    def suspend_detection(self, rows: int) -> None: ...


class Handover:
    """Serves one batch. A flush at any point changes no result."""

    def __init__(
        self,
        learner: Learner,
        records: Records,
        queues: tuple[WaitingQueue, WaitingQueue, WaitingQueue],
        output: StreamOutput,
        default_label: Label | None,
    ) -> None:
        self.records, self.output = records, output
        self.at = 0  # the message at hand
        self.released = 0  # entries that have left since the last flush
        self._learner, self._queues, self._default = learner, queues, default_label
        self._order = records.order
        self._begin()

    def _begin(self) -> None:
        self._enqueued: list[int] = []
        self._passed_over: list[int] = []
        self._early_labels: list[tuple[str, LateLabel]] = []
        self._refused: list[tuple[WaitingQueue, int, Problem]] = []
        # Of each row to learn: its queue or None for this batch, its number there, and its label.
        self._rows: list[tuple[WaitingQueue | None, int, LateLabel | None]] = []
        self._turns: list[int] = []
        self.released = 0

    def id(self) -> Any:
        return self.records.ids[self.at]

    def own_id(self) -> str | None:
        return self.records.own_ids[self.at] if self.records.own_ids else None

    def row(self) -> Row:
        return row_at(self.records.features, self.at)

    def is_blank(self) -> bool:
        return self.at in self._blank

    def is_from_labels(self) -> bool:
        return bool(self.records.origins and self.records.origins[self.at] < 0)

    def label(self) -> LateLabel:
        """Raises BadRow."""
        records, at = self.records, self.at
        class_key(records.labels[at])
        theirs = records.user_predictions[at] if records.user_predictions else None
        score = records.scores[at] if records.scores else None
        return LateLabel(records.labels[at], theirs, records.source(at), score)

    def refuse_message(self, problem: Problem) -> None:
        self.output.refused.append(Refusal(self.id(), [self.records.source(self.at)], problem))

    def enqueue_message(self) -> None:
        self._enqueued.append(self.at)

    def release_message(self) -> None:
        self.release(None, self.at, None)

    def hold_label(self, name: str, label: LateLabel) -> None:
        self._early_labels.append((name, label))

    def pass_over(self, number: int) -> None:
        self._passed_over.append(number)
        self.released += 1

    def refuse(self, queue: WaitingQueue, number: int, problem: Problem) -> None:
        self._refused.append((queue, number, problem))
        self.released += 1

    def release(self, queue: WaitingQueue | None, number: int, label: LateLabel | None) -> None:
        if label and self.records.ids and label.source[::2] == self._place():
            label = label._replace(source=self.records.source(self.at))  # with its bytes
        self._rows.append((queue, number, label))
        self._turns.append(self._order[self.at])
        self.released += 1

    def suspend(self, rows: int) -> None:
        self.flush()
        self._learner.suspend_detection(rows)

    def finish(self) -> None:
        self.flush()
        for queue in self._queues:
            queue.forget_look_ups()

    def flush(self) -> None:
        queue, overdue, early = self._queues
        unlabelled = None
        if self._enqueued:
            new = self.records.take(self._enqueued)
            new = new._replace(arrivals=[Arrival() if y is None else None for y in new.labels])
            queue.log.extend(new)
            rows = [at for at, label in enumerate(new.labels) if label is None]
            if rows:
                unlabelled = UnlabelledRecords(new if len(rows) == len(new.ids) else new.take(rows))
        if self._passed_over:
            overdue.log.extend(queue.log.read(self._passed_over))
        if self._early_labels:
            early.log.extend(_as_records(self._early_labels))
        for each, number, problem in self._refused:
            record = each.log.read([number])
            self.output.refused.append(Refusal(record.ids[0], [record.source(0)], problem))
        if self._rows or unlabelled:
            self._learner.learn(self._labelled(), self.output, unlabelled)
        for each in self._queues:
            each.tidy()
        self._begin()

    @cached_property
    def _blank(self) -> set[int]:
        return blank_rows(self.records.features)

    def _place(self) -> tuple[int, int | None]:
        records = self.records
        return records.offsets[self.at], records.origins[self.at] if records.origins else None

    def _labelled(self) -> Records:
        readers: dict[WaitingQueue | None, Callable[[list[int]], Records]] = {
            None: lambda rows: self.records.take(rows)._replace(turns=None, timestamps=None)
        }
        readers |= {queue: queue.log.read for queue in self._queues[:2]}
        parts, places = [], []
        for source, read in readers.items():
            if mine := [at for at, row in enumerate(self._rows) if row[0] is source]:
                parts.append(read([self._rows[at][1] for at in mine]))
                places += mine
        rows = concatenated(parts)
        rows = rows.take(np.argsort(places).tolist()) if len(parts) > 1 else rows
        labels = [self._default if label is None else label for label in rows.labels]
        theirs = list(rows.user_predictions or [None] * len(labels))
        scores = list(rows.scores or [None] * len(labels))
        arrivals = rows.arrivals or []
        for at, (_, _, late) in enumerate(self._rows):
            if late and (arrival := arrivals[at]):
                labels[at], arrival.label = late.value, late.source
                theirs[at] = late.user_prediction if theirs[at] is None else theirs[at]
                scores[at] = late.score if scores[at] is None else scores[at]
        return rows._replace(
            labels=labels, user_predictions=any_of(theirs), scores=any_of(scores), turns=self._turns
        )


def _as_records(labels: list[tuple[str, LateLabel]]) -> Records:
    ids, values = [name for name, _ in labels], [label.value for _, label in labels]
    offsets, originals, origins = map(
        list, zip(*(label.source for _, label in labels), strict=True)
    )
    return Records(offsets, ids, no_features(len(ids)), values, None, originals, origins=origins)
