"""Online stacking: a logistic regression on the members' scores, tracked by a Kalman filter."""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.numeric.arrays import Floats, Ints, Singles
from cmdrift.numeric.compiled import inner, kernel

FIRST_VARIANCE = 0.2
WANDER = 3e-5  # variance that each weight gains with each row


class Stack(NamedTuple):
    weights: Floats  # one per member
    covariance: Floats

    @classmethod
    def even(cls, members: int) -> Self:
        return cls(np.full(members, 1 / members), np.eye(members) * FIRST_VARIANCE)


@inner
def _correct(stack: Stack, support: Floats, likelihood: float, direction: Floats) -> None:
    """Move the weights towards the members that backed the true class."""
    weights, covariance = stack
    members = len(weights)
    direction.fill(0)
    variance = 0.0
    for member in range(members):
        for other in range(members):
            direction[other] += covariance[member, other] * support[member]
    for member in range(members):
        variance += direction[member] * support[member]
    curvature = max(likelihood, 0.1) * (1 - likelihood)
    damping = 1 / (1 + curvature * variance)
    for member in range(members):
        weights[member] += damping * (1 - likelihood) * direction[member]
        for other in range(members):
            covariance[member, other] -= (
                direction[member] * direction[other] * (curvature * damping)
            )
        covariance[member, member] += WANDER if 0 < covariance[member, member] < 1 else 0


@kernel
def combine(stack: Stack, scores: Singles, labels: Ints) -> Floats:
    """Class probabilities from scores of (members, rows, classes), learning from any labels."""
    members, rows, classes = scores.shape
    probabilities = np.zeros((rows, classes))
    support, direction = np.empty(members), np.empty(members)
    for i in range(rows):
        chance, top, total = probabilities[i], -np.inf, 0.0
        for member in range(members):
            for label in range(classes):
                chance[label] += stack.weights[member] * scores[member, i, label]
        for label in range(classes):
            top = max(top, chance[label])
        for label in range(classes):
            chance[label] = np.exp(max(chance[label] - top, -20))
            total += chance[label]
        for label in range(classes):
            chance[label] /= total
        if len(labels) and classes > 1:
            truth = labels[i]
            # A member's support is its score for the truth, less its mean score for the rivals.
            support.fill(0)
            for label in range(classes):
                for member in range(members):
                    lead = scores[member, i, truth] - scores[member, i, label]
                    support[member] += lead * (chance[label] / (1 - chance[truth]))
            _correct(stack, support, chance[truth], direction)
    return probabilities
