import json
import random
import subprocess
import sys

import numpy as np
import pytest
from confluent_kafka.admin import NewPartitions
from msgspec import structs

from cmdrift.model import Model, join_parts, read_update
from cmdrift.state.codec import StateError
from cmdrift_worker.client import ModelClient, NoModel
from cmdrift_worker.client.versions import ModelVersions
from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka import tailer as follower
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.processing import messages
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from tests.kafka.apache import wait_for
from tests.kafka.traffic import SMALL
from tests.replay.history import Replay, cmdrift, read_csv, rows, send

PROBES = [json.loads(value)["features"] for value in rows(100, seed=9)]


def feed(processor, values, key=None):
    """The model messages that a worker would send for these records."""
    offsets = range(processor.offset + 1, processor.offset + 1 + len(values))
    outputs = processor.process(Batch(offsets, [key] * len(values), values, []))
    return [message for message in messages.to_messages(outputs) if message.kind == "models"]


def processor_with(partition=0, generation=1, **chosen):
    return Processor(build(Settings, SMALL | chosen), partition, generation)


def add_all(held, found):
    for message in found:
        if message.value is None:
            held.remove(message.key)
        else:
            held.add(read_update(message.value))
    return held


@pytest.fixture
def versions(monkeypatch):
    """The parts of each of several versions."""
    monkeypatch.setattr(messages, "MAX_BYTES", 4000)
    found = {}
    for message in feed(processor_with(publish_every=100), rows(400)):
        if message.value:
            found.setdefault(read_update(message.value).version, []).append(message)
    assert len(found) >= 3
    assert all(len(parts) > 1 for parts in found.values())
    return list(found.values())


