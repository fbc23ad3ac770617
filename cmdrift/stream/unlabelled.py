"""Records without a label, each predicted once the labelled records before it have been learnt."""

from bisect import bisect_left

from cmdrift.features.encoder import Encoded, Encoder
from cmdrift.features.rows import named, pick, row_at, take
from cmdrift.features.values import Problem
from cmdrift.numeric.arrays import Floats
from cmdrift.results import Label, Predictions
from cmdrift.stream.output import Refusal, StreamOutput
from cmdrift.stream.records import Records, WaitingRecord


class UnlabelledRecords:
    """Each is encoded once, unless the schema grows between `screen` and its turn."""

    def __init__(self, records: Records) -> None:
        self.records = records
        self.problems: dict[int, Problem] = {}  # by row
        self.waiting: dict[int, WaitingRecord] = {}  # by row, of those that the join keeps
        self._predictions: list[Label | None] = [None] * len(records.offsets)
        self._screened: Encoded | None = None
        self._done = 0

    def screen(self, encoder: Encoder) -> bool:
        """Find all `problems` now. Return whether they hold whatever fields may be added."""
        features = self.records.features
        self._screened = encoded = encoder.encode(features)
        self.problems = encoded.problems
        new_fields = (encoder.new_fields(named(row_at(features, at))) for at in encoded.novel)
        return all(problem.field for problem in self.problems.values()) and not any(new_fields)

    def advance(self, offset: float) -> range:
        """The rows before an offset, from where the last call stopped."""
        start, self._done = self._done, bisect_left(self.records.offsets, offset, self._done)
        return range(start, self._done)

    def values(self, rows: range, encoder: Encoder) -> Floats:
        if self._screened and self._screened.values.shape[1] == encoder.width:
            return self._screened.values[rows.start : rows.stop]
        encoded = encoder.encode(take(self.records.features, rows))
        for at, problem in encoded.problems.items():
            self.problems.setdefault(rows[at], problem)
        return encoded.values

    def set_predictions(self, rows: range, labels: list[Label | None]) -> None:
        for row, label in zip(rows, labels, strict=True):
            if row not in self.problems:
                self._predictions[row] = label
                if row in self.waiting:
                    self.waiting[row].prediction = label

    def report(self, stream: str, output: StreamOutput) -> None:
        """Give the predictions, and refuse the rows that have a problem and do not wait."""
        records, refused = self.records, self.problems.keys() - self.waiting.keys()
        for at in sorted(refused):
            output.refused.append(Refusal(records.ids[at], records.sources(at), self.problems[at]))
        if rows := [at for at in range(len(records.offsets)) if at not in refused]:
            offsets, ids = pick(records.offsets, rows), pick(records.ids, rows)
            ours, nothing = pick(self._predictions, rows), [None] * len(rows)
            run = Predictions(stream, nothing, offsets, ids, nothing, ours, bytes(len(rows)))
            output.runs.append(run)
