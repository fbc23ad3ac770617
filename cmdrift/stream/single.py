"""Rows that come one to a call, where the work around the engine would outweigh the engine's."""

from typing import Any

import numpy as np

from cmdrift.engine.output import EngineOutput
from cmdrift.features.rows import Row
from cmdrift.results import Label, Predictions
from cmdrift.stream.learner import StreamLearner
from cmdrift.stream.output import StreamOutput
from cmdrift.stream.records import Records
from cmdrift.stream.scores import mark_of

Learnt = tuple[Label, Label, int, int, int, int]
"""A row's prediction and label, their codes, its position and its offset."""


def run_of(stream: str, learnt: Learnt) -> Predictions:
    prediction, label, predicted, code, position, offset = learnt
    marks, offsets = bytes([mark_of(predicted, code)]), [offset]
    columns: Any = offsets, offsets, [label], [prediction], marks, offsets, None, None
    return Predictions(stream, [position], *columns)


class SingleRows:
    """Gives the engine each row at once, and the rest of the learner a run of them later.

    It takes only rows that are good, of a known class, and can bring no notice and no change of
    schema. Each is named by its offset. The learner may predict at any time, but `catch_up` must
    come before any other use of it.
    """

    def __init__(self, learner: StreamLearner) -> None:
        self.learner = learner
        self.rows: list[Row] = []
        self._labels: list[Label] = []
        self._predictions: list[int] = []
        self._first = self._start = self._room = 0  # the first row's offset and position

    def learn(
        self, row: Row, label: Label, offset: int
    ) -> tuple[Learnt, EngineOutput | None] | None:
        """None, with nothing done, for a row that it does not take.

        If the engine has found anything, that must go to `hand_over`.
        """
        if len(self.rows) == self._room:
            learner = self.catch_up()
            self._first, self._start, self._room = offset, learner.position, learner.plain_rows()
        schema, engine = self.learner.host.schema, self.learner.host.engine
        if not (self._room and schema and engine) or (code := schema.classes.code(label)) is None:
            return None
        if (values := schema.encoder.encode_whole(row)) is None:
            encoded = schema.encoder.encode([row])
            if schema.odd_rows(encoded, self.learner.host.marks_gaps):
                return None
            values = encoded.values
        position = self._start + len(self.rows)
        predicted, found = engine.learn_one(values, code)
        self.rows.append(row)
        self._labels.append(label)
        self._predictions.append(predicted)
        is_news = found and (found.readings or found.transitions or found.publications)
        learnt = schema.classes.labels[predicted], label, predicted, code, position, offset
        return learnt, found if is_news else None

    def catch_up(self) -> StreamLearner:
        if self.rows:
            self.hand_over(EngineOutput(np.empty(0)), StreamOutput())
        self._room = 0
        return self.learner

    def hand_over(self, found: EngineOutput, output: StreamOutput) -> None:
        found.predictions, count = np.array(self._predictions), len(self.rows)
        offsets = range(self._first, self._first + count)
        records = Records(offsets, offsets, self.rows, self._labels, None, [b""] * count)
        self.rows, self._labels, self._predictions, self._room = [], [], [], 0
        self.learner.account_for(records, found, output)
