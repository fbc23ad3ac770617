"""Online stacking: a logistic regression on the members' scores, tracked by a Kalman filter.

Scores are arrays of (members, rows, classes).
"""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.numeric.arrays import Floats, Ints, Singles
from cmdrift.numeric.compiled import inner, kernel

CERTAIN = 0.995  # a label that was this likely is not worth a step
LOWEST_LOGIT = -20.0


class Stack(NamedTuple):
    weights: Floats  # one per member
    covariance: Floats
    wander: float  # variance that each weight gains with each row that it learns

    @classmethod
    def of(cls, weights: Floats, variance: float, wander: float) -> Self:
        return cls(weights, np.eye(len(weights)) * variance, wander)


@inner
def likeliest(weights: Floats, scores: Singles, row: int, logits: Floats) -> int:
    """Fill in one row's logits, and return the class of the greatest."""
    best = 0
    for label in range(len(logits)):
        logit = 0.0
        for member in range(len(weights)):
            logit += weights[member] * scores[member, row, label]
        logits[label] = logit
        best = label if logit > logits[best] else best
    return best


@inner
def _correct(stack: Stack, support: Floats, likelihood: float, direction: Floats) -> None:
    """Move the weights towards the members that backed the true class."""
    weights, covariance, wander = stack
    members, variance = len(weights), 0.0
    for member in range(members):
        total = 0.0
        for other in range(members):
            total += covariance[member, other] * support[other]
        direction[member] = total
        variance += total * support[member]
    curvature = max(likelihood, 0.1) * (1 - likelihood)
    damping = 1 / (1 + curvature * variance)
    for member in range(members):
        weights[member] += damping * (1 - likelihood) * direction[member]
        for other in range(members):
            covariance[member, other] -= (
                direction[member] * direction[other] * (curvature * damping)
            )
        covariance[member, member] += wander if 0 < covariance[member, member] < 1 else 0


@inner
def predict_then_learn(
    stack: Stack, scores: Singles, row: int, truth: int, chance: Floats, work: Floats
) -> None:
    """Fill in one row's class probabilities, and learn its label unless that is -1.

    `work` has room for two numbers a member.
    """
    top, total = chance[likeliest(stack.weights, scores, row, chance)], 0.0
    for label in range(len(chance)):
        logit = chance[label] - top
        chance[label] = 1 if logit == 0 else np.exp(np.float32(max(logit, LOWEST_LOGIT)))
        total += chance[label]
    for label in range(len(chance)):
        chance[label] *= 1 / total
    if truth < 0 or chance[truth] > CERTAIN:
        return
    # A member's support is its score for the truth, less its mean score for the rivals.
    support, direction = work[0], work[1]
    support.fill(0)
    for label in range(len(chance)):
        share = chance[label] * (1 / (1 - chance[truth]))
        if share > 1e-4 and label != truth:
            for member in range(len(support)):
                support[member] += (scores[member, row, truth] - scores[member, row, label]) * share
    _correct(stack, support, chance[truth], direction)


@kernel
def combine(stack: Stack, scores: Singles, labels: Ints) -> Floats:
    """Class probabilities, each made before the row's label, if any, is learnt."""
    members, rows, classes = scores.shape
    probabilities, work = np.empty((rows, classes)), np.empty((2, members))
    for i in range(rows):
        truth = labels[i] if len(labels) else -1
        predict_then_learn(stack, scores, i, truth, probabilities[i], work)
    return probabilities
