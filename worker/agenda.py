"""Gathers a batch's examples and questions, so that the pipeline takes them all in one call."""

from cmdrift.features.rows import pick, row_at, take
from cmdrift.stream.records import Answer, Examples, Questions
from worker.learner import Lesson
from worker.outputs import Predictions
from worker.records import Records, any_of, source_at
from worker.waiting import Waiter


def lesson_of(records: Records, questions: Questions | None = None) -> Lesson:
    """Of records that each bring their own label."""
    examples = Examples(records.features, records.labels, records.ids, records.user_predictions)
    return Lesson(examples, records.batch, records.offsets, questions)


class Agenda:
    """Records are named by their index, and must be added in order."""

    def __init__(self, records: Records) -> None:
        self.records = records
        self._labelled: list[int] = []
        self._completed: dict[int, Waiter] = {}  # by place among the labelled
        self._asking: list[int] = []
        self._turns: list[int] = []
        self._answers: list[Answer] = []

    def ask(self, at: int) -> Waiter:
        records, answer = self.records, Answer()
        self._asking.append(at)
        self._turns.append(len(self._labelled))
        self._answers.append(answer)
        source = source_at(records.batch, records.offsets[at])
        theirs = records.user_predictions[at] if records.user_predictions else None
        return Waiter(source, row_at(records.features, at), answer, theirs)

    def learn(self, at: int, completed: Waiter | None = None) -> None:
        if completed:
            self._completed[len(self._labelled)] = completed
        self._labelled.append(at)

    def lesson(self) -> Lesson:
        records, completed = self.records.take(self._labelled), self._completed
        questions = Questions(take(self.records.features, self._asking), self._turns, self._answers)
        if not completed:
            return lesson_of(records, questions)
        count = len(records.ids)
        rows = [
            completed[at].row if at in completed else row_at(records.features, at)
            for at in range(count)
        ]
        theirs = list(records.user_predictions or [None] * count)
        answers: list[Answer | None] = [None] * count
        for at, waiter in completed.items():
            answers[at] = waiter.answer
            if waiter.user_prediction is not None:
                theirs[at] = waiter.user_prediction
        examples = Examples(rows, records.labels, records.ids, any_of(theirs), answers)
        partners = {at: waiter.source for at, waiter in completed.items()}
        return Lesson(examples, records.batch, records.offsets, questions, partners)

    def answered(self, stream: str) -> list[Predictions]:
        """Once the lesson has been learnt: what was said of the records that lack a label."""
        if not (rows := self._asking):
            return []
        offsets, ids = pick(self.records.offsets, rows), pick(self.records.ids, rows)
        nothing, ours = [None] * len(rows), [answer.label for answer in self._answers]
        return [Predictions(stream, nothing, offsets, ids, nothing, ours, bytes(len(rows)))]
