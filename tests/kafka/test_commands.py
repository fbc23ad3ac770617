"""`produce`, `run` and `demo` as a user runs them."""

import json
import re
import subprocess
import sys

import numpy as np
from click.testing import CliRunner

from cmdrift.generators import sea
from cmdrift_worker.cli.main import main
from tests.input.driver import refusal
from tests.kafka.traffic import Pipe
from tests.kafka.workers import Worker


def cmdrift(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def lines(text):
    """Messages without Kafka's timestamps, which a file does not have."""
    return [
        json.loads(line) | dict.fromkeys(("timestamp", "time", "onset_time"))
        for line in text.splitlines()
    ]


def test_a_worker_that_restarts_twice_gives_the_events_and_regions_of_a_replay(kafka, tmp_path):
    file, name = tmp_path / "sea.csv", "sea"
    X, y = sea(12_000, (7, 9.5, 7, 9.5))
    np.savetxt(file, np.c_[X, y], "%.4g", ",", header="x1,x2,x3,label", comments="")
    cmdrift("replay", file, "--out", tmp_path)
    read = json.loads((tmp_path / "summary.json").read_text())["read"]
    sent = cmdrift("produce", file, "--brokers", kafka.address, "--topic", "whole")
    assert f"Sent {read:,} " in sent
    values = [record.value() for record in Pipe(kafka.address, "whole").read("whole")]
    pipe = Pipe(kafka.address, name)
    for part in (values[: read // 3], values[read // 3 : read // 2]):
        pipe.send(part)
        with Worker(kafka.address, name) as worker:
            worker.wait(lambda: worker.metric("records_read_total"), "the first records")
            worker.stop()
    pipe.send(values[read // 2 :])
    with Worker(kafka.address, name, "--checkpoint-interval", 0.5) as worker:
        pipe.wait_caught_up(worker)
        assert worker.metric("records_total", outcome="applied") < read
        for latency in (
            "detection_latency_seconds",
            "test_duration_seconds",
            "detection_delay_rows",
        ):
            assert worker.metric(f"{latency}_sum") > 0

    events = lines((tmp_path / "events.jsonl").read_text())
    console = kafka.tool(
        "org.apache.kafka.tools.consumer.ConsoleConsumer",
        *("--bootstrap-server", kafka.address, "--topic", f"{name}.drift-events"),
        *("--partition", 0, "--offset", "earliest", "--max-messages", len(events)),
        *("--timeout-ms", 60_000),
    )
    assert lines(console) == events
    assert len(pipe.outputs("events")) == len(events) > 0
    regions = (tmp_path / "regions.jsonl").read_text().splitlines()
    live = [region | {"onset_time": None} for region in pipe.outputs("regions")]
    assert live == list(map(json.loads, regions))


def test_produce_sends_sea_and_keys_a_file_by_its_stream_column(brokers, topic, tmp_path):
    (tmp_path / "shops.csv").write_text("shop,x,sold\n" + "a,1,yes\nb,2,no\n" * 5)
    where = ("--brokers", brokers, "--topic", topic)
    cmdrift("produce", tmp_path / "shops.csv", "--stream-column", "shop", *where)
    cmdrift("produce", "--sea", "--rows", 30, "--rate", 1000, *where)
    records = Pipe(brokers, topic).read(topic)
    assert sorted(record.key() or b"" for record in records) == [b""] * 30 + [b"a"] * 5 + [b"b"] * 5
    first = next(json.loads(record.value()) for record in records if record.key() == b"a")
    assert first == {"id": "0", "features": {"x": 1}, "label": "yes"}


def test_produce_sends_a_file_of_labels_ahead_of_its_records(brokers, topic, tmp_path):
    records, labels = tmp_path / "payments.csv", tmp_path / "chargebacks.csv"
    records.write_text("id,amount,kind\np1,5,taxi\np2,900,travel\n")
    labels.write_text("id,label\np2,fraud\n")
    where = ("--brokers", brokers, "--labels-topic", name := f"{topic}-labels")
    said = cmdrift("produce", records, "--labels", labels, "--topic", topic, *where)
    assert said.splitlines()[-2:] == [f"Sent 1 label to {name}.", f"Sent 2 records to {topic}."]
    cmdrift("produce", "--labels", labels, *where)
    pipe = Pipe(brokers, topic)
    assert [json.loads(each.value()).get("label") for each in pipe.read(topic)] == [None, None]
    sent = [json.loads(each.value()) for each in pipe.read(name)]
    assert [(each["id"], each["label"]) for each in sent] == [("p2", "fraud")] * 2
    said = refusal("produce", "--payments", "--brokers", brokers, "--topic", topic)
    assert "--labels-topic" in said


def demo(*arguments, cwd):
    command = [sys.executable, "-m", "cmdrift_worker", "demo", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=500)


def test_the_demo_joins_chargebacks_and_names_the_fraud_once(tmp_path):
    done = demo(cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    [began] = re.findall(r"change confirmed, from about (\S+)", done.stdout)
    assert began in ("2026-03-15", "2026-03-16")
    for expected in ("published (repair)", "Read 30,000 records", " 0 dead-lettered"):
        assert expected in done.stdout
    assert re.search(r"Final region.*\n(?=.*kind = electronics)(?=.*country = BR)", done.stdout)
    summary = json.loads((tmp_path / "cmdrift-demo/summary.json").read_text())
    assert (summary["read"], summary["confirmed_changes"], summary["left_out"]) == (30_000, 1, {})
    assert summary["default_labels"] > 20_000


def test_the_demo_loses_nothing_of_a_file_larger_than_its_broker_keeps(tmp_path):
    header = ",".join(f"{'a_long_name_' * 8}{column}" for column in range(8))
    values = (row * 38 % 97 for row in range(8000))  # in order, they would pass for a counter
    rows = (f"{value}," * 8 + f"{int(value > 48)}\n" for value in values)
    (tmp_path / "wide.csv").write_text(f"{header},target\n" + "".join(rows))
    done = demo("--file", "wide.csv", "--label", "target", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "8,000 applied" in done.stdout