def test_the_client_imports_beside_a_service_of_the_users_own_named_worker(tmp_path):
    (tmp_path / "worker.py").write_text(
        "from cmdrift_worker import Connection, ModelClient, NoModel, UserError\n"
        "import worker\n"
        "print(ModelClient.__name__, worker.__file__)\n"
    )
    command = [sys.executable, "worker.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert f"ModelClient {tmp_path / 'worker.py'}" in done.stdout, done.stderr


def test_parts_of_one_version_from_two_owners_are_never_joined(versions):
    ours = [read_update(message.value) for message in versions[0]]
    whole = join_parts(ours)
    theirs = messages.split_update(structs.replace(whole, data=whole.data[::-1]))
    assert {part.id for part in ours}.isdisjoint(part.id for part in theirs)
    mixed, held = [*ours[:-1], *theirs[1:]], ModelVersions()
    with pytest.raises(StateError, match="incomplete"):
        Model.from_update(mixed)
    for part in mixed:
        held.add(part)
    assert not held.has(None)
    held.add(ours[-1])
    assert held.choose(None).update == Model.from_update([*mixed, ours[-1]]).update


@pytest.mark.parametrize(
    "chosen",
    [
        *({"learner": name} for name in ("committee", "knn", "nb", "tree", "svm")),
        {"learner": "RandomForestClassifier", "learner_params": {"n_estimators": 3}},
        {"profile": "paper", "stride": 50},
    ],
    ids=lambda chosen: next(iter(chosen.values())),
)
def test_the_client_predicts_as_the_worker_at_every_version(chosen):
    values = rows(1000)
    updates = [read_update(m.value) for m in feed(processor_with(**chosen), values) if m.value]
    assert {"warmup", "repair"} <= {update.reason for update in updates}
    worker, held = processor_with(**chosen), ModelVersions()
    for update in updates:
        add_all(held, feed(worker, values[worker.offset + 1 : update.position + 1]))
        model = held.choose("0")
        assert model.update.version == update.version
        assert model.predict(PROBES).tolist() == worker.streams["0"].learner.predict(PROBES)


def test_any_order_with_duplicates_ends_at_the_newest_and_never_goes_back(versions):
    for seed in range(10):
        shuffled, held, seen = (
            [part for parts in versions for part in parts] * 2,
            ModelVersions(),
            [0],
        )
        random.Random(seed).shuffle(shuffled)
        for message in shuffled:
            seen += [model.update.version for model in add_all(held, [message]).models().values()]
        assert seen == sorted(seen)
        assert seen[-1] == len(versions)


def test_a_half_written_or_damaged_version_leaves_the_one_before(versions):
    held = add_all(ModelVersions(), [*versions[0], *versions[1][:-1]])
    assert held.choose(None).update.version == 1
    with pytest.raises(StateError, match="damaged"):
        held.add(structs.replace(read_update(versions[1][-1].value), data=b"other"))
    held.remove(versions[0][0].key)
    assert held.choose(None).update.version == 1
    assert add_all(held, versions[1]).choose(None).update.version == 2


def test_a_reset_overrules_higher_versions_and_partitions_that_are_gone():
    old = [*feed(processor_with(), rows(900)), *feed(processor_with(partition=1), rows(100))]
    held = add_all(ModelVersions(), [*old, *feed(processor_with(generation=2), rows(60))])
    add_all(held, old)
    assert held.choose(None).update.rank == (2, 0, 1)


def test_keys_are_never_averaged_and_an_evicted_one_is_dropped():
    worker, held = processor_with(stream_by="key", max_streams=2), ModelVersions()
    for key in (b"a/b", b"c", b"d"):
        add_all(held, feed(worker, rows(60), key))
    assert list(held.models()) == ["c", "d"]
    with pytest.raises(NoModel, match="name a stream"):
        held.choose(None)
    with pytest.raises(NoModel, match="'a/b' has no model"):
        held.choose("a/b")


def test_the_average_lines_up_labels_that_partitions_met_in_other_orders():
    held = ModelVersions()
    for partition, names in enumerate([("no", "yes"), ("yes", "maybe")]):
        records = map(json.loads, rows(60))
        values = [json.dumps(r | {"label": names[r["label"]]}).encode() for r in records]
        add_all(held, feed(processor_with(partition), values))
    average = held.choose(None)
    chances = dict(
        zip(average.labels, average.predict_proba([{"x1": 0.99, "x2": 0.5}])[0], strict=True)
    )
    assert chances == pytest.approx({"no": 0, "yes": 0.5, "maybe": 0.5}, abs=0.2)


def test_a_client_starts_on_a_compacted_topic_and_keeps_up(kafka, caplog, monkeypatch):
    monkeypatch.setattr(follower, "_REFRESH_SECONDS", 0.2)
    source = kafka.create_topic()
    with pytest.raises(UserError, match="A worker creates it"):
        ModelClient.follow(kafka.address, source)
    config = {"cleanup_policy": "compact", "segment_ms": 1, "min_cleanable_dirty_ratio": 0}
    topic = kafka.create_topic(f"{source}.model-updates", **config)

    def publish(found, partition=0):
        send(kafka.address, topic, [m.value for m in found], partition, [m.key for m in found])

    worker, values = processor_with(publish_every=100), rows(600)
    publish(feed(worker, values[:400]))
    send(kafka.address, topic, [b"not an update"], keys=[b"stray"])  # which closes the segment

    def stored():
        found = follower.TopicTailer(Connection((kafka.address,)), [topic])
        messages = []
        while not found.is_caught_up:
            messages += found.poll(0.05)
        found.close()
        return sum(message.value() is not None for message in messages)

    wait_for(lambda: stored() == 2, "compaction")
    with ModelClient.follow(kafka.address, source) as client:
        assert client.model(0).update.version == worker.status()["0"].version
        assert "Ignoring the model update" in caplog.text
        publish(feed(worker, values[400:]))
        version = worker.status()["0"].version
        wait_for(lambda: client.model().update.version == version, "the next version")

        kafka.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
        publish(feed(processor_with(partition=1), values[:60]), partition=1)
        assert client.model(1, wait=60).update.partition == 1


def test_a_replays_folder_holds_the_model_at_its_end(tmp_path):
    values, worker = rows(1111), processor_with()
    out = Replay.of_lines(values, tmp_path).out
    feed(worker, values)
    for folder in (out, out / "model"):
        model = ModelClient.open(folder).model()
        assert (model.update.position, model.update.reason) == (1110, "final")
        assert model.predict(PROBES).tolist() == worker.streams["0"].learner.predict(PROBES)

    script = (
        "import sys; from cmdrift_worker import ModelClient\n"
        f"print(ModelClient.open({str(out)!r}).predict([[0.9, 0.5]]))\n"
        "assert not {'faust', 'aiokafka', 'sklearn'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

    (file,) = out.glob("model/*.jsonl")
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"Cannot open .*stream-0"):
        ModelClient.open(out)
    with pytest.raises(UserError, match="There is no model"):
        ModelClient.open(tmp_path)


def test_the_exported_sample_has_the_records_as_they_came(tmp_path):
    rng, records = random.Random(0), {}
    for row in range(500):
        features = {"=x": round(rng.uniform(-50, 50), 3), "label": rng.choice(["@red", "blue"])}
        label = "+yes" if features["=x"] > 0 else "no"
        records[f"=A{row}"] = {"id": f"=A{row}", "features": features, "label": label}
    out = Replay.of_lines([json.dumps(r).encode() for r in records.values()], tmp_path).out

    cmdrift("sample", out, "--out", tmp_path / "sample.jsonl")
    sample = list(map(json.loads, (tmp_path / "sample.jsonl").read_bytes().splitlines()))
    assert [record["id"] for record in sample] == ModelClient.open(out).model().sample_ids != []
    weights = [record.pop("sample_weight") for record in sample]
    assert weights == ModelClient.open(out).model().sample_weights().tolist()
    assert sample == [records[record["id"]] for record in sample]

    cmdrift("sample", out, "--out", tmp_path / "sample.csv")
    table = read_csv(tmp_path / "sample.csv")
    assert list(table[0]) == ["id", "'=x", "features.label", "sample_weight", "label"]
    assert [row["id"] for row in table] == [f"'{record['id']}" for record in sample]
    assert {row["label"] for row in table} == {"'+yes", "no"}
    assert {row["features.label"] for row in table} == {"'@red", "blue"}
    numbers = [record["features"]["=x"] for record in sample]
    np.testing.assert_array_equal([float(row["'=x"]) for row in table], numbers)

    refusal = cmdrift("sample", out, "--out", tmp_path / "no.csv", "--stream", "x", exit_code=1)
    assert "Stream 'x' has no model; these have: 0." in refusal
