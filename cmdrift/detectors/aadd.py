"""AADD, anomaly analysis drift detection.

Liu, Zhang and Lu, "Concept Drift Detection based on Anomaly Analysis" (2014).
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, NamedTuple, Self

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors import Context, Detector, Evidence
from cmdrift.detectors.statistics.rates import share_rise
from cmdrift.learners.bayes import NaiveBayes, absorb, log_odds, posterior
from cmdrift.learners.predictor import Predictor
from cmdrift.numeric.arrays import Flags, Floats, Singles, grown
from cmdrift.numeric.compiled import kernel
from cmdrift.numeric.neighbors import Points

THETA = 0.05
DOMAIN_MARGIN = 0.05  # of each feature's range

Verdict = Literal["noise", "extension", "change"]


class Analysis(NamedTuple):
    """What AADD makes of one batch."""

    verdict: Verdict
    accuracy: float
    similarity: float
    score: float  # standard errors by which accuracy, or the share of familiar rows, fell
    conflicts: Flags  # misclassified rows of high similarity, in a batch that conflicts


def guard_for(significance: float) -> float:
    """The standard errors that keep false alarms to `significance` of the batches."""
    return -NormalDist().inv_cdf(min(significance, 0.5) / 2)


def fall(count: float, rows: float, count_before: float, rows_before: float) -> float:
    """By how many standard errors a share fell. The likelihood ratio suits rare events too."""
    odds = share_rise(count_before, rows_before, count, rows)
    return -math.copysign(math.sqrt(2 * abs(odds)), odds)


@kernel
def _within(columns: Singles, low: Singles, high: Singles) -> Flags:
    inside = np.ones(columns.shape[1], np.bool_)
    for feature in range(len(columns)):
        margin = np.float32(DOMAIN_MARGIN) * (high[feature] - low[feature])
        least, most = low[feature] - margin, high[feature] + margin
        for row in range(len(inside)):
            inside[row] &= (columns[feature, row] >= least) & (columns[feature, row] <= most)
    return inside


@dataclass
class AADD:
    learner: NaiveBayes
    correctness: NaiveBayes  # class 1: the learner gets the row right
    low: Singles  # the domain that the learner has seen
    high: Singles
    tested: int = 0  # rows that it met before learning them
    correct: int = 0
    familiar: int = 0

    @classmethod
    def untrained(cls, features: int, classes: int) -> Self:
        nothing = np.full(features, np.inf, np.float32)
        learner, correctness = (NaiveBayes.untrained(features, count) for count in (classes, 2))
        return cls(learner, correctness, nothing, -nothing)

    def similarities(self, columns: Singles) -> Floats:
        """P(the learner is right | row), and 0 outside its domain, where that is a guess."""
        similar: Floats = posterior(self.correctness, columns)[1] * self._is_familiar(columns)
        return similar

    def analyse(self, batch: Points, guard: float, theta: float = THETA) -> Analysis:
        """Judge a batch, then learn it: incrementally, or with a new learner after a change.

        A conflict is Inequality (2), and also needs accuracy to fall by `guard` standard errors.
        """
        rows = len(batch.labels)
        analysis = Analysis("noise", 1.0, 1.0, 0.0, np.zeros(rows, np.bool_))
        if self.learner.counts.any():
            is_correct = self._is_correct(batch)
            familiar = int(np.count_nonzero(self._is_familiar(batch.columns)))
            analysis = self._judge(batch, is_correct, familiar, guard, theta)
            self.tested, self.familiar = self.tested + rows, self.familiar + familiar
            self.correct += int(np.count_nonzero(is_correct))
        if analysis.verdict == "change":
            vars(self).update(vars(self.untrained(len(self.low), len(self.learner.counts))))
        elif analysis.verdict == "extension":
            self.tested = self.correct = self.familiar = 0
        absorb(self.learner, batch)
        absorb(self.correctness, batch._replace(labels=self._is_correct(batch).astype(np.int64)))
        self.low = np.minimum(self.low, batch.columns.min(axis=1))
        self.high = np.maximum(self.high, batch.columns.max(axis=1))
        return analysis

    def widen(self, features: int, classes: int) -> None:
        self.learner = self.learner.widened(features, classes)
        self.correctness = self.correctness.widened(features, 2)
        self.low, self.high = grown(self.low, features), grown(self.high, features, fill=1)

    def _judge(
        self, batch: Points, is_correct: Flags, familiar: int, guard: float, theta: float
    ) -> Analysis:
        rows, similarities = len(is_correct), self.similarities(batch.columns)
        correct = int(np.count_nonzero(is_correct))
        accuracy, similarity = correct / rows, float(similarities.sum()) / rows
        verdict: Verdict = "noise"
        score = 0.0
        if self.tested:
            stable = self.correct / self.tested
            conflict = accuracy * similarity < stable * similarity - theta * (1 - similarity)
            score = fall(correct, rows, self.correct, self.tested) if conflict else 0.0
            novelty = fall(familiar, rows, self.familiar, self.tested)
            if novelty > max(guard, 3):
                verdict, score = "extension", novelty
            elif conflict and score > guard:
                verdict = "change"
        conflicts = ~is_correct & (similarities > similarity / 2) & (verdict == "change")
        return Analysis(verdict, accuracy, similarity, score, conflicts)

    def _is_correct(self, batch: Points) -> Flags:
        is_correct: Flags = log_odds(self.learner, batch.columns).argmax(axis=0) == batch.labels
        return is_correct

    def _is_familiar(self, columns: Singles) -> Flags:
        return _within(columns, self.low, self.high)


@dataclass
class AADDDetector(Detector):
    """AADD on a stream, with half a window as its batch."""

    aadd: AADD

    share = 0.15

    @classmethod
    def untrained(cls, since: int, predictor: Predictor) -> Self:
        return cls(since, AADD.untrained(len(predictor.origin), predictor.classes))

    def period(self, config: Config) -> int:
        return config.window // 2

    def test(self, context: Context) -> Evidence | None:
        config, predictor, _, false_alarm_rate = context
        end, rows = predictor.history.end, self.period(config)
        if end == self.since:
            return None
        batch, guard = predictor.history.between(max(end - rows, self.since), end), 0.0
        if not config.is_paper:
            guard = guard_for(rows * false_alarm_rate)
            # One wild value would ruin naive Bayes for good.
            batch = batch._replace(columns=predictor.scaling.clipped(batch.columns))
        analysis = self.aadd.analyse(batch, guard)
        evidence, threshold = odds_against(analysis.score), odds_against(guard)
        if analysis.verdict == "noise":
            evidence = min(evidence, math.nextafter(threshold, -1))
        result = Evidence(evidence, threshold, analysis.verdict == "change")
        return result if config.is_paper else self.calibrated(result)

    def widen(self, features: int, classes: int) -> None:
        self.aadd.widen(features, classes)


def odds_against(score: float) -> float:
    """A score in standard errors, as log10 of the odds."""
    return -math.log10(max(math.erfc(max(score, 0) / math.sqrt(2)), 1e-99))
