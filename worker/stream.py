"""One stream of records: predicts those without a label, and joins labels that come later."""

from collections.abc import Iterator
from typing import Self

import msgspec

from cmdrift.engine.monitor import Timer
from cmdrift.features.infer import listed
from cmdrift.features.rows import blank_rows, named, row_at, take
from cmdrift.features.values import MAX_TEXT, Problem, quoted
from cmdrift.numeric.arrays import State
from cmdrift.results import Level, Notice
from cmdrift.state.formats import STREAM
from cmdrift.stream.learner import Course
from cmdrift.stream.reporting import Origin
from worker.agenda import Agenda, lesson_of
from worker.habits import Habits
from worker.learner import Learner
from worker.outbox import Outbox
from worker.outputs import Part, StreamStatus
from worker.records import Records, source_at
from worker.settings import Settings
from worker.waiting import Waiter, WaitingRoom

# After this many records without a single label, say so at this level.
_UNLABELLED_ALERTS: dict[int, Level] = {100: "warning", 1000: "error"}
_EMPTY = Problem("no_features", None, "it has neither features nor a label")
_ORPHAN = Problem("orphan_label", None, "it has only a label, and no record with its ID is waiting")
_EXPIRED = Problem("label_expired", None, "its label did not come in time; see max_waiting")
_DUPLICATE = Problem("duplicate_id", None, "a later record without a label has the same ID")
_EVICTED = Problem("evicted", None, "its stream was evicted while it waited; see max_streams")


