"""The worker's Prometheus metrics. docs/metrics.md describes each."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from copy import deepcopy
from functools import cache
from itertools import product
from statistics import fmean
from typing import Any, NamedTuple, get_args

from prometheus_client import (
    CollectorRegistry,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from cmdrift.results import ESTIMATED, Estimate, Kind, LeftOut, Level, Status, UserMetrics
from cmdrift_worker.live.probes import Health
from cmdrift_worker.processing.outputs import (
    Cause,
    Counts,
    Outputs,
    StreamStatus,
)
from cmdrift_worker.text import printable

OTHER_STREAMS = "(other)"
_LONGEST_LABEL = 80
_LATENCY_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 1800)
_TEST_SECONDS = (1e-5, 5e-5, 2.5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 0.5, 2.5)
_DELAY_ROWS = (5, 10, 25, 50, 100, 150, 250, 500, 1000, 2500, 10_000)


class Family(NamedTuple):
    help: str
    labels: tuple[str, ...] = ()
    pool: Callable[[list[float]], float] = sum  # of the streams that share a label


_OF_PARTITION = {
    "records_read_total": Family("Records read."),
    "records_total": Family("Records by outcome.", ("outcome",)),
    "waiting_records": Family("Records that await a label, their turn or the end of warm-up."),
    "waiting_bytes": Family("What waiting records take on disk."),
    "joined_labels_total": Family("Labels that met their record."),
    "default_labels_total": Family("Records that got the default label."),
    "dead_letters_total": Family("Dead letters by cause.", ("cause",)),
    "lost_offsets_total": Family("Offsets that retention deleted unread."),
    "consumer_lag_records": Family("Offsets between the worker and the partition's end."),
    "relay_lag_messages": Family("Messages of the relay topics that are not yet applied."),
    "episodes_total": Family("Drift events.", ("kind", "detector", "status")),
    "harmful_extensions_total": Family("Events of extensions that hurt the model.", ("status",)),
    "input_episodes_total": Family("Events of faults in arriving records.", ("status",)),
    "notices_total": Family("Notices about the input.", ("level",)),
    "streams": Family("Streams held."),
    "evicted_streams_total": Family("Streams dropped to stay within max_streams."),
    "checkpoint_age_seconds": Family("How long the oldest unsaved record has waited."),
    "checkpoint_size_bytes": Family("The last snapshot and its journal."),
    "input_bytes_total": Family("Keys and values read."),
    "changelog_bytes_total": Family("Keys and values written to the changelogs."),
}
_OF_STREAM = {
    "open_episodes": Family("Episodes not yet closed."),
    "detector_evidence": Family("log10 of the odds against no change.", ("detector",), max),
    "detector_threshold": Family("The evidence at which it alarms.", ("detector",), max),
    "region_share_ratio": Family("Share of w_c inside the last region.", pool=max),
    "accuracy_ratio": Family("Accuracy over the last window.", pool=fmean),
    "user_accuracy_ratio": Family("Your own model's accuracy over it.", pool=fmean),
    "balanced_accuracy_ratio": Family("Mean recall of the classes over it.", pool=fmean),
    "user_balanced_accuracy_ratio": Family("The same for your own model.", pool=fmean),
    "rmse": Family("Root mean squared error on a numeric target, over it.", pool=fmean),
    "user_rmse": Family("The same for your own model.", pool=fmean),
    "mae": Family("Mean absolute error on a numeric target, over it.", pool=fmean),
    "user_mae": Family("The same for your own model.", pool=fmean),
    "warmup_progress_ratio": Family("1 once the stream has a model.", pool=min),
    "sample_rows": Family("Rows in the filtered sample.", pool=fmean),
    "model_version": Family("The last version published.", pool=max),
    "model_age_seconds": Family("Time since it was published or restored.", pool=max),
    "missing_values": Family("Feature values imputed."),
    "absent_features": Family("Features that have long had no value."),
}
# Of the user's own model, by its scores: the metric for each field of `UserMetrics`.
_OF_SCORES = {
    "rows": ("score_rows", "Rows that the figures of this scope rest on."),
    "positives": ("score_positive_rows", "Those of the positive or rarest class."),
    "roc_auc": ("score_roc_auc_ratio", "Area under the ROC curve."),
    "average_precision": ("score_average_precision_ratio", "Average precision."),
    "log_loss": ("score_log_loss", "Log loss."),
    "brier_score": ("score_brier_score", "Brier score."),
    "calibration_error": ("score_calibration_error_ratio", "Mean gap between score and rate."),
    "mean_score": ("score_mean_ratio", "The mean score."),
    "positive_rate": ("score_positive_ratio", "The positive class's share."),
    "precision": ("score_precision_ratio", "Precision."),
    "recall": ("score_recall_ratio", "Recall."),
    "f1": ("score_f1_ratio", "F1."),
    "accuracy": ("score_accuracy_ratio", "Accuracy."),
}
_OF_STREAM |= {
    name: Family(text, ("scope",), sum if name.endswith("_rows") else fmean)
    for name, text in _OF_SCORES.values()
}
_ESTIMATE_SCOPES = {"estimate": "value", "estimate_low": "low", "estimate_high": "high"}

Values = dict[tuple[str, ...], float]
"""By a metric's name and its further labels. An age is kept as the time at which it began."""


