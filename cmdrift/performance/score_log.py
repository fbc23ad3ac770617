"""The latest scores of a stream's labelled rows, or of those that came without a label."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

from cmdrift.features.values import to_number
from cmdrift.numeric.arrays import State
from cmdrift.performance.meaning import Entry
from cmdrift.performance.rows import ScoredRows
from cmdrift.performance.scores import numbers_of
from cmdrift.state.storage import restored, state_of

_KEPT_NUMBERS, _KEPT_ROWS = 120_000, (5_000, 30_000)
# A number outside 0 to 1 adds this much doubt, and one inside takes 1 off. So where more than a
# quarter are outside, as logits or percents are, the rest don't pass for probabilities either.
_DOUBT_STEP, _DOUBTFUL, _MOST_DOUBT = 3, 30, 100
# A prediction between 0 and 1 earns this many exact 0s and 1s the right to count as scores.
_CREDIT_STEP, _MOST_CREDIT = 20, 1000


def is_probability(prediction: Any) -> bool:
    """Whether a prediction can only be a score, given that labels are no fractions."""
    return 0 < (to_number(prediction) or 0) < 1


@dataclass
class Sieve:
    """Passes the scores that are probabilities."""

    doubt: int = 0
    credit: int = 0

    def preview(self, predictions: Sequence[Any]) -> None:
        if sum(map(is_probability, predictions)) > 1:
            self.credit = len(predictions)

    def may_pass(self, scores: Sequence[Any] | None, predictions: Sequence[Any] | None) -> bool:
        if scores or not predictions:
            return bool(scores)
        return self.credit > 0 or any(map(is_probability, set(predictions)))

    def passed(self, entries: Iterable[Entry], refuse: Callable[[str], None]) -> list[Entry]:
        """A probability in place of the prediction becomes the score."""
        kept = []
        for entry in entries:
            position, score, label, prediction, weight = entry
            if is_prediction := score is None:
                if (score := self._from_prediction(prediction)) is None:
                    continue
                entry = position, score, label, None, weight
            if type(score) is str:
                refuse(score)
            elif not (type(score) is float and 0 <= score <= 1) and (
                outside := [number for number in numbers_of(score) if not 0 <= number <= 1]
            ):
                self.doubt = min(self.doubt + _DOUBT_STEP, _MOST_DOUBT)
                if not is_prediction:  # which has a warning of its own
                    refuse(f"{outside[0]:g}")
            elif self.doubt:
                self.doubt -= 1
                kept += [entry] * (self.doubt < _DOUBTFUL)
            else:
                kept.append(entry)
        return kept

    def _from_prediction(self, prediction: Any) -> float | None:
        number = None if prediction is None else to_number(prediction)
        if number is None or number != number:
            return None
        if 0 < number < 1:
            self.credit = min(self.credit + _CREDIT_STEP, _MOST_CREDIT)
        elif self.credit:
            self.credit -= 1
        else:
            return None
        return number


@dataclass
class ScoreLog:
    """Only the last `kept` positions before any moment count, so batches change nothing."""

    sieve: Sieve = field(default_factory=Sieve)
    first: int = -1  # the position of the first score
    kept: int = 0  # set by that score, as wide ones take more room
    end: int = 0
    promised: int = -1  # the position since which a setting has named a score
    unread: list[Entry] = field(default_factory=list, init=False)  # while their meaning is unclear
    _parts: list[ScoredRows] = field(default_factory=list, init=False)

    def sift(
        self,
        scores: Sequence[Any] | None,
        labels: Sequence[Any],
        predictions: Sequence[Any] | None,
        weights: Iterable[float],
        refuse: Callable[[str], None],
    ) -> list[Entry]:
        """The entries of the next rows that have a usable score."""
        positions = range(self.end, self.end + len(labels))
        self.end = positions.stop
        if not self.sieve.may_pass(scores, predictions):
            return []
        columns = scores or repeat(None), labels, predictions or repeat(None), weights
        entries = self.sieve.passed(zip(positions, *columns, strict=False), refuse)
        if entries and not self.kept:
            self.first, score, *_ = entries[0]
            least, most = _KEPT_ROWS
            self.kept = min(max(_KEPT_NUMBERS // len(numbers_of(score)), least), most)
        return entries

    def add(self, rows: ScoredRows) -> None:
        self._parts.append(rows)

    def rows(self, end: int) -> ScoredRows:
        """Those that count at a position. Something must have been added."""
        if len(self._parts) > 1:
            self._parts = [ScoredRows.joined(self._parts)]
        return self._parts[0].between(end - self.kept, end)

    def added(self) -> ScoredRows:
        """The last that were added, perhaps with earlier ones."""
        return self._parts[-1]

    def entries(self, end: int) -> list[Entry]:
        return [entry for entry in self.unread if end - self.kept <= entry[0] < end]

    def tidy(self) -> None:
        """Between batches."""
        outdated = self.end - self.kept * 5 // 4
        if self.unread and self.unread[0][0] < outdated:
            self.unread = self.entries(self.end)
        if len(self._parts) > 100 or (
            self._parts and min(self._parts[0].positions[:1], default=self.end) < outdated
        ):
            self._parts = [ScoredRows.joined([self.rows(self.end)])]

    def state(self) -> State:
        rows = state_of(self.rows(self.end)) if self._parts else None
        return {**state_of(self), "unread": json.dumps(self.entries(self.end)), "rows": rows}

    @staticmethod
    def from_state(state: State) -> "ScoreLog":
        log = restored(ScoreLog, state)
        log.unread = list(map(tuple, json.loads(state["unread"])))
        log._parts = [restored(ScoredRows, state["rows"])] if state["rows"] else []
        return log
