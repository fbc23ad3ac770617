"""Carries out the label join's decisions, many at a time."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from cmdrift.features.rows import pick
from cmdrift.features.values import BadRow, Problem, class_key
from cmdrift.numeric.arrays import Ints
from cmdrift.results import Label
from cmdrift.stream import join_rules as rules
from cmdrift.stream.items import Table
from cmdrift.stream.late_labels import LateLabels
from cmdrift.stream.output import Refusal, StreamOutput
from cmdrift.stream.record_log import as_indices
from cmdrift.stream.records import NO_RECORDS, Arrival, Records, concatenated, no_features
from cmdrift.stream.unlabelled import UnlabelledRecords
from cmdrift.stream.waiting import NO_NOTE, WaitingQueue
from cmdrift.stream.warmup import WarmUp

_PROBLEMS = {
    rules.EMPTY: ("no_features", "it has neither features nor a label"),
    rules.ORPHAN: ("orphan_label", "it is only a label, and no record with its ID waited"),
    rules.EXPIRED: ("label_expired", "its label did not come within label_wait"),
    rules.CROWDED_OUT: ("label_expired", "its label did not come in time; see max_waiting"),
    rules.DUPLICATE: ("duplicate_id", "a later record without a label has the same ID"),
}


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


class Handover(NamedTuple):
    """Serves one batch. However the decisions are cut into calls, the results are the same."""

    learner: Learner
    queues: tuple[WaitingQueue, WaitingQueue, WaitingQueue]
    labels: LateLabels
    default_label: Label | None
    records: Records
    slots: Ints  # of each message's label
    output: StreamOutput

    def carry_out(self, decisions: Table) -> None:
        start = 0
        for at in np.flatnonzero(decisions["kind"] == rules.SUSPEND).tolist():
            self._carry_out(decisions[start:at])
            self.learner.suspend_detection(int(decisions[at]["number"]))
            start = at + 1
        self._carry_out(decisions[start:])

    def _carry_out(self, decisions: Table) -> None:
        """Kind by kind, in an order that logs each record before it is read."""
        kinds, records, output = decisions["kind"].copy(), self.records, self.output
        (queue, overdue, early), labelled, unlabelled = self.queues, NO_RECORDS, None
        for kind in np.flatnonzero(np.bincount(kinds)).tolist():
            own = decisions.take(np.flatnonzero(kinds == kind))
            match kind:
                case rules.ENQUEUE:
                    unlabelled = self._enqueue(records.take(as_indices(own["at"])))
                case rules.HOLD_LABEL:
                    bare = records._replace(features=no_features(len(records.ids)))
                    early.log.extend(bare.take(as_indices(own["at"])))
                case rules.PASS_OVER:
                    overdue.log.extend(queue.log.read(own["number"]))
                case rules.LEARN:
                    labelled = self._labelled(own)
                case rules.REFUSE:
                    self._refuse(own)
                case rules.REPEAT:
                    output.repeats += pick(records.ids, own["at"].tolist())
                case rules.LATE_LABEL:
                    output.leave_out("late_label", len(own))
                case rules.CORRECTED_LABEL:
                    output.leave_out("corrected_label", len(own))
        if labelled.ids or unlabelled:
            self.learner.learn(labelled, output, unlabelled)

    def _enqueue(self, new: Records) -> UnlabelledRecords | None:
        """Gives those that are to be predicted."""
        new = new._replace(arrivals=[Arrival() if y is None else None for y in new.labels])
        self.queues[rules.RECORDS].log.extend(new)
        if new.labels.count(None) < len(new.labels):
            new = new.take([at for at, label in enumerate(new.labels) if label is None])
        return UnlabelledRecords(new) if new.ids else None

    def _refuse(self, decisions: Table) -> None:
        records = self._read(decisions)
        for at, cause in enumerate(decisions["detail"].tolist()):
            problem = _problem(cause, records.labels[at])
            self.output.refused.append(Refusal(records.ids[at], [records.source(at)], problem))

    def _read(self, decisions: Table) -> Records:
        """The records that they concern."""
        order, parts = np.lexsort((decisions["number"], decisions["place"])), []
        places, numbers = decisions["place"][order], decisions["number"][order]
        for place in np.flatnonzero(np.bincount(places)).tolist():
            if place == rules.BATCH:
                own = self.records.take(as_indices(numbers[places == place]))
                parts.append(own._replace(turns=None, timestamps=None))
            else:
                parts.append(self.queues[place].log.read(numbers[places == place]))
        return concatenated(parts).take(as_indices(order.argsort(kind="stable")))

    def _labelled(self, decisions: Table) -> Records:
        rows = self._read(decisions)._replace(
            turns=pick(self.records.order, decisions["at"].tolist())
        )
        late = np.flatnonzero(decisions["detail"] != NO_NOTE)
        if len(late):
            rows = self._with_late_labels(rows, as_indices(late), decisions.take(late))
        if unlabelled := rows.labels.count(None):
            self.output.defaulted += unlabelled
            rows = rows._replace(
                labels=[self.default_label if y is None else y for y in rows.labels]
            )
        return rows

    def _with_late_labels(
        self, rows: Records, late: range | list[int], decisions: Table
    ) -> Records:
        """A label still has its bytes if it is the message at hand."""
        slots, ats = decisions["detail"].tolist(), decisions["at"]
        at_hand = np.flatnonzero(self.slots[ats] == decisions["detail"])
        originals = pick(self.records.originals, ats[at_hand].tolist())
        originals = _filled([b""] * len(slots), as_indices(at_hand), originals)
        arrivals = pick(rows.arrivals or [], late)
        for arrival, source in zip(arrivals, self.labels.sources(slots, originals), strict=True):
            arrival.label = source
        labels = _filled(list(rows.labels), late, self.labels.values(slots))
        columns: dict[str, Any] = {"labels": labels}
        for name in ("user_predictions", "scores"):  # The record's own come first.
            if given := self.labels.column(name, slots):
                own = list(getattr(rows, name) or [None] * len(labels))
                pairs = zip(pick(own, late), given, strict=True)
                columns[name] = _filled(own, late, [b if a is None else a for a, b in pairs])
        return rows._replace(**columns)


def _filled(column: list[Any], rows: range | list[int], values: list[Any]) -> list[Any]:
    if len(rows) == len(column):
        return values
    for at, value in zip(rows, values, strict=True):
        column[at] = value
    return column


def _problem(cause: int, label: Label) -> Problem:
    if cause == rules.NO_CLASS:
        try:
            class_key(label)
        except BadRow as error:
            return error.problem
    name, detail = _PROBLEMS[cause]
    return Problem(name, None, detail)