class PartitionMetrics:
    def __init__(self, detectors: tuple[str, ...], restored: Counts) -> None:
        self._restored = deepcopy(restored)
        # Counters start at 0, since Prometheus sees no increase in a series' first sample.
        known = [
            *((name,) for name, family in _OF_PARTITION.items() if not family.labels),
            *product(["records_total"], ("applied", "repeat", "dead_lettered", "tombstone")),
            *product(["records_total"], get_args(LeftOut)),
            *product(["dead_letters_total"], get_args(Cause)),
            *product(["episodes_total"], get_args(Kind), detectors, get_args(Status)),
            *product(["harmful_extensions_total"], get_args(Status)),
            *product(["input_episodes_total"], get_args(Status)),
            *product(["notices_total"], get_args(Level)),
        ]
        self.values: Values = defaultdict(float, dict.fromkeys(known, 0.0))
        self.streams: dict[str, Values] = defaultdict(_new_stream)
        self.set("waiting_records", restored.waiting)

    def set(self, name: str, value: float, *labels: str) -> None:
        self.values[name, *labels] = value

    def add(self, name: str, amount: float, *labels: str) -> None:
        self.values[name, *labels] += amount

    def saved(self, written: int, size: int, unsaved_since: float | None) -> None:
        self.add("changelog_bytes_total", written)
        self.set("checkpoint_size_bytes", size)
        self.set("checkpoint_age_seconds", unsaved_since or 0)

    def observe(self, outputs: Outputs, totals: Counts, input_bytes: int) -> None:
        self.set("records_read_total", totals.read - self._restored.read)
        self.set("records_total", totals.applied - self._restored.applied, "applied")
        self.set("records_total", totals.repeats - self._restored.repeats, "repeat")
        self.set("records_total", totals.tombstones - self._restored.tombstones, "tombstone")
        for reason, count in totals.left_out.items():
            self.set("records_total", count - self._restored.left_out.get(reason, 0), reason)
        self.set("joined_labels_total", totals.joined - self._restored.joined)
        self.set("default_labels_total", totals.defaulted - self._restored.defaulted)
        self.set("waiting_records", totals.waiting)
        self.add("input_bytes_total", input_bytes)
        if not self.values["checkpoint_age_seconds",]:
            self.set("checkpoint_age_seconds", time.monotonic())
        for cause, count in Counter(letter.cause for letter in outputs.dead_letters).items():
            self.add("dead_letters_total", count, cause)
            self.add("records_total", count, "dead_lettered")
        for event in outputs.events:
            self.add("episodes_total", 1, event.kind, event.detector, event.status)
            self.add("harmful_extensions_total", event.is_harmful_extension, event.status)
            self.add("input_episodes_total", event.basis == "arrivals", event.status)
        for notice in outputs.notices:
            self.add("notices_total", 1, notice.level)
        for stream, reading in outputs.readings:
            self.streams[stream]["detector_evidence", reading.detector] = reading.evidence
            self.streams[stream]["detector_threshold", reading.detector] = reading.threshold
        for region in outputs.regions:
            self.streams[region.stream]["region_share_ratio",] = region.share
            theirs, values = region.user_metrics, self.streams[region.stream]
            _set_scores(values, "region", theirs.inside if theirs else None)
            _set_scores(values, "region_before", theirs.inside_before if theirs else None)
        for model in outputs.models:
            self.streams[model.stream]["model_age_seconds",] = time.monotonic()
        for stream in outputs.evicted:
            self.add("evicted_streams_total", 1)
            self.streams.pop(stream, None)

    def refresh(self, statuses: dict[str, StreamStatus]) -> None:
        self.set("streams", len(statuses))
        for name, status in statuses.items():
            values = self.streams[name]
            if status.version:
                values.setdefault(("model_age_seconds",), time.monotonic())
            found = {
                "open_episodes": status.open_episodes,
                "accuracy_ratio": status.accuracy,
                "user_accuracy_ratio": status.user_accuracy,
                "balanced_accuracy_ratio": status.balanced_accuracy,
                "user_balanced_accuracy_ratio": status.user_balanced_accuracy,
                "rmse": status.rmse,
                "user_rmse": status.user_rmse,
                "mae": status.mae,
                "user_mae": status.user_mae,
                "warmup_progress_ratio": status.warmup,
                "sample_rows": status.sample_size,
                "model_version": status.version,
                "missing_values": status.missing_values,
                "absent_features": len(status.absent_fields),
            }
            for metric, value in found.items():
                if value is None:
                    values.pop((metric,), None)
                else:
                    values[metric,] = value
            _set_scores(values, "latest", status.user_metrics)
            for scope in _ESTIMATE_SCOPES:
                _set_scores(values, scope, status.estimate)


