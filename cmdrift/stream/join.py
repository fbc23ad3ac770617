"""The label join: a record without a label is predicted, and waits for a label with its ID.

Rows are learnt in the order of their records, not of their labels. Otherwise a class whose labels
come sooner, or in a nightly batch, would look like a drift.
"""

from collections.abc import Iterator
from itertools import compress

import msgspec
import numpy as np

from cmdrift.config.join import JoinConfig
from cmdrift.features.infer import listed
from cmdrift.features.rows import Block, Features, Row, blank_rows, named, row_at, take
from cmdrift.features.values import MAX_TEXT, quoted
from cmdrift.numeric.arrays import Flags, State
from cmdrift.results import NO_TIME, Level, Notice
from cmdrift.stream import join_rules as rules
from cmdrift.stream.deadlines import CLOCK, NEVER, latest_time
from cmdrift.stream.fingerprints import BAD_LABEL, NO_LABEL, class_checksums, id_hashes
from cmdrift.stream.handover import Handover, Learner
from cmdrift.stream.items import Item, Table, item_state, new_item
from cmdrift.stream.late_labels import LateLabels
from cmdrift.stream.lateness import LATENESS, depends_on_class
from cmdrift.stream.output import StreamOutput
from cmdrift.stream.record_fields import STUDIED, RecordFields
from cmdrift.stream.record_log import Spool, join_ids
from cmdrift.stream.records import NO_RECORDS, Records, Source
from cmdrift.stream.repeats import RecentRecords
from cmdrift.stream.waiting import NO_NOTE, UNLABELLED, WaitingQueue
from cmdrift.stream.warmup import WarmUp

_EARLY_LABEL_WAIT = 86_400_000  # milliseconds, without `label_wait`; a label may bear only a date
_DECISIONS_AT_ONCE = 16_384


