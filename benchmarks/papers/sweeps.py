"""Experiments 8 and 9: the size of the window, and the distance."""

from typing import get_args

from benchmarks.papers.streams import Plan, prequential
from benchmarks.papers.tables import Table
from cmdrift.config.method import Metric

FACTORS = (0.5, 0.75, 1, 1.25, 1.5)
METRICS = get_args(Metric)


def _accuracies(plan: Plan, settings: list[tuple[float, Metric]]) -> list[list[str]]:
    rows = []
    for stream in plan.streams:
        runs = [
            prequential(plan, stream, round(factor * stream.window), stream.sweep_stride, metric)
            for factor, metric in settings
        ]
        stride = str(plan.step(stream.sweep_stride))
        rows.append([stream.name, stride, *(f"{run.accuracy:.4f}" for run in runs)])
    return rows


def window_sweep(plan: Plan) -> Table:
    return Table(
        "Experiment 8: window size",
        ["Stream", "Stride", *(f"{factor}×" for factor in FACTORS)],
        _accuracies(plan, [(factor, "euclidean") for factor in FACTORS]),
        "Accuracy. The paper has a stride of 1, and gives only a plot: as the window grows, "
        "accuracy falls on SEA and rises on weather.",
    )


def distance_sweep(plan: Plan) -> Table:
    return Table(
        "Experiment 9: distance",
        ["Stream", "Stride", *(metric.title() for metric in METRICS)],
        _accuracies(plan, [(1, metric) for metric in METRICS]),
        "Accuracy. The paper has a stride of 1, and gives only a plot: Euclidean distance is the "
        "best on every stream.",
    )
