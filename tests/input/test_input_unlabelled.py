"""Streams that never have labels, and faults that are told before their labels come."""

import json
import random

import pandas as pd
import pytest

from cmdrift_worker.errors import UserError
from cmdrift_worker.live.metrics import PartitionMetrics
from cmdrift_worker.processing.outputs import Counts
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.state.renumbering import Revision
from cmdrift_worker.state.settings_change import changes
from tests.input.driver import Driver, refusal, replay

ONSET = 2500


def orders(count, faulty="amount"):
    """The label depends on the amount alone. From ONSET on, one field is in cents."""
    rng, found = random.Random(0), []
    for row in range(count):
        fields = {name: round(rng.uniform(1, 60), 2) for name in ("amount", "postage")}
        label = fields["amount"] > 30
        fields[faulty] *= 100 if row >= ONSET else 1
        found.append({"id": f"o{row}", **fields, "shop": rng.choice("abc"), "label": label})
    return found


def without_labels(rows):
    return [{name: value for name, value in row.items() if name != "label"} for row in rows]


def with_late_labels(rows, delay):
    messages = list(enumerate(without_labels(rows)))
    messages += [
        (at + delay + 0.5, {"id": r["id"], "label": r["label"]}) for at, r in enumerate(rows)
    ]
    return [message for _, message in sorted(messages, key=lambda pair: pair[0])]


def test_nothing_waits_and_nothing_is_dead_lettered():
    rows = without_labels(orders(3000))
    rows[7]["amount"], rows[8]["label"], rows[9] = "plenty", True, {"id": "o9"}
    driver = Driver(task="unlabelled").send([*rows, rows[-1]]).finish()
    assert driver.counts == (3000, 0, 0) and driver.processor.counts.repeats == 1
    assert driver.notices == driver.models == []
    assert [(row.position, row.label) for row in driver.rows] == [(at, None) for at in range(3000)]
    status, event = driver.status(), driver.events[0]
    assert (status.position, status.warmup, status.open_episodes) == (3000, 1, 1)
    assert event.offset == event.position and event.time == event.timestamp == 1000 + event.offset
    assert (event.onset, event.onset_time) == (ONSET, 1000 + ONSET)
    metrics = PartitionMetrics(("aadd",), Counts())
    metrics.observe(driver.outputs, driver.processor.counts, 0)
    assert metrics.values["input_episodes_total", "confirmed"] == 1


def test_without_the_task_a_missing_label_is_still_loud(tmp_path):
    rows = without_labels(orders(1000))
    assert "--task unlabelled" in Driver().send(rows).alerts[-1].text
    (path := tmp_path / "orders.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "--task unlabelled" in refusal("replay", path, "--label", "lable", "--out", tmp_path)


def test_settings_that_need_labels_are_refused():
    with pytest.raises((UserError, ValueError), match="no use for"):
        build(Settings, {"task": "unlabelled", "label_wait": "7d"})
    labelled, unlabelled = build(Settings, {}), build(Settings, {"task": "unlabelled"})
    with pytest.raises(UserError, match="--task was 'auto'"):
        changes(labelled, unlabelled)
    assert changes(unlabelled, labelled)


def test_an_evicted_stream_closes_its_episode():
    driver = Driver(task="unlabelled", stream_by="key", max_streams=1)
    driver.send(without_labels(orders(2801)), [b"a"] * 2800 + [b"b"])
    assert [(e.status, e.stream) for e in driver.events[-1:]] == [("closed", "a")]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_a_file_needs_no_label_column(tmp_path, kind):
    frame, path = pd.DataFrame(orders(3000)).drop(columns=["id", "label"]), tmp_path / f"a.{kind}"
    frame.columns = ["<b>amount", "postage", "shop"]
    writers = {"csv": frame.to_csv, "parquet": frame.to_parquet}
    writers.get(kind, lambda to, index: frame.to_json(to, orient="records", lines=True))(
        path, index=False
    )
    result = replay(path, tmp_path / "out", "--task", "unlabelled")
    assert [result.summary[name] for name in ("applied", "episodes", "input_faults")] == [
        3000,
        1,
        1,
    ]
    assert result.summary["streams"][0]["watched_fields"] == list(frame.columns)
    assert "input fault confirmed" in result.text and "amount: was about 3" in result.text
    page = (tmp_path / "out/report.html").read_text()
    assert "The inputs changed once." in page and "&lt;b&gt;amount: was about 3" in page


def test_a_fault_is_told_before_there_is_a_model_and_not_again_when_it_is_learnt():
    rows = orders(3500, "postage")
    messages, driver = with_late_labels(rows, 3000), Driver()
    driver.send(messages[:3000])
    assert driver.status().position == 0 and driver.regions[0].features == ["postage"]
    driver.restart().send(messages[3000:])
    assert driver.status().position == 3500
    assert {(event.basis, event.episode) for event in driver.events} == {
        ("arrivals", "g1-p0-o0-a1")
    }
    assert "postage" in [region.features[0] for region in Driver().send(rows).regions]


@pytest.mark.parametrize("delay", [300, 3000])
def test_harm_is_news_and_names_the_fault_that_it_follows(delay):
    messages = with_late_labels(orders(3500), delay)
    driver, parts = Driver().send(messages), Driver()
    learnt = [event for event in driver.events if event.basis == "learnt"]
    assert learnt[0].status == "opened" and learnt[0].harmful
    assert learnt[0].follows == driver.events[0].episode == "g1-p0-o0-a1"
    for start in range(0, len(messages), 777):
        parts.send(messages[start : start + 777]).restart()
    assert (parts.events, parts.regions) == (driver.events, driver.regions)


def test_a_replay_with_late_labels_reports_both(tmp_path):
    path = tmp_path / "orders.jsonl"
    path.write_text("\n".join(map(json.dumps, with_late_labels(orders(3500), 300))))
    summary = replay(path, tmp_path / "out").summary
    assert summary["input_faults"] == 1 and summary["episodes"] > 1
    assert "Faults of the inputs" in (tmp_path / "out/report.html").read_text()


def test_a_revision_renumbers_faults_that_are_open_together():
    rows = without_labels(orders(5200))
    for row in rows[3200:]:
        row["shop"] = None
    driver, revision = Driver(task="unlabelled"), Revision(1)
    published = []
    for start in range(0, len(rows), 400):
        driver.outputs.events.clear(), driver.outputs.regions.clear()
        revision.renumber(driver.send(rows[start : start + 400]).outputs, start + 399)
        published += [event.id.removeprefix("g1-p0-o0-") for event in driver.events]
    steps = "opened", "confirmed", "closed"
    assert sorted(published) == sorted(f"a100000{n}-{step}" for n in (1, 2) for step in steps)
