"""A model's figures in words."""

from cmdrift.features.values import shown
from cmdrift.results import Estimate, UserMetrics

NAMES = {
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "brier_score": "Brier score",
    "calibration_error": "calibration error",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "accuracy": "accuracy",
}
FEWEST = 5  # rows of each side, for a ranking to be worth quoting


def basis(metrics: UserMetrics | Estimate) -> str:
    """
    >>> basis(UserMetrics(rows=2000, positives=17, label="fraud"))
    '2,000 rows, 17 of them fraud'
    """
    rows = f"{metrics.rows:,} row{'s' * (metrics.rows != 1)}"
    count = f"{'about ' * isinstance(metrics, Estimate)}{metrics.positives:,}"
    whose = "the rarest class" if metrics.label is None else f"them {shown(metrics.label)}"
    return f"{rows}, {count} of {whose}"


def impact(now: UserMetrics, before: UserMetrics | None, overall: UserMetrics | None) -> str:
    """What became of a model inside a region. `overall` is of all rows before the onset."""
    parts = []
    if now.mean_score is not None and now.positive_rate is not None and now.label is not None:
        rates = f"{now.mean_score:.1%} {shown(now.label)} and got {now.positive_rate:.1%}"
        parts.append(f"it expected {rates}")
    for name in ("log_loss", "roc_auc", "recall" if now.label is not None else "accuracy"):
        if (value := _figure(now, name)) is not None:
            past = ""
            if (was := _figure(before, name)) is not None:
                past = f" (was {was:.2f})"
            elif (was := _figure(overall, name)) is not None:
                past = f" (was {was:.2f} overall)"
            parts.append(f"{NAMES[name]} {value:.2f}{past}")
    return f"your model in the region, on {basis(now)}: {', '.join(parts)}"


def _figure(metrics: UserMetrics | None, name: str) -> float | None:
    if metrics is None:
        return None
    is_ranking = name in ("roc_auc", "recall")
    rows = min(metrics.positives, metrics.rows - metrics.positives) if is_ranking else metrics.rows
    return getattr(metrics, name) if rows >= FEWEST else None
