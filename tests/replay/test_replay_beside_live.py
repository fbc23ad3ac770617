"""A real worker reads a topic once. Replay, the client and `tail` are then held against it."""

import json
import re
import shlex
from operator import itemgetter

import numpy as np
import pytest

from cmdrift import Model
from cmdrift_worker.client import ModelClient
from tests.input.manual import DOCS
from tests.kafka.traffic import Pipe
from tests.replay.history import Replay, cmdrift, read_csv, rows


@pytest.fixture(scope="module")
def live(kafka):
    """Partition 2 stays empty."""
    pipe = Pipe(kafka.address, kafka.create_topic(partitions=4), stream_by="partition")
    for partition in (0, 1, 3):
        values = rows(1500 + 200 * partition, seed=partition)
        values[700 + partition] = b"not JSON"
        pipe.send(values, partition)
    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        worker.stop()
    return pipe


def replayed(pipe, out, *flags):
    return Replay.of_topic(pipe.brokers, pipe.topic, out, "--stream-by", "partition", *flags)


def traces(pipe):
    """All that a replay must leave alone."""
    topics = [name for name in pipe.admin.list_topics(timeout=30).topics if pipe.topic in name]
    groups = pipe.admin.list_consumer_groups().result().valid
    return (
        pipe.committed(),
        {name: len(pipe.read(name)) for name in topics},
        {group.group_id for group in groups if "replay" in group.group_id},
    )


def test_replay_gives_the_live_outputs_and_leaves_no_trace(live, tmp_path):
    before = traces(live)
    replay = replayed(live, tmp_path)
    assert traces(live) == before
    assert before[2] == set()
    for kind in ("events", "regions", "dead_letters"):
        ours, theirs = replay.lines(kind.replace("_", "-")), live.outputs(kind)
        assert len(theirs) >= 3
        assert sorted(ours, key=itemgetter("id")) == sorted(theirs, key=itemgetter("id"))
    assert (replay.summary["read"], replay.summary["dead_lettered"]) == (5300, 3)


def test_partitions_in_parallel_write_the_same_bytes(live, tmp_path):
    serial, parallel = (
        replayed(live, tmp_path / jobs, "--jobs", jobs, "--from", 400) for jobs in "12"
    )
    assert len(serial.files()) == 12
    assert parallel.files() == serial.files()


@pytest.mark.parametrize("flags", [("--from", 1), ("--to", 1400), ("--partition", 1)])
def test_a_partial_replay_reuses_no_live_id(live, tmp_path, flags):
    events = replayed(live, tmp_path, *flags).lines("events")
    assert events
    assert not {e["id"] for e in events} & {e["id"] for e in live.outputs("events")}


def test_outputs_go_to_topics_only_when_asked_and_never_to_the_live_ones(live, tmp_path):
    source = "--brokers", live.brokers, "--topic", live.topic
    refusal = cmdrift("replay", *source, "--out", tmp_path, "--publish-to", live.topic, exit_code=1)
    assert "live worker's topics" in refusal

    prefix = live.topic.replace("test", "copy")
    replay = replayed(live, tmp_path, "--publish-to", prefix, "--partition", 0, "--generation", 2)
    published = [json.loads(record.value()) for record in live.read(f"{prefix}.drift-events")]
    assert published == replay.lines("events")
    with ModelClient.follow(live.brokers, live.topic, prefix) as client:
        assert client.model().update == ModelClient.open(tmp_path).model().update


def test_a_late_client_has_each_partitions_last_model_and_averages_them(live):
    last = {update["stream"]: update for update in live.outputs("models")}
    X = [{"x1": x1, "x2": x2} for x1, x2 in np.random.default_rng(0).random((200, 2)).tolist()]
    with ModelClient.follow(live.brokers, live.topic) as client:
        assert {name: model.update.id for name, model in client.models().items()} == {
            name: update["id"] for name, update in last.items()
        }
        average = client.model()
    expected = np.zeros((len(X), 2))
    for update in last.values():
        model = Model.from_update(json.dumps(update))
        expected[:, model.labels] += model.predict_proba(X) / 3
    np.testing.assert_allclose(average.predict_proba(X), expected[:, average.labels])
    assert client.predict(X).tolist() == expected.argmax(axis=1).tolist()


def test_the_live_sample_is_exported(live, tmp_path):
    source = "--brokers", live.brokers, "--topic", live.topic
    cmdrift("sample", *source, "--stream", 1, "--out", tmp_path / "sample.csv")
    last = [update for update in live.outputs("models") if update["stream"] == "1"][-1]
    ids = [row["id"] for row in read_csv(tmp_path / "sample.csv")]
    assert ids
    assert ids == Model.from_update(json.dumps(last)).sample_ids


def test_tail_shows_every_event_with_its_region(live):
    source = "--brokers", live.brokers, "--topic", live.topic
    printed = cmdrift("tail", *source, "--no-follow", "--stream", 3)
    events = [event for event in live.outputs("events") if event["stream"] == "3"]
    shown = re.findall(r"Stream (\d), row ([\d,]+): \w+ (\w+)", printed)
    assert shown == [("3", f"{event['position']:,}", event["status"]) for event in events]
    opened = sum(event["status"] == "opened" for event in events)
    assert len(re.findall(r" opened .*\n  Provisional region", printed)) == opened > 0
    assert "Stream" not in cmdrift("tail", *source, "--no-follow", "--from", "now")


def test_the_manuals_examples_run(live, kafka, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = map(json.loads, rows(300))
    lines = [f"{r['features']['x1']},{r['features']['x2']},{r['label']}\n" for r in records]
    (tmp_path / "orders.csv").write_text("".join(["x1,x2,label\n", *lines]))
    payments = (f"p{n},{1_700_000_000 + 86_400 * n},{n % 7}\n" for n in range(200))
    (tmp_path / "payments.csv").write_text("".join(["id,paid_at,amount\n", *payments]))
    (tmp_path / "chargebacks.csv").write_text("id,label\np3,true\np10,true\n")
    topics = f"--topic {live.topic} --labels-topic {kafka.create_topic()}"

    def here(code):
        code = code.replace("--topic payments --labels-topic chargebacks", topics)
        code = code.replace("kafka:9092", live.brokers).replace("\\\n", "")
        return re.sub(r"orders(?!\.csv)", live.topic, code)

    pages = "".join((DOCS / page).read_text("utf-8") for page in ("replay.md", "model.md"))
    commands = here("".join(re.findall(r"```sh\n(.*?)```", pages, re.DOTALL))).splitlines()
    assert len(commands) == 9
    for command in commands:
        cmdrift(*shlex.split(command)[1:])
    names = {}
    exec(here("".join(re.findall(r"```python\n(.*?)```", pages, re.DOTALL))), names)
    assert names["model"].predict([{"x1": 0.9, "x2": 0.2}]).tolist() == [1]