def _set_scores(values: Values, scope: str, figures: UserMetrics | Estimate | None) -> None:
    if not (figures or ("score_rows", scope) in values):
        return
    for part, (metric, _) in _OF_SCORES.items():
        value = getattr(figures, part, None)
        if value is not None and scope in _ESTIMATE_SCOPES and part in ESTIMATED:
            value = getattr(value, _ESTIMATE_SCOPES[scope])
        if value is None:
            values.pop((metric, scope), None)
        else:
            values[metric, scope] = value


def _episode_counts(values: Values) -> Values:
    """They outlast a rebalance, which would else hide an episode that no scrape has yet seen."""
    names = "episodes_total", "harmful_extensions_total", "input_episodes_total"
    return {key: count for key, count in values.copy().items() if key[0] in names and count}


def _new_stream() -> Values:
    return {("region_share_ratio",): 0.0}


class Metrics:
    """Histograms for the whole worker, and a collector of the partitions that it holds now."""

    def __init__(
        self, topic: str, detectors: tuple[str, ...], named_streams: int, health: Health
    ) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.partitions: dict[int, PartitionMetrics] = {}
        self._ever_held: dict[int, Values] = {}  # each partition's latest values
        self._topic, self._detectors, self._named_streams = topic, detectors, named_streams
        ours: dict[str, Any] = {"namespace": "cmdrift", "registry": self.registry}

        def by_detector(name: str, text: str, buckets: tuple[float, ...]) -> Callable[[str], Any]:
            family = Histogram(name, text, ["topic", "detector"], buckets=buckets, **ours)
            for detector in detectors:
                family.labels(topic, detector)
            return cache(lambda detector: family.labels(topic, detector))

        self._test_duration = by_detector("test_duration_seconds", "One test.", _TEST_SECONDS)
        self.delay = by_detector("detection_delay_rows", "From onset to alarm.", _DELAY_ROWS)
        self.latency = Histogram(
            "detection_latency_seconds",
            "From a record's timestamp to the delivery of its event.",
            ["topic"],
            buckets=_LATENCY_SECONDS,
            **ours,
        ).labels(topic)
        self.recovery = Gauge(
            "recovery_duration_seconds", "The last recovery.", ["topic"], **ours
        ).labels(topic)
        self.label_wait = Gauge(
            "label_wait_seconds", "The setting label_wait, or 0.", ["topic"], **ours
        ).labels(topic)
        ready = Gauge("ready", "1 when recovered and a broker answers.", ["topic"], **ours)
        ready.labels(topic).set_function(lambda: health.ready)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def take(self, number: int, restored: Counts) -> None:
        """Begin a partition's series. Its counts of episodes go on from when it was last held."""
        partition = PartitionMetrics(self._detectors, restored)
        partition.values.update(_episode_counts(self._ever_held.get(number, {})))
        self.partitions[number], self._ever_held[number] = partition, partition.values

    def timer(self, detector: str) -> AbstractContextManager[Any]:
        timer: AbstractContextManager[Any] = self._test_duration(detector).time()
        return timer

    def collect(self) -> Iterator[Metric]:
        """Runs on the HTTP thread, so it copies each dict before reading it."""
        samples: dict[str, dict[tuple[str, ...], list[float]]] = defaultdict(dict)

        def gather(values: Values, *place: str) -> None:
            for (name, *labels), value in values.copy().items():
                if name.endswith("_age_seconds") and value:
                    value = time.monotonic() - value
                samples[name].setdefault((self._topic, *place, *labels), []).append(value)

        held = self.partitions.copy()
        for number in self._ever_held.copy().keys() - held.keys():
            gather(_episode_counts(self._ever_held[number]), str(number))
        for number, partition in held.items():
            gather(partition.values, str(number))
            for index, (name, values) in enumerate(partition.streams.copy().items()):
                named = index < self._named_streams
                label = printable(name[:_LONGEST_LABEL]) if named else OTHER_STREAMS
                gather(values, str(number), label)
        for name, family in (_OF_PARTITION | _OF_STREAM).items():
            place = ["topic", "partition", "stream"][: 3 if name in _OF_STREAM else 2]
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            metric = kind(f"cmdrift_{name}", family.help, labels=[*place, *family.labels])
            for labels, values_found in samples[name].items():
                metric.add_metric(labels, family.pool(values_found))
            yield metric
