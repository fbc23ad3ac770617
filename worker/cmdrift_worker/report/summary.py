"""What a replay came to: summary.json."""

from collections import Counter
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from cmdrift.features.infer import Field
from cmdrift.features.values import class_key
from cmdrift.inputs.baseline import FIRST_TEST
from cmdrift.regression.errors import TERMS, Errors
from cmdrift.results import Estimate, Label, LeftOut, Notice, UserMetrics
from cmdrift.stream.scores import SCORED, Tally, accuracies
from cmdrift_worker.processing.outputs import Counts
from cmdrift_worker.processing.stream import Stream
from cmdrift_worker.report.episodes import StreamHistory
from cmdrift_worker.report.input_faults import InputFault
from cmdrift_worker.report.recorder import MOST_NOTICES, Recording
from cmdrift_worker.report.score_trace import OverallScores
from cmdrift_worker.settings.processing import Settings


class StreamSummary(Struct, kw_only=True):
    stream: str
    partition: int
    rows: int
    watched: int  # records that came without a label, from the stream's start
    watched_fields: list[str]
    accuracy: float | None
    balanced_accuracy: float | None
    user_accuracy: float | None
    user_balanced_accuracy: float | None
    user_metrics: UserMetrics | None  # of the user's own model, by its scores
    estimate: Estimate | None  # of the same, on the last records that came without a label
    rmse: float | None = None  # for a numeric target, in place of the accuracies
    mae: float | None = None
    user_rmse: float | None = None
    user_mae: float | None = None
    task: str | None = None  # classification or regression, once the warm-up has told
    class_weights: dict[str, float]  # how many rows one stands for, under `sample_share`
    model_version: int
    missing_values: int
    labels: list[Label]
    schema: list[Field]

    @classmethod
    def of(cls, stream: Stream, history: StreamHistory | None) -> Self:
        trace, scores = (history.trace, history.scores) if history else (None, None)
        status, schema = stream.status(), stream.learner.schema
        return cls(
            stream=stream.name,
            partition=stream.learner.id.partition,
            rows=trace.rows if trace else 0,
            watched=stream.learner.arrivals.position,
            watched_fields=[column.name for column in stream.learner.arrivals.recent.columns],
            **accuracies(_weighted(trace.tally if trace else {}, stream.learner.weights))._asdict(),
            user_metrics=scores.totals.metrics() if scores else None,
            estimate=stream.learner.user_model.estimate(),
            **(trace.errors if trace else Errors())._asdict(),
            task=("regression" if schema.is_numeric else "classification") if schema else None,
            class_weights=stream.learner.weights,
            model_version=status.version,
            missing_values=status.missing_values,
            labels=schema.classes.labels if schema else [],
            schema=list(schema.encoder.fields.values()) if schema else [],
        )


class Summary(Struct, kw_only=True):
    """read = applied + repeats + left out + dead_lettered + waiting."""

    source: str
    read: int
    applied: int
    repeats: int
    left_out: dict[LeftOut, int]  # by reason
    dead_lettered: int
    waiting: int  # for a label that has not come, or behind such a record
    default_labels: int  # records that got the default label
    tombstones: int
    evicted_streams: int
    dead_letter_causes: dict[str, int]
    scored: int  # labelled rows that had a prediction; those of the warm-up have none
    accuracy: float | None
    balanced_accuracy: float | None  # the mean of each class's recall
    user_accuracy: float | None  # of the user's own model
    user_balanced_accuracy: float | None
    user_metrics: UserMetrics | None  # by its scores, over all labelled rows
    estimate: Estimate | None  # that of the only stream; with several, each has its own
    rmse: float | None = None  # for a numeric target, in place of the accuracies
    mae: float | None = None
    user_rmse: float | None = None
    user_mae: float | None = None
    episodes: int
    confirmed_episodes: int
    confirmed_changes: int  # the others are extensions
    harmful_extensions: int  # with a harmful event, confirmed or not
    input_faults: int  # episodes of arriving records, which are among the extensions
    notices: list[Notice]  # the first thousand
    streams: list[StreamSummary]

    @property
    def is_watched(self) -> bool:
        """Whether some stream has had enough records without a label to test their fields."""
        return any(each.watched >= FIRST_TEST and each.watched_fields for each in self.streams)


class VariantResult(NamedTuple):
    """One variant's replay, over all partitions."""

    name: str
    settings: Settings
    summary: Summary
    recordings: list[Recording]
    seconds: float  # of CPU time in its processors

    @property
    def histories(self) -> list[StreamHistory]:
        return [history for recording in self.recordings for history in recording.histories]

    @property
    def faults(self) -> list[InputFault]:
        return [fault for each in self.recordings for fault in each.faults.by_episode.values()]


def summarize(source: str, parts: list[tuple[Counts, list[StreamSummary], Recording]]) -> Summary:
    """Add up the partitions."""
    counts, recordings = [part[0] for part in parts], [part[2] for part in parts]
    tally: Counter[tuple[Label | None, int]] = sum((r.tally for r in recordings), Counter())
    weights = {c: w for _, each, _ in parts for s in each for c, w in s.class_weights.items()}
    episodes = [e for each in recordings for history in each.histories for e in history.episodes]
    streams = [stream for _, each, _ in parts for stream in each]
    faults = [fault for each in recordings for fault in each.faults.by_episode.values()]
    errors = sum((each.error_totals for each in recordings), np.zeros(TERMS))
    return Summary(
        source=source,
        read=sum(count.read for count in counts),
        applied=sum(count.applied for count in counts),
        repeats=sum(count.repeats for count in counts),
        left_out=dict(sum((Counter(count.left_out) for count in counts), Counter())),
        default_labels=sum(count.defaulted for count in counts),
        dead_lettered=sum(count.dead_lettered for count in counts),
        waiting=sum(count.waiting for count in counts),
        tombstones=sum(count.tombstones for count in counts),
        evicted_streams=sum(count.evicted for count in counts),
        dead_letter_causes=dict(sum((Counter(c.dead_letters) for c in counts), Counter())),
        scored=sum(count for (_, mark), count in tally.items() if mark & SCORED) + int(errors[0]),
        **accuracies(_weighted(tally, weights))._asdict(),
        user_metrics=OverallScores.metrics(each.scores for each in recordings),
        estimate=streams[0].estimate if len(streams) == 1 else None,
        episodes=len(episodes) + len(faults),
        confirmed_episodes=sum(e.confirmed for e in episodes)
        + sum(f.last.confirmed for f in faults),
        **Errors.of_totals(errors)._asdict(),
        confirmed_changes=sum(episode.is_real_change for episode in episodes),
        harmful_extensions=sum(episode.is_harmful_extension for episode in episodes),
        input_faults=len(faults),
        notices=[notice for each in recordings for notice in each.notices][:MOST_NOTICES],
        streams=streams,
    )


def _weighted(tally: Tally, weights: dict[str, float]) -> Tally:
    return {key: count * weights.get(class_key(key[0]), 1) for key, count in tally.items()}
