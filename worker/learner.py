"""Feeds one stream's labelled records to its pipeline, and accounts for what comes back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cmdrift.features.monitor import PATIENCE
from cmdrift.features.rows import pick
from cmdrift.features.values import Problem
from cmdrift.numeric.arrays import State
from cmdrift.results import Notice
from cmdrift.stream.learner import Course, Step
from cmdrift.stream.records import Examples, Questions
from worker.messages import model_key, split_update
from worker.outbox import Outbox
from worker.outputs import Batch, Predictions
from worker.records import Source, source_at, timestamp_at

_LABEL_CAUSES = ("bad_label", "too_many_classes", "continuous_target")


class Lesson(NamedTuple):
    """Examples with their records. For a late label, that is the label's."""

    examples: Examples
    batch: Batch
    offsets: Sequence[int]
    questions: Questions | None = None
    partners: dict[int, Source] | None = None  # by example, the record that waited for it


class Learner:
    def __init__(self, course: Course, label_path: str) -> None:
        self.course = course
        self._name = course.origin.stream
        self._label_path = label_path
        # The records of each row that the course holds: two for a joined pair, the label's last.
        self._held: list[list[Source]] = []
        self._model_keys: list[bytes] = []
        self._refused_in_a_row = 0

    def learn(self, lesson: Lesson, outbox: Outbox) -> None:
        held = self.course.held[:]
        self._account(self.course.feed(lesson.examples, lesson.questions), held, lesson, outbox)

    def finish(self, outbox: Outbox) -> None:
        """The input has ended: settle the warm-up with the rows that there are."""
        held, nothing = self.course.held[:], Lesson(Examples([], [], []), Batch([], [], [], []), [])
        self._account(self.course.finish(), held, nothing, outbox)

    def _account(self, step: Step, held: list[Any], lesson: Lesson, outbox: Outbox) -> None:
        """`held` is what the course held before the lesson."""
        examples, batch, offsets, _, partners = lesson
        ids, labels, earlier = examples.ids, examples.labels, self._held

        def sources(row: int) -> list[Source]:
            if row < len(held):
                return earlier[row]
            own = source_at(batch, offsets[at := row - len(held)])
            return [partners[at], own] if partners and at in partners else [own]

        rows = range(len(held) + len(offsets))
        if not step.settled:
            self._held += map(sources, rows[len(held) :])
            return
        self._held = list(map(sources, rows[step.settled :]))
        learnt: range | list[int] = rows[: step.settled]
        if step.problems:
            learnt = [row for row in learnt if row not in step.problems]
            self._refuse(step, {row: sources(row) for row in sorted(step.problems)}, outbox)
        else:
            self._refused_in_a_row = 0

        outbox.counts.applied += len(learnt)
        if held or partners:
            pairs = {row for row, records in enumerate(earlier) if len(records) > 1}
            pairs.update(len(held) + at for at in partners or ())
            outbox.counts.applied += len(pairs.intersection(learnt))
        all_offsets = offsets
        if held:
            all_offsets = [*(pair[-1].offset for pair in earlier), *offsets]
            labels = [*(label for _, label, _, _ in held), *labels]
            ids = [*(name for _, _, name, _ in held), *ids]
        predictions = Predictions(
            self._name,
            range(step.start, step.start + len(learnt)),
            pick(all_offsets, learnt),
            pick(ids, learnt),
            pick(labels, learnt),
            step.predictions,
            step.marks,
            all_offsets[step.released - 1] if step.released else -1,
        )
        self._report(step, predictions, batch, outbox)

    def abandon(self, problem: Problem, outbox: Outbox) -> None:
        """Dead-letter the held rows, and withdraw the model."""
        for pair in self._held:
            for source in pair:
                outbox.dead_letter(source, problem, self._name)
        outbox.outputs.obsolete += self._model_keys

    def _refuse(self, step: Step, refused: dict[int, list[Source]], outbox: Outbox) -> None:
        previous = -1
        for row, sources in refused.items():
            problem = step.problems[row]
            if problem.cause in _LABEL_CAUSES:
                problem = problem._replace(field=self._label_path)
            for source in sources:
                outbox.dead_letter(source, problem, self._name)
            # Rows refused by a failed warm-up have had their own notice.
            in_a_row = row == previous + 1 and row >= step.released
            self._refused_in_a_row = self._refused_in_a_row + 1 if in_a_row else 1
            previous = row
            if self._refused_in_a_row == PATIENCE:
                text = (
                    f"{PATIENCE} records in a row were dead-lettered, the last because "
                    f"{problem.detail}. If the records changed for good, reset the stream."
                )
                step.notices.append(Notice(self._name, "error", "all_refused", text))
        if previous < step.settled - 1:
            self._refused_in_a_row = 0

    def _report(self, step: Step, predictions: Predictions, batch: Batch, outbox: Outbox) -> None:
        outputs = outbox.outputs
        if step.marks:
            outputs.predictions.append(predictions)
        for event in step.events:
            event.offset = predictions.offsets[event.position - step.start]
            event.timestamp = timestamp_at(batch, event.offset)
            outputs.events.append(event)
        for update in step.model_updates:
            parts = split_update(update)
            outputs.models += parts
            outputs.obsolete += self._model_keys
            self._model_keys = list(map(model_key, parts))
        for reading in step.readings:
            outputs.readings.append((self._name, reading))
        outputs.regions += step.regions
        outputs.views += step.views
        outputs.notices += step.notices

    def state(self) -> State:
        return {
            "course": self.course.state(),
            "held": self._held,
            "model_keys": self._model_keys,
            "refused_in_a_row": self._refused_in_a_row,
        }

    def restore(self, state: State) -> None:
        self.course.restore(state["course"])
        self._held = [[Source(*source) for source in pair] for pair in state["held"]]
        self._model_keys, self._refused_in_a_row = state["model_keys"], state["refused_in_a_row"]
