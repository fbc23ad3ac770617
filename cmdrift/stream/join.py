"""The label join: a record without a label is predicted, and waits for a label with its ID.

Rows are learnt in the order of their records, not of their labels. Otherwise a class whose labels
come sooner, or in a nightly batch, would look like a drift.
"""

from array import array
from collections.abc import Iterator

import msgspec

from cmdrift.config.join import JoinConfig
from cmdrift.features.infer import listed
from cmdrift.features.rows import Row, named, row_at
from cmdrift.features.values import MAX_TEXT, BadRow, Problem, class_key, quoted
from cmdrift.numeric.arrays import State
from cmdrift.results import NO_TIME, Level, Notice
from cmdrift.stream.deadlines import NEVER, Clock, Deadlines
from cmdrift.stream.fingerprints import id_hashes
from cmdrift.stream.handover import Handover, Learner
from cmdrift.stream.lateness import Lateness
from cmdrift.stream.output import Refusal, StreamOutput
from cmdrift.stream.record_fields import STUDIED, RecordFields
from cmdrift.stream.record_log import Spool, join_ids
from cmdrift.stream.records import NO_RECORDS, Records, Source
from cmdrift.stream.repeats import RecentRecords
from cmdrift.stream.waiting import (
    DEAD_LETTERED,
    LABELLED,
    SETTLED,
    UNLABELLED,
    WITHDRAWN,
    LateLabel,
    WaitingQueue,
)

# After this many records without a single label, say so at this level.
_UNLABELLED_ALERTS: dict[int, Level] = {100: "warning", 1000: "error"}
_EARLY_LABEL_WAIT = 86_400_000  # milliseconds, without `label_wait`; a label may bear only a date
_REMEMBERED = 10_000, 1_000_000  # IDs of learnt rows: as many as wait, within these bounds
# A backlog that falls due at once is spread over the next messages, so that no step is long.
_RELEASES_PER_MESSAGE, _MOST_RELEASES = 8, 200_000
_ROWS_AT_ONCE = 8192

_EMPTY = Problem("no_features", None, "it has neither features nor a label")
_ORPHAN = Problem("orphan_label", None, "it is only a label, and no record with its ID waited")
_EXPIRED = Problem("label_expired", None, "its label did not come within label_wait")
_CROWDED_OUT = Problem("label_expired", None, "its label did not come in time; see max_waiting")
_DUPLICATE = Problem("duplicate_id", None, "a later record without a label has the same ID")


