"""One stream of records: predicts those without a label, and joins labels that come later."""

from itertools import groupby
from typing import Literal, Self

from cmdrift import codec
from cmdrift.arrays import State
from cmdrift.course import Course, Examples
from cmdrift.features.infer import listed
from cmdrift.features.rows import blank_rows, named, row_at
from cmdrift.features.values import MAX_TEXT, Problem, quoted
from cmdrift.reporting import Origin
from cmdrift.results import Notice
from cmdrift.watch import Timer
from worker.learner import Learner
from worker.outbox import Outbox
from worker.outputs import Batch, Part, Predictions, StreamStatus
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
        self.offset = records.offsets[-1]
        if None not in records.labels:
            self._take_labelled(records, outbox)
            return
        start = 0
        for lacking, group in groupby(records.labels, lambda label: label is None):
            run = records.take(range(start, start := start + len(list(group))))
            (self._take_unlabelled if lacking else self._take_labelled)(run, outbox)

    def finish(self, outbox: Outbox) -> None:
        """The input has ended: settle the warm-up with the rows that there are."""
        self._learner.learn(Examples([], [], []), Batch([], [], [], []), [], outbox)
        if self._room.waiters and not self._has_labels and self._unlabelled < 1000:
            self._say_unlabelled("error", outbox)

    def evict(self, outbox: Outbox) -> None:
        self._learner.abandon(_EVICTED, outbox)
        for waiter in self._room.waiters.values():
            outbox.dead_letter(waiter.source, _EVICTED, self.origin.stream)

    def _take_labelled(self, records: Records, outbox: Outbox) -> None:
        self._has_labels = True
        features = records.features
        if self._unlabelled:
            # Flat formats cannot omit a field: their label-only records have empty ones.
            bare = blank_rows(features)
        elif isinstance(features, list) and not all(features):
            bare = {at for at, row in enumerate(features) if not row}
        else:
            self._learn(records, outbox)
            return
        waiters, joined = self._room.waiters, {}
        for at, name in enumerate(records.ids):
            if name in waiters and waiters[name].is_completed_by(row_at(features, at)):
                joined[at] = self._room.pop(name)
        rows = [at for at in range(len(records.ids)) if at in joined or at not in bare]
        for at in sorted(bare - joined.keys()):
            self._dead_letter(records, at, _ORPHAN, outbox)
        for is_late, group in groupby(rows, joined.__contains__):
            run = list(group)
            if is_late:
                self._join(records.take(run), [joined[at] for at in run], outbox)
            else:
                self._learn(records.take(run), outbox)

    def _learn(self, records: Records, outbox: Outbox) -> None:
        examples = Examples(records.features, records.labels, records.ids, records.user_predictions)
        self._learner.learn(examples, records.batch, records.offsets, outbox)

    def _join(self, labels: Records, waiters: list[Waiter], outbox: Outbox) -> None:
        self._has_joined = True
        sources, rows, ours, theirs = map(list, zip(*waiters, strict=True))
        for at, guess in enumerate(labels.user_predictions or ()):
            theirs[at] = guess if theirs[at] is None else theirs[at]
        any_theirs = theirs.count(None) < len(theirs)
        examples = Examples(rows, labels.labels, labels.ids, theirs if any_theirs else None, ours)
        self._learner.learn(examples, labels.batch, labels.offsets, outbox, sources)

    def _take_unlabelled(self, records: Records, outbox: Outbox) -> None:
        guesses, problems = self.course.predict(records.features)
        blank, rows, stream = blank_rows(records.features), [], self.origin.stream
        for at, name in enumerate(records.ids):
            if problem := _EMPTY if at in blank else problems.get(at):
                guesses[at] = None
                # Renamed features can only be taken up if their records may wait for a label.
                if at in blank or problem.field or not self._has_joined:
                    self._dead_letter(records, at, problem, outbox)
                    continue
            if name in self._room.waiters:
                outbox.dead_letter(self._room.pop(name).source, _DUPLICATE, stream)
            source = source_at(records.batch, records.offsets[at])
            theirs = records.user_predictions[at] if records.user_predictions else None
            self._room.add(name, Waiter(source, row_at(records.features, at), guesses[at], theirs))
            rows.append(at)
            self._unlabelled += 1
            if not self._has_labels and self._unlabelled in _UNLABELLED_ALERTS:
                self._say_unlabelled(_UNLABELLED_ALERTS[self._unlabelled], outbox)
            for waiter in self._room.expire():
                outbox.dead_letter(waiter.source, _EXPIRED, stream)
        if rows:
            kept, nothing = records.take(rows), [None] * len(rows)
            ours, marks = [guesses[at] for at in rows], bytes(len(rows))
            outbox.outputs.predictions.append(
                Predictions(stream, nothing, kept.offsets, kept.ids, nothing, ours, marks)
            )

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
