"""However labels are timed, they confirm no change, and a real one is found at its true time."""

import numpy as np
import pytest

from benchmarks.payments import FEATURES, payments
from cmdrift import DriftPipeline

DAY, PER_DAY = 86_400, 1500


def seconds(column):
    return (column - column.iloc[0].normalize()).dt.total_seconds().to_numpy()


def frauds_first(time, fraud, rng):
    return time + np.where(fraud, 3, 7) * DAY


def frauds_last(time, fraud, rng):
    return time + np.where(fraud, 3 * DAY, 60)


def nightly(time, fraud, rng):
    """Frauds head each batch, and the rest are in no order."""
    return (time // DAY + 1) * DAY + np.where(fraud, 0, 1 + 600 * rng.random(len(time)))


def nightly_with_gaps(time, fraud, rng):
    return np.where(rng.random(len(time)) < 0.1, np.inf, nightly(time, fraud, rng))


def run(frame, label_times, **settings):
    """Feed records and labels in the order of their times, three hours at a time."""
    pipeline, time, events = DriftPipeline(late_labels=True, **settings), seconds(frame.time), []
    by_time = np.argsort(label_times, kind="stable")
    hours = np.arange(0, time[-1] + DAY / 8, DAY / 8)
    records = np.split(np.arange(len(frame)), time.searchsorted(hours))
    labels = np.split(by_time, label_times[by_time].searchsorted(hours))[:-1]
    X, ids, y = frame[FEATURES].to_dict("records"), frame.id.to_numpy(), frame.label.to_numpy()
    for rows, labelled in zip(records, labels, strict=False):
        if len(rows):
            events += pipeline.process(
                [X[at] for at in rows], None, ids[rows], times=time[rows]
            ).events
        if len(labelled):
            events += pipeline.process_labels(
                ids[labelled], y[labelled], label_times[labelled]
            ).events
    return pipeline, [e for e in events if (e.kind, e.status) == ("change", "confirmed")]


@pytest.mark.filterwarnings("ignore::cmdrift.InputWarning")
@pytest.mark.parametrize(
    ("timing", "settings"),
    [
        (frauds_first, {}),
        (frauds_last, {}),
        (nightly_with_gaps, {}),
        (nightly, {"label_wait": "2d"}),
    ],
)
def test_label_timing_confirms_nothing_but_a_real_change_keeps_its_time(timing, settings):
    frame, onset = payments(26 * PER_DAY, seed=3, per_day=PER_DAY), 14 * PER_DAY
    frame["label"] |= frame.amount > 250  # so that frauds are many enough to mislead
    frame.loc[onset:, "label"] |= frame.kind == "grocery"
    time = seconds(frame.time)
    label_times = timing(time, frame.label.to_numpy(), np.random.default_rng(0))
    pipeline, (change,) = run(frame, label_times, **settings)
    assert abs(change.onset_time / 1000 - time[onset]) < DAY / 12
    assert change.time / 1000 == time[int(change.record_id[1:])]
    assert pipeline.position > 15 * PER_DAY


def test_a_pipeline_is_saved_with_its_waiting_rows():
    frame = payments(3000, seed=1, per_day=200)
    chargebacks = frame[frame.label]
    whole, saved = (DriftPipeline(label_wait="7d", default_label=False) for _ in range(2))
    for pipeline in (whole, saved):
        pipeline.process_labels(chargebacks.id, chargebacks.label)
    whole.process(frame[FEATURES], None, frame.id, times=frame.time)
    for part in (frame[:1700], frame[1700:]):
        saved.process(part[FEATURES], None, part.id, times=part.time)
        saved = DriftPipeline.from_bytes(saved.to_bytes())
    assert saved.to_bytes() == whole.to_bytes()
    assert saved.position + saved.waiting == 3000 > 1000 + saved.position > 2000
    assert {label for *_, label in saved.sample()} == {True, False}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: DriftPipeline(default_label=0), "needs label_wait"),
        (lambda: DriftPipeline(label_wait="7"), "such as 90s"),
        (lambda: DriftPipeline(label_wait="7d").process([[1]], None), "give `times`"),
        (lambda: DriftPipeline().process_labels(["a"], [1]), "late_labels=True"),
        (lambda: DriftPipeline().process([[1]], [1], times=["noon"]), "ISO time"),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()
