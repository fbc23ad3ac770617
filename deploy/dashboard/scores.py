"""The panels on the user's own model, for records that carry its score."""

from grafana_foundation_sdk.builders import timeseries

from deploy.dashboard.parts import STREAM, chart

_ESTIMATE = {"estimate": "estimated", "estimate_low": "at least", "estimate_high": "at most"}
_MEASURED = {"latest": "measured", "region": "in the last region"}
_BLIND = "The estimate has a 90% interval, needs no labels, and can't see a change of concept."


def _series(metric: str, scopes: dict[str, str]) -> dict[str, str]:
    return {
        f"{{{{stream}}}}, {legend}": (
            f'avg by (stream) (cmdrift_score_{metric}{{{STREAM}, scope="{scope}"}})'
        )
        for scope, legend in scopes.items()
    }


def _latest(**legends: str) -> dict[str, str]:
    each = (_series(metric, {"latest": legend}) for metric, legend in legends.items())
    return {legend: query for series in each for legend, query in series.items()}


def scores() -> list[timeseries.Panel]:
    both, counted = _MEASURED | _ESTIMATE, _MEASURED | {"estimate": "estimated"}
    panels = [
        chart("ROC AUC", _BLIND, "none", _series("roc_auc_ratio", both)).max(1),
        chart("Average precision", _BLIND, "none", _series("average_precision_ratio", both)),
        chart("Log loss", f"Lower is better. {_BLIND}", "none", _series("log_loss", both)).min(0),
        chart(
            "Precision and recall",
            "Of your model's prediction, or else of a score of 0.5 or more.",
            "percentunit",
            _latest(precision_ratio="precision", recall_ratio="recall"),
        ),
        chart(
            "Calibration",
            "A calibrated score's mean is the rate that comes, and its error is near 0.",
            "percentunit",
            _latest(
                mean_ratio="mean score", positive_ratio="rate", calibration_error_ratio="error"
            ),
        ).min(0),
        chart(
            "Rows behind these figures",
            "The latest span is as long as it takes to hold 200 rows of the rarer class.",
            "short",
            _series("rows", counted)
            | _series("positive_rows", {s: f"positives {name}" for s, name in counted.items()}),
        ).min(0),
    ]
    return [panel.no_value("No score") for panel in panels]
