"""The figures of a model's quality, as scikit-learn defines them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from cmdrift.numeric.arrays import Flags, Floats
from cmdrift.performance.rows import ScoredRows
from cmdrift.results import Label, UserMetrics

_EPSILON = float(np.finfo(np.float64).eps)
_CALIBRATION_EDGES = np.linspace(0, 1, 11)[1:-1]


class Tally(NamedTuple):
    """One class against the rest. All but `scores` may have a leading axis, of simulations."""

    scores: Floats  # distinct, and ascending
    positives: Floats  # at each score, the weight of the class's rows
    negatives: Floats
    hits: Any  # the weight of the class's rows for which it was predicted
    claims: Any  # of all rows for which it was predicted

    @classmethod
    def of(cls, scores: Floats, is_class: Flags, is_claimed: Flags, weights: Any) -> Self:
        distinct, places = np.unique(scores, return_inverse=True)
        sides: Any = (np.bincount(places, weights * side) for side in (is_class, ~is_class))
        claimed = (weights[rows].sum(dtype=float) for rows in (is_class & is_claimed, is_claimed))
        return cls(distinct, next(sides), next(sides), *claimed)

    def roc_auc(self) -> Any:
        positives, negatives = self.positives, self.negatives
        wins = (positives * (negatives.cumsum(-1) - negatives / 2)).sum(-1)
        return wins / (positives.sum(-1) * negatives.sum(-1))

    def average_precision(self) -> Any:
        found, passed = self.positives[..., ::-1], (self.positives + self.negatives)[..., ::-1]
        return (found * found.cumsum(-1) / passed.cumsum(-1)).sum(-1) / found.sum(-1)

    def squared_error(self) -> float:
        return float(self.positives @ (1 - self.scores) ** 2 + self.negatives @ self.scores**2)

    def miscalibration(self) -> float:
        """The weight by which ten equal bins of the score miss their rows of the class."""
        excess = self.positives - self.scores * (self.positives + self.negatives)
        return float(abs(np.bincount(_CALIBRATION_EDGES.searchsorted(self.scores), excess)).sum())


def logits(probabilities: Floats) -> Floats:
    clipped = probabilities.clip(_EPSILON, 1 - _EPSILON)
    return np.asarray(np.log(clipped) - np.log1p(-clipped))


def tallies_of(rows: ScoredRows) -> list[Tally]:
    return [
        Tally.of(scores, rows.labels == column, rows.predictions == column, rows.weights)
        for column, scores in enumerate(rows.probabilities.T)
    ]


@np.errstate(divide="ignore", invalid="ignore")
def figures(tallies: Sequence[Tally]) -> dict[str, Any]:
    """Those that can be estimated too. NaN is undefined. Several classes are averaged."""

    def by_class(figure: Any) -> Floats:
        return np.array(list(map(figure, tallies)), np.float64)

    def mean(values: Floats) -> Any:
        return np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)

    def surprise(weights: Floats, chances: Floats) -> Any:
        return -(weights * np.log(chances.clip(_EPSILON, 1 - _EPSILON))).sum(-1)

    first, positives = tallies[0], by_class(lambda t: t.positives.sum(-1))
    hits, claims = by_class(lambda t: t.hits), by_class(lambda t: t.claims)
    total = positives[0] + first.negatives.sum(-1)
    loss = by_class(lambda t: surprise(t.positives, t.scores)).sum(axis=0)
    shares = {"precision": hits / claims, "recall": hits / positives}
    shares["f1"] = 2 * hits / (claims + positives)
    if len(tallies) == 1:
        found = {
            "log_loss": (loss + surprise(first.negatives, 1 - first.scores)) / total,
            "accuracy": 1 - (positives + claims - 2 * hits)[0] / total,
        }
    else:
        found = {"log_loss": loss / positives.sum(axis=0), "accuracy": hits.sum(axis=0) / total}
        is_met = claims + positives > 0
        shares = {name: np.where(is_met, np.nan_to_num(v), np.nan) for name, v in shares.items()}
    return {
        "roc_auc": mean(by_class(Tally.roc_auc)),
        "average_precision": mean(by_class(Tally.average_precision)),
        **{name: mean(values) for name, values in shares.items()},
        **found,
    }


def class_counts(rows: ScoredRows) -> Any:
    """How many rows are of no column's class, and then of each."""
    return np.bincount(rows.labels + 1, minlength=rows.probabilities.shape[1] + 1)


def user_metrics(tallies: Sequence[Tally], counts: Any, classes: Sequence[Label]) -> UserMetrics:
    found: dict[str, Any] = {n: float(v) for n, v in figures(tallies).items() if np.isfinite(v)}
    scores, positives, negatives, *_ = tallies[0]
    total = float(positives.sum() + negatives.sum())
    if len(tallies) == 1:
        found["mean_score"] = float((positives + negatives) @ scores) / total
        found["positive_rate"] = float(positives.sum()) / total
    return UserMetrics(
        rows=int(counts.sum()),
        positives=int(min(filter(None, counts[1:]), default=0)),
        label=classes[0] if len(classes) == 1 else None,
        brier_score=sum(map(Tally.squared_error, tallies)) / total,
        calibration_error=sum(map(Tally.miscalibration, tallies)) / len(tallies) / total,
        **found,
    )


def measured(rows: ScoredRows, classes: Sequence[Label]) -> UserMetrics | None:
    if not len(rows.positions):
        return None
    return user_metrics(tallies_of(rows), class_counts(rows), classes)
