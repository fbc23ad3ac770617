"""What a stream is fed: labelled examples, and between them questions that have no label."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cmdrift.features.rows import Features, pick, take
from cmdrift.features.values import Problem
from cmdrift.results import Id, Label


@dataclass(slots=True)
class Answer:
    """Filled in when its question's turn comes, so an example of the same call can refer to it."""

    label: Label | None = None  # None: there was no model, or the row has a problem
    problem: Problem | None = None


class Examples(NamedTuple):
    features: Features
    labels: list[Any]
    ids: Sequence[Id]
    user_predictions: list[Any] | None = None
    answers: list[Answer | None] | None = None  # given to those that came before their labels

    def take(self, rows: range | list[int]) -> "Examples":
        if len(rows) == len(self.labels):
            return self
        columns: list[Any] = [column and pick(column, rows) for column in self[1:]]
        return Examples(take(self.features, rows), *columns)


class Questions(NamedTuple):
    features: Features
    turns: list[int]  # how many of the examples come before each
    answers: list[Answer]

    def following(self, examples: range) -> "Questions | None":
        """Those that come right after one of these examples. Example -1 is the start."""
        first, end = (bisect_right(self.turns, edge) for edge in (examples.start, examples.stop))
        if first == end:
            return None
        rows = range(first, end)
        return Questions(take(self.features, rows), self.turns[first:end], self.answers[first:end])

    def fill_in(self, labels: list[Label | None], problems: dict[int, Problem]) -> None:
        for answer, label in zip(self.answers, labels, strict=True):
            answer.label = label
        for row, problem in problems.items():
            self.answers[row].label, self.answers[row].problem = None, problem
