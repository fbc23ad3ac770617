"""Scores from messages and files, through waits and sampling, to the summary and the metrics."""

import pytest

from cmdrift_worker.decode.files import open_file
from cmdrift_worker.live.metrics import Metrics, PartitionMetrics
from cmdrift_worker.processing.outputs import Counts
from cmdrift_worker.settings.files import FileSettings
from tests.input.driver import Driver, refusal, replay
from tests.input.writers import as_csv, as_jsonl, as_parquet, write
from tests.scores.samples import binary, check, expected, expected_of_three, messages, three

WRITERS = [as_csv, as_jsonl, as_parquet]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_files_score_is_measured_and_is_no_feature(tmp_path, writer):
    X, y, p = binary(500)
    rows = [
        {"a": row["a"], "won": row["label"], "Risk": row["score"]}
        for row in messages(X, y, p.tolist())
    ]
    found = replay(write(tmp_path / "in", writer(rows)), tmp_path / "out", "--score", "risk")
    check(found.summary["user_metrics"], expected(y, p))
    assert [field["name"] for field in found.summary["streams"][0]["schema"]] == ["a"]
    figure = f"{expected(y, p)['roc_auc']:.3f}"
    assert figure in found.text and figure in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("setting", ["p_*", "p_dog,p_cat,p_cow", "p"])
def test_a_file_has_one_for_each_class_and_so_have_its_messages(tmp_path, writer, setting):
    X, y, p = three(300)
    rows = messages(X, y, p.tolist(), "p")
    if setting != "p":
        for row in rows:
            row |= zip(("p_cat", "p_cow", "p_dog"), row.pop("p"), strict=True)
    path, worker = write(tmp_path / "in", writer(rows)), Driver(score=setting)
    found = replay(path, tmp_path / "out", "--score", setting)
    check(found.summary["user_metrics"], expected_of_three(y, p))
    with open_file(path, worker.settings, FileSettings()) as file:
        values = [value for _, value in file.messages()]
    worker.send(values[:10]).send(values[10:])
    check(worker.status().user_metrics, expected_of_three(y, p))
    assert list(worker.schema()) == ["a", "b"]


def test_a_score_that_is_not_there_is_told(tmp_path):
    X, y, p = binary(250)
    rows = messages(X, y, p.tolist())
    path = write(tmp_path / "in", as_csv(rows))
    assert "no column 'p_*' for --score" in refusal(
        "replay", path, "--score=p_*", "--out", tmp_path
    )
    assert [alert.code for alert in Driver(score="proba").send(rows).alerts] == ["no_score"]
    assert "score" in Driver().send(rows).schema()


@pytest.mark.parametrize("wrap", [float, str, lambda p: {"0": 1 - p, "1": p}])
def test_a_probability_in_place_of_the_prediction_is_a_score(wrap):
    X, y, p = binary(400, digits=1)
    driver = Driver().send(messages(X, y, list(map(wrap, p.tolist())), "prediction"))
    check(driver.status().user_metrics, expected(y, p))
    assert driver.status().user_accuracy is None and not driver.alerts


def test_a_score_waits_with_its_record_and_gives_an_estimate_meanwhile():
    X, y, p = binary(900)
    rows = messages(X, y, p.tolist())
    labels = [{"id": row["id"], "label": row.pop("label")} for row in rows]
    driver = Driver(score="score").send(rows[:400]).send(labels[:20]).restart()
    driver.send(labels[20:400]).send(rows[400:]).restart()
    status = driver.status()
    check(status.user_metrics, expected(y[:400], p[:400]))
    assert status.estimate.roc_auc.low < expected(y, p)["roc_auc"] < status.estimate.roc_auc.high

    metrics = Metrics("t", (), 20, None)
    metrics.partitions[0] = PartitionMetrics((), Counts())
    metrics.partitions[0].refresh({"0": status})
    found = {(s.name, s.labels.get("scope")): s.value for m in metrics.collect() for s in m.samples}
    assert found["cmdrift_score_roc_auc_ratio", "latest"] == status.user_metrics.roc_auc
    assert found["cmdrift_score_roc_auc_ratio", "estimate_low"] == status.estimate.roc_auc.low
    assert found["cmdrift_score_rows", "estimate"] == 900


def test_sampled_rows_are_weighted_and_the_report_has_spans_and_an_estimate(tmp_path):
    X, y, p = binary(16_000, level=-3.5)
    rows = messages(X, y, p.tolist())
    for row in rows[15_000:]:
        row["label"] = None
    path = write(tmp_path / "in", as_csv(rows))
    summary = replay(path, tmp_path / "out", "--score=score", "--sample-share=0.3").summary
    wanted = expected(y[:15_000], p[:15_000])
    names = "roc_auc", "average_precision", "log_loss", "positive_rate"
    check(summary["user_metrics"], {name: wanted[name] for name in names}, 0.02)
    assert summary["user_metrics"]["rows"] < 7000 and summary["estimate"]["rows"] < 400
    page = (tmp_path / "out/report.html").read_text()
    assert "in spans of about" in page and "see a change of concept" in page
