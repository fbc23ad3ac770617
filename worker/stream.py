"""One stream of records: predicts those without a label, and joins labels that come later."""

from typing import Literal, Self

from cmdrift import codec
from cmdrift.arrays import State
from cmdrift.course import Course
from cmdrift.features.infer import listed
from cmdrift.features.rows import blank_rows, named, row_at, take
from cmdrift.features.values import MAX_TEXT, Problem, quoted
from cmdrift.reporting import Origin
from cmdrift.results import Notice
from cmdrift.watch import Timer
from worker.agenda import Agenda, lesson_of
from worker.learner import Learner
from worker.outbox import Outbox
from worker.outputs import Part, StreamStatus
from worker.records import Records, source_at
from worker.settings import Settings
from worker.waiting import Waiter, WaitingRoom

# After this many records without a single label, say so at this level.
_UNLABELLED_ALERTS: dict[int, Literal["warning", "error"]] = {100: "warning", 1000: "error"}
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
        self._unlabelled = 0  # records so far
        self._has_labels = self._has_joined = False

    def apply(self, records: Records, outbox: Outbox) -> None:
        self.offset, features = records.offsets[-1], records.features
        has_bare_labels = isinstance(features, list) and not all(features)
        if self._unlabelled or has_bare_labels or None in records.labels:
            self._sort_out(records, outbox)
        else:
            self._has_labels = True
            self._learner.learn(lesson_of(records), outbox)

    def finish(self, outbox: Outbox) -> None:
        self._learner.finish(outbox)
        if self._room.waiters and not self._has_labels and self._unlabelled < 1000:
            self._say_unlabelled("error", outbox)

    def evict(self, outbox: Outbox) -> None:
        self._learner.abandon(_EVICTED, outbox)
        for waiter in self._room.waiters.values():
            outbox.dead_letter(waiter.source, _EVICTED, self.origin.stream)

    def _sort_out(self, records: Records, outbox: Outbox) -> None:
        """Decide for each record whether it waits, completes another, or stands alone."""
        count = len(records.labels)
        asking = [at for at, label in enumerate(records.labels) if label is None]
        found, is_unsure = self.course.screen(take(records.features, asking))
        if is_unsure and 0 < len(asking) < count:
            # Who may wait depends on the schema, which a label among these may change.
            for half in (range(count // 2), range(count // 2, count)):
                self._sort_out(records.take(half), outbox)
            return
        blank, agenda = blank_rows(records.features), Agenda(records)
        problems = {asking[row]: problem for row, problem in found.items()}
        for at, label in enumerate(records.labels):
            if label is not None:
                self._take_labelled(agenda, at, at in blank, outbox)
            elif problem := self._bar_to_waiting(problems.get(at), at in blank):
                self._dead_letter(records, at, problem, outbox)
            else:
                self._let_wait(records.ids[at], agenda.ask(at), outbox)
        self._learner.learn(agenda.lesson(), outbox)
        outbox.outputs.predictions += agenda.answered(self.origin.stream)

    def _take_labelled(self, agenda: Agenda, at: int, is_blank: bool, outbox: Outbox) -> None:
        self._has_labels, records = True, agenda.records
        waiter = self._room.waiters.get(records.ids[at])
        if waiter and waiter.is_completed_by(row_at(records.features, at)):
            self._has_joined = True
            agenda.learn(at, self._room.pop(records.ids[at]))
        # Flat formats cannot omit a field: their label-only records have empty ones.
        elif is_blank and (self._unlabelled or not row_at(records.features, at)):
            self._dead_letter(records, at, _ORPHAN, outbox)
        else:
            agenda.learn(at)

    def _bar_to_waiting(self, problem: Problem | None, is_blank: bool) -> Problem | None:
        if is_blank:
            return _EMPTY
        # Renamed features can only be taken up if their records may wait for a label.
        return problem if problem and (problem.field or not self._has_joined) else None

    def _let_wait(self, name: str, waiter: Waiter, outbox: Outbox) -> None:
        if name in self._room.waiters:
            outbox.dead_letter(self._room.pop(name).source, _DUPLICATE, self.origin.stream)
        self._room.add(name, waiter)
        self._unlabelled += 1
        if not self._has_labels and self._unlabelled in _UNLABELLED_ALERTS:
            self._say_unlabelled(_UNLABELLED_ALERTS[self._unlabelled], outbox)
        while self._room.is_overfull:
            outbox.dead_letter(self._room.pop_oldest().source, _EXPIRED, self.origin.stream)

    def _say_unlabelled(self, level: Literal["warning", "error"], outbox: Outbox) -> None:
        latest = next(reversed(self._room.waiters.values()))
        fields = listed([name[:MAX_TEXT] for name in named(latest.row)])
        text = (
            f"None of {self._unlabelled:,} records has a label at {quoted(self._label_path)}, so "
            f"nothing is learnt. Unless labels come later, set --label. The fields are {fields}."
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
            "labels": [self._unlabelled, self._has_labels, self._has_joined],
        }
        engine = self._engine_state(state)
        w_p, w_c = (codec.encode({name: engine.pop(name, None)}) for name in ("w_p", "w_c"))
        return Part(self.origin.stream, w_p, w_c, codec.encode(state))

    @classmethod
    def restore(cls, settings: Settings, part: Part, timer: Timer | None) -> Self:
        state = codec.decode(part.model)
        cls._engine_state(state).update(codec.decode(part.w_p) | codec.decode(part.w_c))
        stream = cls(settings, Origin(*state["origin"]), timer)
        stream.offset = state["offset"]
        stream._learner.restore(state["learner"])
        stream._room.restore(state["waiting"])
        stream._unlabelled, stream._has_labels, stream._has_joined = state["labels"]
        return stream

    @staticmethod
    def _engine_state(state: State) -> State:
        return state["learner"]["course"]["engine"] or {}
