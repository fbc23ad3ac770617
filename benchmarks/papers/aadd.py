"""The AADD paper's experiment: SEA in 200 batches of 250 rows, with three changes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.papers.nse import LearnNSE
from benchmarks.papers.streams import Plan
from benchmarks.papers.tables import Table
from cmdrift.estimators import AADDClassifier
from cmdrift.generators import sea
from cmdrift.learners.bayes import NaiveBayes, absorb, log_odds
from cmdrift.numeric.arrays import Floats, Ints
from cmdrift.numeric.neighbors import Points, as_columns

THRESHOLDS = (8, 9, 7.5, 9.5)
STEPS, BATCH = 200, 250
CHANGES = (50, 100, 150)
PROMPT = 3  # steps from a change on that count as its aftermath


class Step(NamedTuple):
    """A noisy batch to learn, and a clean one of the same concept to predict."""

    X: Floats
    y: Ints
    X_test: Floats
    y_test: Ints

    @property
    def points(self) -> Points:
        return Points(as_columns(self.X), self.y)


class Outcome(NamedTuple):
    predictions: list[Ints]
    alarms: list[int] | None = None  # steps


def steps_of(seed: int) -> list[Step]:
    train = sea(STEPS * BATCH, THRESHOLDS, seed=2 * seed)
    test = sea(STEPS * BATCH, THRESHOLDS, noise=0, seed=2 * seed + 1)
    batches = (np.split(array, STEPS) for array in (*train, *test))
    return [Step(*parts) for parts in zip(*batches, strict=True)]


def aadd(steps: list[Step], guard: float | None) -> Outcome:
    model = AADDClassifier(BATCH, guard=guard)
    predictions = [model.partial_fit(step.X, step.y).predict(step.X_test) for step in steps]
    return Outcome(predictions, [i for i, told in enumerate(model.verdicts_) if told == "change"])


def informed_bayes(steps: list[Step]) -> Outcome:
    predictions = []
    for number, step in enumerate(steps):
        if number in (0, *CHANGES):
            model = NaiveBayes.untrained(step.X.shape[1], 2)
        absorb(model, step.points)
        predictions.append(log_odds(model, as_columns(step.X_test)).argmax(axis=0))
    return Outcome(predictions)


def learn_nse(steps: list[Step]) -> Outcome:
    model, predictions = LearnNSE(2), []
    for step in steps:
        model.learn(step.points)
        predictions.append(model.predict(as_columns(step.X_test)))
    return Outcome(predictions)


METHODS: dict[str, Callable[[list[Step]], Outcome]] = {
    "AADD as published": partial(aadd, guard=0),
    "AADD with our guard": partial(aadd, guard=None),
    "Naive Bayes, told the drift points": informed_bayes,
    "Learn++.NSE": learn_nse,
}


def _alarm_counts(outcomes: list[Outcome]) -> list[str]:
    if outcomes[0].alarms is None:
        return ["", ""]
    caught = other = 0
    for outcome in outcomes:
        delays = np.subtract.outer(np.array(outcome.alarms), CHANGES)
        is_prompt = (delays >= 0) & (delays < PROMPT)
        caught += is_prompt.any(axis=0).sum()
        other += (~is_prompt.any(axis=1)).sum()
    return [f"{count / len(outcomes):.1f}" for count in (caught, other)]


def sea_experiment(plan: Plan) -> Table:
    runs = [steps_of(seed) for seed in plan.seeds()]
    truth = np.array([[step.y_test for step in steps] for steps in runs])
    rows = []
    for name, method in METHODS.items():
        outcomes = [method(steps) for steps in runs]
        by_step = (truth == [outcome.predictions for outcome in outcomes]).mean(axis=(0, 2))
        scores = [by_step.mean(), *(by_step[at : at + PROMPT].mean() for at in CHANGES)]
        rows.append([name, *(f"{score:.4f}" for score in scores), *_alarm_counts(outcomes)])
    after = ["After 8→9", "After 9→7.5", "After 7.5→9.5"]
    return Table(
        "AADD on SEA",
        ["Method", "Accuracy", *after, "Changes caught, of 3", "Other alarms"],
        rows,
        f"The mean of {plan.repeats} runs. “After” and “caught” cover {PROMPT} batches from a "
        "change on. The paper gives only a plot: Learn++.NSE drops at each change, and AADD and "
        "the informed naive Bayes barely do.",
    )
