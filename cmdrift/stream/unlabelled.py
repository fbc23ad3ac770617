"""Records without a label, each predicted once the labelled rows before it have been learnt."""

from bisect import bisect_right

from cmdrift.features.encoder import Encoder
from cmdrift.features.rows import take
from cmdrift.features.values import Problem
from cmdrift.numeric.arrays import Floats
from cmdrift.results import Label, Predictions
from cmdrift.stream.records import Records


class UnlabelledRecords:
    def __init__(self, records: Records, is_watched: bool = True) -> None:
        self.records, self.is_watched = records, is_watched
        self.problems: dict[int, Problem] = {}  # by row, of those that could not be predicted
        self._predictions: list[Label | None] = [None] * len(records.offsets)
        self._done = 0

    def advance(self, turn: float) -> range:
        """The rows up to and at a turn, from where the last call stopped."""
        start, self._done = self._done, bisect_right(self.records.order, turn, self._done)
        return range(start, self._done)

    def values(self, rows: range, encoder: Encoder) -> Floats:
        encoded = encoder.encode(take(self.records.features, rows))
        self.problems |= {rows[at]: problem for at, problem in encoded.problems.items()}
        return encoded.values

    def set_predictions(self, rows: range, labels: list[Label | None]) -> None:
        arrivals = self.records.arrivals
        for row, label in zip(rows, labels, strict=True):
            if row not in self.problems:
                self._predictions[row] = label
                if arrivals and (arrival := arrivals[row]):
                    arrival.prediction = label

    def run(self, stream: str) -> Predictions:
        records, nothing = self.records, [None] * len(self._predictions)
        columns = records.ids, nothing, self._predictions, bytes(len(nothing)), records.order
        return Predictions(
            stream, nothing, records.offsets, *columns, records.times, records.origins
        )