class LabelJoin:
    """Stands in front of a learner, and gives it whole rows. `join_rules` has its rules."""

    def __init__(
        self,
        learner: Learner,
        config: JoinConfig,
        recent: RecentRecords,
        spool: Spool,
        label_path: str = "label",
    ) -> None:
        self.learner, self.config, self.label_path = learner, config, label_path
        self._wait, self._recent = config.wait or 0, recent
        self.records = WaitingQueue(spool, self._wait or _EARLY_LABEL_WAIT)
        # Without `label_wait`: records whose turn has passed. Their labels may still come.
        self.overdue = WaitingQueue(spool, 0)
        self.early_labels = WaitingQueue(spool, self._wait or _EARLY_LABEL_WAIT)
        self._labels, self._fields = LateLabels(), RecordFields()
        self._tally = new_item(rules.TALLY, {"credit": rules.MOST_RELEASES})
        self._clock, self._lateness = new_item(CLOCK, {"now": NO_TIME}), new_item(LATENESS, {})

    @property
    def queues(self) -> tuple[WaitingQueue, WaitingQueue, WaitingQueue]:
        return self.records, self.overdue, self.early_labels

    def process(self, records: Records, output: StreamOutput) -> None:
        repeats = self._recent.repeats(records)
        if self.learner.is_unlabelled or self._is_whole(records):
            output.repeats += (records.ids[at] for at in sorted(repeats))
            if not self.learner.is_unlabelled:
                self._fields.kinds["labelled"] += len(records.ids) - len(repeats)
            self.learner.learn(records.without(repeats), output)
            return
        messages = self._messages(records)
        messages["is_repeat"][list(repeats)] = True
        self._run(records, messages, output)
        self._tidy()

    def finish(self, turn: int, output: StreamOutput) -> None:
        """The input has ended. Records that are still within `label_wait` go on waiting."""
        queue, nothing = self.records, NO_RECORDS._replace(turns=[turn])
        self._tally["credit"] = NEVER
        self.early_labels.view.deadlines.marks["due"] = self.early_labels.end
        if self._wait:
            queue.view.deadlines.marks["due"] = self._first_within_wait()
        else:
            if depends_on_class(self._lateness):  # The last rows lack the slower classes.
                self.learner.suspend_detection(queue.waiting)
            self._lateness["horizon"] = -1
        self._run(nothing, np.zeros(0, rules.MESSAGE), output)
        self._tidy()
        kinds = self._fields.kinds
        has_labels = kinds["has_joined"] or kinds["labelled"] or self.early_labels.end
        is_short = queue.waiting and queue.end < max(rules.UNLABELLED_ALERTS)
        if is_short and not (has_labels or self._wait):
            last = queue.log.read(np.array([queue.end - 1]))
            self._say_unlabelled("error", queue.end, row_at(last.features, 0), output)

    def waiting(self) -> Iterator[Source]:
        """Every message that waits here."""
        for queue in self.queues:
            for numbers, entries in queue.entries():
                records = queue.log.read(numbers)
                for at, slot in enumerate(entries["note"].tolist()):
                    yield records.source(at)
                    if queue is self.records and slot != NO_NOTE:
                        (label,) = self._labels.values([slot])
                        yield self._labels.sources([slot], [b""])[0].of_label(
                            records.ids[at], label
                        )

    def state(self) -> State:
        self._labels.keep_only(self._labelled_entries())
        items = {"tally": self._tally, "clock": self._clock, "lateness": self._lateness}
        learnt = {name: item_state(item) for name, item in items.items()}
        return {
            "queues": [queue.state() for queue in self.queues],
            "labels": self._labels.state(),
            "learnt": msgspec.json.encode(learnt | {"fields": self._fields.state()}),
            "recent": self._recent.state(),
        }

    def restore(self, state: State) -> None:
        for queue, stored in zip(self.queues, state["queues"], strict=True):
            queue.restore(stored)
        self._labels.restore(state["labels"])
        learnt = msgspec.json.decode(state["learnt"])
        self._tally = new_item(rules.TALLY, learnt["tally"])
        self._clock = new_item(CLOCK, learnt["clock"])
        self._lateness = new_item(LATENESS, learnt["lateness"])
        self._fields = RecordFields(learnt["fields"])
        self._recent.restore(state["recent"])

    def _is_whole(self, records: Records) -> bool:
        """Whether these and all before are labelled records, as most streams' are."""
        if self.records.end or self.early_labels.end or None in records.labels:
            return False
        return bool(_have_fields(records.features).all()) and min(records.origins or [0]) >= 0

    def _messages(self, records: Records) -> Table:
        """What the rules need to know of each. Any label gets a slot."""
        messages, labels = (
            np.zeros(len(records.ids), rules.MESSAGE),
            class_checksums(records.labels),
        )
        messages["hash"], messages["label"] = id_hashes(join_ids(records)), labels
        messages["time"] = records.times or NO_TIME
        own_ids = records.own_ids or [None]
        messages["has_id"] = all(own_ids) or list(map(bool, own_ids))
        messages["is_label"] = np.less(records.origins or 0, 0)
        messages["has_fields"] = _have_fields(records.features)
        messages["is_blank"][list(blank_rows(records.features))] = True
        rows = np.flatnonzero(labels > BAD_LABEL)
        messages["slot"] = NO_NOTE
        messages["slot"][rows] = self._labels.add(records, rows.tolist(), labels[rows])
        self._compare(records, messages)
        return messages

    def _compare(self, records: Records, messages: Table) -> None:
        """With the records that have waited, where that may tell a label."""
        is_plain = messages["is_blank"] | messages["is_label"] | (messages["label"] == NO_LABEL)
        if len(rows := np.flatnonzero(messages["has_id"] & ~is_plain)):
            features = take(records.features, rows.tolist())
            messages["unlikeness"][rows] = self._fields.unlikeness(features)

    def _run(self, records: Records, messages: Table, output: StreamOutput) -> None:
        slots = messages["slot"] if len(messages) else np.array([NO_NOTE])
        parts = self.queues, self._labels, self.config.default_label, records, slots
        handover = Handover(self.learner, *parts, output)
        waiting = sum(queue.waiting for queue in self.queues)
        size = min(2 * (len(messages) + rules.SPARE_DECISIONS) + waiting, _DECISIONS_AT_ONCE)
        decisions = np.empty(size, rules.DECISION)
        cursor = new_item(rules.CURSOR, {"at": -1 if len(messages) else 0})
        is_own = not messages["was_learnt"].any()

        def carry_out() -> None:
            self._carry_out(handover, decisions[: cursor["decided"]])
            cursor["decided"] = 0

        stop = rules.FULL
        while stop != rules.DONE:
            pauses = is_own and self._may_hold_labels()
            stop = rules.decide(self._view(len(messages), cursor, decisions), messages, pauses)
            at = int(cursor["at"])
            if stop == rules.TO_STUDY and self._fields.study(row_at(records.features, at)):
                self._compare(records, messages)
            if stop in (rules.DONE, rules.FULL):
                carry_out()
            elif self._may_hold_labels():
                if rules.LEARN in decisions["kind"][: cursor["decided"]]:
                    carry_out()
                if (labels := self._labels_in_warmup(records, at)).ids:
                    carry_out()
                    self._take_back(labels, output)
        output.labels += int(cursor["labels"])
        output.joined += int(cursor["joined"])

    def _view(self, messages: int, cursor: Item, decisions: Table) -> rules.Join:
        """With room for all that one call may decide."""
        new = min(messages, len(decisions))
        passed_over = 0 if self._wait else min(self.records.waiting + new, len(decisions))
        return rules.Join(
            self.records.with_room(new),
            self.overdue.with_room(passed_over),
            self.early_labels.with_room(new),
            self._labels.classes,
            self._fields.kinds,
            self._tally,
            self._clock,
            self._lateness,
            self._wait,
            self.config.max_waiting,
            self.config.default_label is not None,
            cursor,
            decisions,
        )

    def _carry_out(self, handover: Handover, decisions: Table) -> None:
        handover.carry_out(decisions)
        for queue in self.queues:
            queue.log.drop_before(queue.head)
        output, features = handover.output, handover.records.features
        for kind, at, _, count, _ in decisions[decisions["kind"] >= rules.SAY_UNLABELLED].tolist():
            if kind == rules.SAY_UNLABELLED:
                level: Level = "error" if count == max(rules.UNLABELLED_ALERTS) else "warning"
                self._say_unlabelled(level, count, row_at(features, at), output)
            else:
                text = (
                    f"{count:,} records have waited for {self.config.label_wait}, and no label "
                    "has joined one. Check that labels come, with the records' IDs."
                )
                output.notices.append(Notice(self.learner.name, "warning", "no_labels", text))

    def _may_hold_labels(self) -> bool:
        """Labels that came before any record were taken for records, and are in the warm-up."""
        return self.learner.is_warming_up and 0 < self._fields.kinds["unlabelled"] <= STUDIED

    def _labels_in_warmup(self, records: Records, at: int) -> Records:
        """Takes them out. `at` is the message at hand."""
        warmup, taken = self.learner.warmup, WarmUp()
        if records.labels[at] is None and any(h.id == records.ids[at] for h in warmup.held):
            self._fields.kinds["has_joined"] = 1
        whole = [held for held in warmup.held if len(held.sources) < 2]
        are_labels = self._fields.are_labels([held.row for held in whole])
        chosen = set(map(id, compress(whole, are_labels)))
        taken.held = warmup.take_out(lambda held: id(held) in chosen)
        return taken.release(records.order[at]) if taken.held else NO_RECORDS

    def _take_back(self, labels: Records, output: StreamOutput) -> None:
        labels = labels._replace(ids=list(map(str, labels.ids)), arrivals=None)
        messages = self._messages(labels)
        messages["is_label"] = messages["was_learnt"] = True
        self._run(labels, messages, output)

    def _labelled_entries(self) -> list[Table]:
        """Those whose notes are slots."""
        queues = self.records, self.early_labels
        return [piece for queue in queues for piece in queue.pieces(queue.head)]

    def _tidy(self) -> None:
        for queue in self.queues:
            queue.log.seal()
        entries = self._labelled_entries()
        if self._labels.has_grown(sum(map(len, entries))):
            self._labels.keep_only(entries)

    def _first_within_wait(self) -> int:
        """The first record that lacks its label, and has not waited for all of `label_wait`."""
        queue, limit = self.records, latest_time(self._clock) - self._wait
        for numbers, entries in queue.entries():
            times = np.array(queue.log.read(numbers).times or NO_TIME)
            waits = (entries["status"] == UNLABELLED) & ((times == NO_TIME) | (times > limit))
            if (waits := waits & (numbers >= queue.view.deadlines.marks["due"])).any():
                return int(numbers[waits.argmax()])
        return queue.end

    def _say_unlabelled(self, level: Level, count: int, row: Row, output: StreamOutput) -> None:
        fields = listed(sorted(name[:MAX_TEXT] for name in named(row)))
        text = (
            f"None of {count:,} records has a label yet, so nothing is learnt. They "
            f"wait. If they should have one at {quoted(self.label_path)}, set --label; if they "
            "never will, set --task unlabelled. "
            f"The fields are {fields}."
        )
        output.notices.append(Notice(self.learner.name, level, "no_labels", text))


def _have_fields(features: Features) -> Flags:
    if not isinstance(features, Block):
        return np.fromiter(map(bool, features), bool, len(features))
    if features.absent is None:
        return np.full(len(features), bool(features.names))
    return np.asarray(~features.absent.all(axis=1))