class Stream:
    def __init__(self, settings: Settings, origin: Origin, timer: Timer | None) -> None:
        self.origin = origin
        self.offset = origin.first_offset  # of its last record
        self._label_path = settings.records.label or "label"
        self.course = Course(settings.method, settings.fields, origin, timer)
        self._learner = Learner(self.course, self._label_path)
        self._room = WaitingRoom(settings.records.max_waiting)
        self._habits = Habits()

    def apply(self, records: Records, outbox: Outbox) -> None:
        self.offset, features = records.offsets[-1], records.features
        has_bare_labels = isinstance(features, list) and not all(features)
        if not (self._habits.may_be_late(records.ids) or has_bare_labels or None in records.labels):
            self._habits.unmatched += len(records.labels)
            self._learner.learn(lesson_of(records), outbox)
            return
        problems, is_unsure = self._screen(records)
        if not is_unsure:
            self._sort_out(records, problems, outbox)
            return
        for part in self._while_schema_holds(records):
            self._sort_out(part, self._screen(part)[0], outbox)

    def finish(self, outbox: Outbox) -> None:
        self._learner.finish(outbox)
        if self._room.waiters and not self._habits.has_labels and self._habits.unlabelled < 1000:
            self._say_unlabelled("error", outbox)

    def evict(self, outbox: Outbox) -> None:
        self._learner.abandon(_EVICTED, outbox)
        for waiter in self._room.waiters.values():
            outbox.dead_letter(waiter.source, _EVICTED, self.origin.stream)

    def _screen(self, records: Records) -> tuple[dict[int, Problem], bool]:
        """The problems of records without a label, and whether new fields could change those."""
        asking = [at for at, label in enumerate(records.labels) if label is None]
        if not asking:
            return {}, False
        problems, is_unsure = self.course.screen(take(records.features, asking))
        return {asking[row]: problem for row, problem in problems.items()}, is_unsure

    def _while_schema_holds(self, records: Records) -> Iterator[Records]:
        """Parts in which only the last record can change the fields. Apply each before the next."""
        ends = [at + 1 for at, label in enumerate(records.labels) if label is not None]
        start = labelled = 0
        while start < len(records.labels):
            labelled += self.course.rows_to_next_schema()
            stop = ends[labelled - 1] if labelled <= len(ends) else len(records.labels)
            yield records.take(range(start, stop))
            start = stop

    def _sort_out(self, records: Records, problems: dict[int, Problem], outbox: Outbox) -> None:
        """Decide for each record whether it waits, completes another, or stands alone."""
        agenda, blank = Agenda(records), blank_rows(records.features)
        for at, (name, label) in enumerate(zip(records.ids, records.labels, strict=True)):
            if label is not None:
                self._take_labelled(agenda, at, at in blank, outbox)
            elif problem := _EMPTY if at in blank else self._bar_to_waiting(name, problems.get(at)):
                self._dead_letter(records, at, problem, outbox)
            else:
                self._let_wait(name, agenda.ask(at), outbox)
        self._learner.learn(agenda.lesson(), outbox)
        outbox.outputs.predictions += agenda.answered(self.origin.stream)

    def _take_labelled(self, agenda: Agenda, at: int, is_blank: bool, outbox: Outbox) -> None:
        habits, features, name = self._habits, agenda.records.features, agenda.records.ids[at]
        waiter = self._room.waiters.get(name)
        if waiter and waiter.is_completed_by(row := row_at(features, at)):
            habits.note_joined(row, waiter.row)
            agenda.learn(at, self._room.pop(name))
            return
        if is_blank:  # Flat formats cannot omit a field: their bare labels have empty ones.
            is_orphan = habits.unlabelled > 0 or not row_at(features, at)
        else:
            is_orphan = habits.expects_strays and habits.is_bare_label(row_at(features, at))
        if is_orphan:
            self._dead_letter(agenda.records, at, _ORPHAN, outbox)
        else:
            agenda.learn(at)
        habits.note_unmatched(name)

    def _bar_to_waiting(self, name: str, problem: Problem | None) -> Problem | None:
        if problem and not problem.field and self._habits.lets_stranger_wait(name):
            return None
        return problem

    def _let_wait(self, name: str, waiter: Waiter, outbox: Outbox) -> None:
        habits, room = self._habits, self._room
        if name in room.waiters:
            outbox.dead_letter(room.pop(name).source, _DUPLICATE, self.origin.stream)
        room.add(name, waiter)
        habits.note_waiting(waiter.row)
        if habits.unlabelled in _UNLABELLED_ALERTS and not habits.has_labels:
            self._say_unlabelled(_UNLABELLED_ALERTS[habits.unlabelled], outbox)
        while room.is_overfull:
            outbox.dead_letter(room.pop_oldest().source, _EXPIRED, self.origin.stream)

    def _say_unlabelled(self, level: Level, outbox: Outbox) -> None:
        latest = next(reversed(self._room.waiters.values()))
        fields = listed([name[:MAX_TEXT] for name in named(latest.row)])
        text = (
            f"None of {self._habits.unlabelled:,} records has a label at "
            f"{quoted(self._label_path)}, so nothing is learnt. "
            f"Unless labels come later, set --label. The fields are {fields}."
        )
        outbox.outputs.notices.append(Notice(self.origin.stream, level, "no_labels", text))

    def _dead_letter(self, records: Records, at: int, problem: Problem, outbox: Outbox) -> None:
        source = source_at(records.batch, records.offsets[at])
        outbox.dead_letter(source, problem, self.origin.stream)

    def waiting_offsets(self) -> list[int]:
        """Of the records that await their label."""
        return [waiter.source.offset for waiter in self._room.waiters.values()]

    def status(self) -> StreamStatus:
        course = self.course
        engine, intake, recent = course.engine, course.intake, course.ledger.recent_score()
        return StreamStatus(
            position=course.ledger.end,
            offset=self.offset,
            warmup=min(1.0, (course.ledger.end + len(course.held)) / course.config.warmup),
            awaiting_label=len(self._room.waiters),
            accuracy=recent.accuracy,
            user_accuracy=recent.user_accuracy,
            sample_size=len(engine.sample_rows().positions) if engine else 0,
            version=engine.version if engine else 0,
            open_episodes=engine.open_episodes if engine else 0,
            missing_values=intake.watch.missing if intake else 0,
            absent_fields=intake.watch.absent() if intake else [],
        )

    def snapshot(self) -> Part:
        state = {
            "origin": self.origin,
            "offset": self.offset,
            "learner": self._learner.state(),
            "waiting": self._room.state(),
            "habits": msgspec.to_builtins(self._habits, order="deterministic"),
        }
        engine = self._engine_state(state)
        w_p, w_c = (STREAM.encode({name: engine.pop(name, None)}) for name in ("w_p", "w_c"))
        return Part(self.origin.stream, w_p, w_c, STREAM.encode(state))

    @classmethod
    def restore(cls, settings: Settings, part: Part, timer: Timer | None) -> Self:
        state = STREAM.decode(part.model, part.w_p, part.w_c)
        with STREAM.reading():
            cls._engine_state(state).update(w_p=state["w_p"], w_c=state["w_c"])
            stream = cls(settings, Origin(*state["origin"]), timer)
            stream.offset = state["offset"]
            stream._learner.restore(state["learner"])
            stream._room.restore(state["waiting"])
            stream._habits = msgspec.convert(state["habits"], Habits)
        return stream

    @staticmethod
    def _engine_state(state: State) -> State:
        return state["learner"]["course"]["engine"] or {}
