"""A numeric target through the service: replay, the report, the client, metrics and the join."""

import json

import numpy as np
import pytest

from cmdrift.stream.items import new_item
from cmdrift.stream.lateness import LATENESS, observe_label
from cmdrift_worker import ModelClient
from cmdrift_worker.client.versions import Average
from cmdrift_worker.live.metrics import PartitionMetrics
from cmdrift_worker.processing.outputs import Counts
from cmdrift_worker.processing.sampling import Sampler
from tests.input.driver import Driver
from tests.method.test_method_numeric import deliveries, rmse
from tests.replay.history import Replay, cmdrift, read_csv


def test_a_replay_speaks_of_errors_and_minutes(tmp_path):
    X, y = deliveries(3000, shift=20)
    theirs = (16 + 3 * X.distance).round(2)
    X.assign(prediction=theirs, label=y.astype(int)).to_csv(tmp_path / "in.csv", index=False)
    replay = Replay(tmp_path / "out", tmp_path / "in.csv")
    summary, rows = replay.summary, [row for row in replay.predictions if row["prediction"]]
    ours = rmse([row["prediction"] for row in rows], y[-len(rows) :])
    assert (summary["rmse"], summary["user_rmse"]) == pytest.approx((ours, rmse(theirs, y)))
    assert (summary["scored"], summary["accuracy"]) == (len(rows), None)
    assert summary["streams"][0]["task"] == "regression"
    assert [notice["code"] for notice in summary["notices"]] == ["schema", "task"]
    for text in (replay.printed, replay.report):
        assert "was 31 on average, now" in text and "RMSE" in text and "ccuracy" not in text
    assert "The concept changed once" in replay.report

    client = ModelClient.open(replay.out)
    predictions = client.predict(X[-500:])
    assert rmse(predictions, y[-500:]) < 4.5
    assert Average([client.model()] * 2).predict(X[-500:]).tolist() == predictions.tolist()
    cmdrift("sample", replay.out, "--out", tmp_path / "sample.csv")
    sample = read_csv(tmp_path / "sample.csv")
    assert [int(row["label"]) for row in sample] == [y[int(row["id"])] for row in sample] != []


def test_late_numbers_are_scored_as_first_predicted_and_feed_no_accuracy_metric():
    (X, y), driver = deliveries(700), Driver()
    records = [{"id": n, "features": row} for n, row in enumerate(X.to_dict("records"))]
    for start in range(0, 700, 70):
        labels = [{"id": n, "label": y[n]} for n in range(start, start + 70)]
        driver.send(records[start : start + 70] + labels).restart()
    assert driver.counts == (1400, 0, 0)
    first = [row.prediction for row in driver.rows if row.position is None][-100:]
    metrics = PartitionMetrics((), Counts())
    metrics.refresh(driver.processor.status())
    assert metrics.streams["0"]["rmse",] == pytest.approx(rmse(first, y[-100:]))
    assert not [name for name, *_ in metrics.streams["0"] if "accuracy" in name]
    assert all(json.loads(message.value or b"1") for message in driver.messages())


def test_sampling_thins_all_numbers_alike_and_the_joins_counts_stay_small():
    rng, sampler, lateness = np.random.default_rng(0), Sampler(), new_item(LATENESS, {})
    labels = rng.lognormal(3, 1, 5000).round().tolist()
    weights = [sampler.weight(label, True, 0.25) for label in labels]
    assert (set(weights[400:]), list(sampler.counts)) == ({4.0}, [""])
    for number in np.argsort(np.arange(5000) + labels).tolist():  # each comes at its delivery
        observe_label(lateness, number, int(rng.integers(2, 2**32)))
    assert lateness["counts"][-1].sum() == 5000 - 64
    assert np.quantile(labels, 0.98) < lateness["horizon"] < 4 * max(labels)
