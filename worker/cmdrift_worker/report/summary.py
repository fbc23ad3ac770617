"""What a replay came to: summary.json."""

from collections import Counter
from typing import Literal, NamedTuple, Self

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
from cmdrift_worker.report.episodes import Episode, StreamHistory
from cmdrift_worker.report.recorder import MOST_NOTICES, Recording
from cmdrift_worker.report.score_trace import OverallScores
from cmdrift_worker.settings.processing import Settings

Status = Literal["change", "harmful", "fault", "undecided", "partial", "calm", "unknown"]


class Conclusion(Struct, kw_only=True):
    """What the report and the terminal open with."""

    status: Status
    headline: str
    retrain: bool | None  # None: these records don't tell
    advice: str
    reason: str
    episodes: list[str]  # the gravest, and among those the ones that touch the most rows
    more_episodes: int  # that would follow in that list
    details: list[str]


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

    @property
    def is_watched(self) -> bool:
        """Whether it has had enough records without a label to test their fields."""
        return self.watched >= FIRST_TEST and bool(self.watched_fields)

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
    conclusion: Conclusion | None = None  # drawn from the rest
    read: int
    records: int  # of those
    labels: int  # the others: labels that came apart from their records
    learnt: int  # rows
    unused: int  # records that were dead-lettered, or still wait
    judged_share: float  # of the records: those that were learnt in a stream that could be judged
    stream_count: int  # with the evicted ones
    judged_streams: int
    first_time: int | None  # of a record, in milliseconds
    last_time: int | None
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
    # These six add up to `episodes`.
    confirmed_changes: int
    harmful_extensions: int  # confirmed or not
    input_faults: int
    harmless_extensions: int
    unconfirmed_alarms: int
    merged_episodes: int  # that tell of the same drift as one of those
    notices: list[Notice]  # the first thousand
    streams: list[StreamSummary]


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
    def faults(self) -> list[Episode]:
        return [fault for recording in self.recordings for fault in recording.faults]

    @property
    def episodes(self) -> list[Episode]:
        """One for each drift."""
        return _episodes(self.recordings)

    @property
    def conclusion(self) -> Conclusion:
        assert self.summary.conclusion
        return self.summary.conclusion

    @property
    def named(self) -> list[Episode]:
        """Those of the conclusion."""
        by_id = {episode.id: episode for episode in self.episodes}
        return [by_id[name] for name in self.conclusion.episodes]

    @property
    def findings(self) -> list[Episode]:
        """The same as they are told: those of one stream by gravity, and then in its order."""
        if self.summary.stream_count > 1:
            return self.named
        return sorted(
            self.named, key=lambda each: (each.first.basis == "learnt", -each.gravity, each.onset)
        )


def summarize(
    source: str, settings: Settings, parts: list[tuple[Counts, list[StreamSummary], Recording]]
) -> Summary:
    """Add up the partitions."""
    counts, recordings = [part[0] for part in parts], [part[2] for part in parts]
    tally: Counter[tuple[Label | None, int]] = sum((r.tally for r in recordings), Counter())
    weights = {c: w for _, each, _ in parts for s in each for c, w in s.class_weights.items()}
    drifts = _episodes(recordings)
    episodes = drifts + [merged for drift in drifts for merged in drift.merged]
    verdicts = Counter(drift.verdict for drift in drifts)
    streams = [stream for _, each, _ in parts for stream in each]
    errors = sum((each.error_totals for each in recordings), np.zeros(TERMS))
    times = [time for each in recordings for time in each.times]
    return Summary(
        source=source,
        read=sum(count.read for count in counts),
        **_coverage(counts, streams, recordings, settings.fields.task == "unlabelled")._asdict(),
        first_time=min(times, default=None),
        last_time=max(times, default=None),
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
        **Errors.of_totals(errors)._asdict(),
        episodes=len(episodes),
        confirmed_episodes=sum(episode.last.confirmed for episode in episodes),
        confirmed_changes=verdicts["change"],
        harmful_extensions=verdicts["harmful extension"],
        input_faults=verdicts["input fault"],
        harmless_extensions=verdicts["extension"],
        unconfirmed_alarms=verdicts["unconfirmed"],
        merged_episodes=len(episodes) - len(drifts),
        notices=[notice for each in recordings for notice in each.notices][:MOST_NOTICES],
        streams=streams,
    )


class _Coverage(NamedTuple):
    records: int
    labels: int
    learnt: int
    unused: int
    judged_share: float
    stream_count: int
    judged_streams: int


def _coverage(
    counts: list[Counts],
    streams: list[StreamSummary],
    recordings: list[Recording],
    is_unlabelled: bool,
) -> _Coverage:
    """Repeats, and rows that sampling left out, are no loss."""
    labels, learnt = sum(count.labels for count in counts), sum(each.rows for each in recordings)
    records = sum(count.read for count in counts) - labels
    judged = [is_judged for each in recordings for is_judged in each.streams.values()]
    used, judged_rows, judged_streams = learnt, sum(r.judged_rows for r in recordings), sum(judged)
    if is_unlabelled:
        watched = [stream.watched for stream in streams if stream.is_watched]
        used, judged_streams = (
            sum(count.applied for count in counts),
            min(len(watched), len(judged)),
        )
        judged_rows = min(sum(watched), used)
    unsettled = sum(count.dead_lettered + count.waiting for count in counts)  # labels too
    unused = max(min(unsettled, records - used), 0)
    kept = used + sum(count.left_out.get("sampling", 0) for count in counts)
    share = judged_rows / used * kept / (kept + unused) if used else 0.0
    return _Coverage(records, labels, learnt, unused, share, len(judged), judged_streams)


def _episodes(recordings: list[Recording]) -> list[Episode]:
    learnt = [e for each in recordings for history in each.histories for e in history.episodes]
    return learnt + [fault for each in recordings for fault in each.faults]


def _weighted(tally: Tally, weights: dict[str, float]) -> Tally:
    return {key: count * weights.get(class_key(key[0]), 1) for key, count in tally.items()}