class LabelJoin:
    """Stands in front of a learner, and gives it whole rows."""

    def __init__(
        self,
        learner: Learner,
        config: JoinConfig,
        recent: RecentRecords,
        spool: Spool,
        label_path: str = "label",
    ) -> None:
        self.learner, self.config, self.label_path = learner, config, label_path
        self.records = WaitingQueue(spool)
        # Without `label_wait`: records whose turn has passed. Their labels may still come.
        self.overdue = WaitingQueue(spool)
        self.early_labels = WaitingQueue(spool)
        self._overdue_numbers = array("q")  # that they had in `records`, from `overdue.head` on
        self._wait, self._clock, self._recent = config.wait, Clock(), recent
        self._deadlines = Deadlines(self._wait or _EARLY_LABEL_WAIT)
        self._label_deadlines = Deadlines(self._deadlines.wait)
        self._lateness, self._fields = Lateness(), RecordFields()
        self._credit = _MOST_RELEASES
        self._told: list[str] = []

    @property
    def queues(self) -> tuple[WaitingQueue, WaitingQueue, WaitingQueue]:
        return self.records, self.overdue, self.early_labels

    def process(self, records: Records, output: StreamOutput) -> None:
        repeats = self._recent.repeats(records)
        if self.learner.is_unlabelled or self._is_whole(records):
            output.repeats += (records.ids[at] for at in sorted(repeats))
            if not self.learner.is_unlabelled:
                self._fields.labelled += len(records.ids) - len(repeats)
            self.learner.learn(records.without(repeats), output)
            return
        hashes, step = id_hashes(join_ids(records)), self._handover(records, output)
        for queue in self.queues:
            queue.look_up(hashes)
        times = records.times or [NO_TIME] * len(hashes)
        for at, (key, label) in enumerate(zip(hashes.tolist(), records.labels, strict=True)):
            step.at = at
            if label is not None:
                self._take_labelled(step, key, times[at], at in repeats)
            elif at in repeats:
                output.repeats.append(records.ids[at])
            else:
                self._take_unlabelled(step, key, times[at])
            self._credit = min(self._credit + _RELEASES_PER_MESSAGE, _MOST_RELEASES)
            if self.learner.warmup.held:
                self._take_back_labels(step)
            self._release(step)
            if step.released and (step.released >= _ROWS_AT_ONCE or self.learner.is_warming_up):
                step.flush()
        step.finish()

    def finish(self, turn: int, output: StreamOutput) -> None:
        """The input has ended. Records that are still within `label_wait` go on waiting."""
        step, queue = self._handover(NO_RECORDS._replace(turns=[turn]), output), self.records
        self._credit = NEVER
        while self.early_labels.waiting:
            self._refuse(step, self.early_labels, self.early_labels.head, _ORPHAN)
        if self._wait is None:
            if self._lateness.depends_on_class:  # The last rows lack the slower classes.
                step.suspend(queue.waiting)
            self._lateness.horizon = -1
        self._release(step)
        while self._wait and queue.waiting and self._has_waited(queue.head, self._wait):
            self._deadlines.due = queue.head + 1
            self._release(step)
        step.finish()
        if queue.waiting and queue.end < max(_UNLABELLED_ALERTS) and self._has_no_labels():
            last = queue.log.read([queue.end - 1])
            self._say_unlabelled("error", row_at(last.features, 0), output)

    def waiting(self) -> Iterator[Source]:
        """Every message that waits here."""
        for queue in self.queues:
            for records, labels in queue.entries():
                for at, label in enumerate(labels):
                    yield records.source(at)
                    if label and queue is not self.early_labels:
                        yield label.as_source(records.ids[at])

    def state(self) -> State:
        structs = {"clock": self._clock, "lateness": self._lateness, "fields": self._fields}
        return {
            "queues": [queue.state() for queue in self.queues],
            "overdue_numbers": self._overdue_numbers[self._overdue_place() :].tobytes(),
            "deadlines": [self._deadlines.state(), self._label_deadlines.state()],
            "learnt": msgspec.json.encode(structs, order="deterministic"),
            "credit": self._credit,
            "told": list(self._told),
            "recent": self._recent.state(),
        }

    def restore(self, state: State) -> None:
        for queue, stored in zip(self.queues, state["queues"], strict=True):
            queue.restore(stored)
        for deadlines, stored in zip(
            (self._deadlines, self._label_deadlines), state["deadlines"], strict=True
        ):
            deadlines.restore(stored)
        learnt = msgspec.json.decode(state["learnt"])
        self._clock = msgspec.convert(learnt["clock"], Clock)
        self._lateness = msgspec.convert(learnt["lateness"], Lateness)
        self._fields = msgspec.convert(learnt["fields"], RecordFields)
        self._overdue_numbers = array("q", state["overdue_numbers"])
        self._credit, self._told = state["credit"], list(state["told"])
        self._recent.restore(state["recent"])

    def _handover(self, records: Records, output: StreamOutput) -> Handover:
        return Handover(self.learner, records, self.queues, output, self.config.default_label)

    def _is_whole(self, records: Records) -> bool:
        """Whether these and all before are labelled records, as most streams' are."""
        if self.records.end or self.early_labels.end or None in records.labels:
            return False
        has_features = not isinstance(records.features, list) or all(records.features)
        return has_features and min(records.origins or [0]) >= 0

    def _take_unlabelled(self, step: Handover, key: int, time: int) -> None:
        if step.is_blank():
            step.refuse_message(_EMPTY)
            return
        for queue in (self.records, self.overdue):
            earlier, status = queue.find(key)
            if status == UNLABELLED:
                self._refuse(step, queue, earlier, _DUPLICATE)
        number = self._enqueue(step, key, time, UNLABELLED)
        early, status = self.early_labels.find(key)
        if status == LABELLED and (label := self.early_labels.label(early)):
            self.early_labels.remove(early, SETTLED)
            self._complete(step, number, label)
        if step.own_id():
            self._fields.unlabelled += 1
            if self._fields.unlabelled <= STUDIED:
                self._fields.study(step.row())
        if self.records.end in _UNLABELLED_ALERTS and self._has_no_labels():
            self._say_unlabelled(_UNLABELLED_ALERTS[self.records.end], step.row(), step.output)

    def _take_labelled(self, step: Handover, key: int, time: int, is_repeat: bool) -> None:
        """A label, or a record that brings its own."""
        is_awaited = UNLABELLED in (self.records.find(key)[1], self.overdue.find(key)[1])
        if is_awaited or self._is_label(step):
            step.output.labels += 1
            try:
                label = step.label()
            except BadRow as error:
                step.refuse_message(error.problem)
            else:
                self._take_label(step, step.id(), key, label, time, is_repeat)
        elif is_repeat:
            step.output.repeats.append(step.id())
        else:
            self._fields.labelled += 1
            if self.records.waiting:
                self._lateness.newest = self._enqueue(step, key, time, LABELLED)
            else:
                step.release_message()

    def _is_label(self, step: Handover) -> bool:
        if step.is_from_labels():
            return True
        if not step.own_id():
            return False
        if step.is_blank():  # Flat formats cannot omit a field: their labels have empty ones.
            return self.records.end > 0 or not step.row()
        return self._fields.expects_labels and self._fields.is_label(step.row())

    def _take_label(
        self, step: Handover, name: str, key: int, label: LateLabel, time: int, is_repeat: bool
    ) -> None:
        """The latest label stands until its row is learnt. After that nothing changes it."""
        number, status = self.records.find(key)
        overdue, overdue_status = self.overdue.find(key)
        early, early_status = self.early_labels.find(key)
        if status == UNLABELLED:
            self._complete(step, number, label)
        elif overdue_status == UNLABELLED:
            self._complete_overdue(step, overdue, label)
        elif status == LABELLED and self.records.label(number):
            self._correct(step, self.records, number, name, label)
        elif early_status == LABELLED:
            self._correct(step, self.early_labels, early, name, label)
        elif is_repeat:
            step.output.repeats.append(name)
        elif status in (LABELLED, SETTLED):
            step.output.leave_out("late_label")
        elif status == DEAD_LETTERED:
            step.output.refused.append(Refusal(name, [label.source], _ORPHAN))
        else:
            early = self.early_labels.add(key, LABELLED)
            self.early_labels.set_label(early, label)
            self._label_deadlines.add(early, time, self._clock, self.early_labels.head)
            step.hold_label(name, label)

    def _complete(self, step: Handover, number: int, label: LateLabel) -> None:
        step.output.joined += 1
        self.records.set_label(number, label)
        self._fields.has_joined = True
        if self._wait is None:
            self._lateness.observe(number, class_key(label.value))

    def _complete_overdue(self, step: Handover, number: int, label: LateLabel) -> None:
        """It is learnt out of order. A run of such rows, and all before it, is a biased sample."""
        step.output.joined += 1
        self._fields.has_joined = True
        place = self._overdue_numbers[self._overdue_place() + number - self.overdue.head]
        if rows := self._lateness.observe_overdue(place, class_key(label.value)):
            step.suspend(rows)
        self.overdue.remove(number, SETTLED)
        step.release(self.overdue, number, label)

    def _correct(
        self, step: Handover, queue: WaitingQueue, number: int, name: str, label: LateLabel
    ) -> None:
        earlier = queue.label(number)
        if earlier and class_key(earlier.value) == class_key(label.value):
            step.output.repeats.append(name)
        else:
            queue.set_label(number, label)
            step.output.leave_out("corrected_label")

    def _take_back_labels(self, step: Handover) -> None:
        """Labels that came before any record were taken for records, and are in the warm-up."""
        fields, warmup = self._fields, self.learner.warmup
        if not 0 < fields.unlabelled <= STUDIED:
            return
        if step.records.labels[step.at] is None and any(h.id == step.id() for h in warmup.held):
            fields.has_joined = True
        for held in warmup.take_out(
            lambda held: len(held.sources) < 2 and fields.is_label(held.row)
        ):
            key = id_hashes([str(held.id)])
            for queue in self.queues:
                queue.look_up(key)
            number, status = self.records.find(int(key[0]))
            if status == SETTLED:  # That entry was this very label.
                self.records.set_status(number, WITHDRAWN)
            label = LateLabel(held.label, held.user_prediction, held.sources[0], held.score)
            self._take_label(step, str(held.id), int(key[0]), label, held.time, False)

    def _enqueue(self, step: Handover, key: int, time: int, status: int) -> int:
        queue, clock = self.records, self._clock
        number = queue.add(key, status)
        step.enqueue_message()
        clock.observe(time, self._deadlines.wait // 100)
        self._deadlines.add(number, time, clock, queue.head)
        if self._wait:
            self._deadlines.advance(clock.now, queue.end)
        return number

    def _release(self, step: Handover) -> None:
        """Deal with the oldest entries, for as long as their fate is known."""
        queue, overdue, limit = self.records, self.overdue, self.config.max_waiting
        while self._credit and (queue.waiting or overdue.waiting):
            head = queue.head
            status = queue.status(head) if queue.waiting else None
            if status == LABELLED:
                self._settle(step, queue.label(head))
            elif queue.waiting + overdue.waiting > limit or overdue.span + queue.span > 4 * limit:
                oldest = overdue if overdue.waiting else queue
                self._refuse(step, oldest, oldest.head, _CROWDED_OUT)
            elif status is None:
                break
            elif self._wait is None and head < self._lateness.newest - self._lateness.horizon:
                self._pass_over(step)
            elif self._wait is None or head >= self._deadlines.due:
                break
            else:
                self._end_wait(step)
            self._credit -= 1
            if step.released >= _ROWS_AT_ONCE:
                step.flush()
        if self.early_labels.waiting:
            self._end_early_waits(step)

    def _settle(self, step: Handover, label: LateLabel | None) -> None:
        step.release(self.records, self.records.head, label)
        self.records.remove(self.records.head, SETTLED, self._remembered())
        self._lateness.learnt += 1

    def _end_wait(self, step: Handover) -> None:
        if not self._fields.has_joined and self.records.head >= 1000:
            text = (
                f"{self.records.head:,} records have waited for {self.config.label_wait}, and no "
                "label has joined one. Check that labels come, with the records' IDs."
            )
            self._say_once("warning", "no_labels", text, step.output)
        if self.config.default_label is None:
            self._refuse(step, self.records, self.records.head, _EXPIRED)
        else:
            self._settle(step, None)
            step.output.defaulted += 1

    def _pass_over(self, step: Handover) -> None:
        number = self.records.head
        if (unused := self._overdue_place()) > len(self._overdue_numbers) // 2:
            del self._overdue_numbers[:unused]
        self._overdue_numbers.append(number)
        self.overdue.add(self.records.key(number), UNLABELLED)
        self.records.remove(number, SETTLED, self._remembered())
        step.pass_over(number)

    def _end_early_waits(self, step: Handover) -> None:
        queue, deadlines = self.early_labels, self._label_deadlines
        deadlines.advance(self._clock.now, queue.end)
        while queue.waiting and (
            queue.head < deadlines.due or queue.span > self.config.max_waiting
        ):
            self._refuse(step, queue, queue.head, _ORPHAN)

    def _refuse(self, step: Handover, queue: WaitingQueue, number: int, problem: Problem) -> None:
        queue.remove(number, DEAD_LETTERED, self._remembered() if queue is self.records else 0)
        step.refuse(queue, number, problem)

    def _remembered(self) -> int:
        least, most = _REMEMBERED
        return min(max(self.records.waiting, least), most)

    def _overdue_place(self) -> int:
        return len(self._overdue_numbers) - self.overdue.span

    def _has_waited(self, number: int, wait: int) -> bool:
        time = (self.records.log.read([number]).times or [NO_TIME])[0]
        return NO_TIME < time <= self._clock.latest - wait

    def _has_no_labels(self) -> bool:
        """Under `label_wait` that is as expected for a while."""
        has_labels = self._fields.has_joined or self._fields.labelled or self.early_labels.end
        return not (has_labels or self._wait)

    def _say_unlabelled(self, level: Level, row: Row, output: StreamOutput) -> None:
        fields = listed(sorted(name[:MAX_TEXT] for name in named(row)))
        text = (
            f"None of {self.records.end:,} records has a label yet, so nothing is learnt. They "
            f"wait. If they should have one at {quoted(self.label_path)}, set --label; if they "
            "never will, set --task unlabelled. "
            f"The fields are {fields}."
        )
        output.notices.append(Notice(self.learner.name, level, "no_labels", text))

    def _say_once(self, level: Level, code: str, text: str, output: StreamOutput) -> None:
        if code not in self._told:
            self._told.append(code)
            output.notices.append(Notice(self.learner.name, level, code, text))
