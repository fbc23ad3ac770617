"""`cmdrift select`, on a history whose labels flip in one country from a known row on."""

import gzip
import json
import time
import uuid
from contextlib import closing
from itertools import islice

import msgspec
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from cmdrift.region_filter import read_region
from cmdrift_worker.cli.main import main
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.tailer import TopicTailer
from cmdrift_worker.processing import messages
from cmdrift_worker.processing.outputs import Outputs
from tests.kafka.traffic import Pipe, flipping
from tests.replay.history import Replay, cmdrift, read_csv, send

ROWS, ONSET = 1500, 800
START = pd.Timestamp("2026-03-02", tz="UTC")


def orders(seed=0, onset=ONSET, rows=ROWS):
    random = np.random.default_rng(seed)
    x, country = random.random(rows).round(4), random.choice(["DE", "FR", "US"], rows)
    times = START + pd.to_timedelta(np.arange(rows), unit="min")
    return pd.DataFrame(
        {
            "order": [f"o{seed}-{row}" for row in range(rows)],
            "at": times.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "x": x,
            "country": country,
            "late": ((x > 0.5) ^ ((country == "DE") & (np.arange(rows) >= onset))).astype(int),
        }
    )


class Replayed(Replay):
    """With its one confirmed episode."""

    def __init__(self, out, *arguments):
        super().__init__(out, *arguments)
        [self.event] = [e for e in self.lines("events") if e["status"] == "confirmed"]
        self.episode, self.onset = self.event["episode"], self.event["onset"]

    @classmethod
    def of(cls, frame, folder, *flags):
        frame.to_csv(folder / "history.csv", index=False)
        return cls(folder / "replay", folder / "history.csv", *flags)

    def run(self, *flags, exit_code=0):
        return cmdrift("select", "--regions", self.out, *flags, exit_code=exit_code)

    def written(self, *flags, suffix=".csv"):
        out = self.out.with_name(uuid.uuid4().hex + suffix)
        self.printed = self.run(*flags, "--out", out)
        if suffix == ".csv":
            return read_csv(out)
        return list(map(json.loads, out.read_bytes().splitlines()))

    def sides(self, *flags):
        rows = self.written(*flags, "--episode", self.episode)
        assert len({row["id"] for row in rows}) == len(rows)
        return {row["id"]: row["onset"] for row in rows}

    def refusal(self, *flags):
        out = self.out.with_name("refused.csv")
        text = self.run(*flags, "--out", out, exit_code=1)
        assert not out.exists()
        assert not list(out.parent.glob(".cmdrift-*"))
        return text

    def truth(self, frame, ids="order"):
        """For some rows of the replayed frame."""
        inside = frame[frame.country == "DE"]
        names = inside[ids] if ids else inside.index.astype(str)
        return dict(zip(names, np.where(inside.index < self.onset, "before", "after"), strict=True))


FRAME = orders()
FLAGS = "--id", "order", "--label", "late"


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    replayed = Replayed.of(FRAME, tmp_path_factory.mktemp("select"), *FLAGS, "--time", "at")
    assert abs(replayed.onset - ONSET) < 20
    replayed.file = replayed.out.with_name("history.csv")
    return replayed


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def test_every_record_of_the_region_is_written_as_it_came(replay):
    rows = replay.written(replay.file, "--episode", replay.episode)
    truth = replay.truth(FRAME)
    originals = [row for row in read_csv(replay.file) if row["order"] in truth]
    assert rows == [{"id": r["order"], "onset": truth[r["order"]], **r} for r in originals]
    assert f"Wrote {len(truth)} records" in replay.printed
    assert "country = DE" in replay.printed


def test_a_training_set_lacks_only_the_stale_rows(replay):
    rows, truth = (
        replay.written(replay.file, "--training-set", suffix=".jsonl"),
        replay.truth(FRAME),
    )
    kept = FRAME[[truth.get(name) != "before" for name in FRAME.order]]
    assert rows == kept.assign(id=kept.order).to_dict("records")
    assert f"Left out: {ROWS - len(kept)} stale." in replay.printed


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.sample(frac=1, random_state=0),
        lambda frame: frame[::-1].drop(columns="at"),
        lambda frame: frame[300:].drop(columns=["at", "late"]),
        lambda frame: frame[1::2].drop(columns="at"),
        lambda frame: frame[:500],
        lambda frame: frame.assign(at=frame["at"].str[:10]),
        lambda frame: pd.concat([frame, frame[700:790]]).drop(columns="at"),
    ],
    ids=["shuffled", "newest first", "the end", "half", "older", "dates", "repeats"],
)
def test_sides_hold_in_another_file(replay, tmp_path, change):
    other = change(FRAME)
    assert replay.sides(saved(other, tmp_path / "other.csv")) == replay.truth(other)


def test_a_file_without_ids_is_told_by_time_and_one_with_neither_is_refused(replay, tmp_path):
    other = FRAME[200:].drop(columns="order")
    sides = replay.sides(saved(other, tmp_path / "timed.csv"))
    assert list(sides.values()) == list(replay.truth(other, None).values())

    bare = saved(other.drop(columns="at"), tmp_path / "bare.csv")
    assert "--onset" in replay.refusal(bare, "--episode", replay.episode)
    assert replay.sides(bare, "--onset", replay.onset - 200) == sides
    shuffled = saved(FRAME.sample(frac=1, random_state=0).drop(columns="at"), tmp_path / "any.csv")
    assert "not in their stream's order" in replay.refusal(shuffled, "--training-set")


def test_row_numbers_hold_only_in_the_replayed_file(tmp_path):
    frame = FRAME[["x", "country", "late"]].astype({"x": object})
    frame.loc[200:700:10, "x"] = "broken"
    frame["late"] = (FRAME.x > 0.5) ^ (frame.index >= ONSET)  # everywhere: no row proves a number
    replay = Replayed.of(frame, tmp_path)
    assert replay.onset < ONSET - 10

    sides = replay.sides(saved(pd.concat([frame, frame[-50:]]), tmp_path / "grown.csv"))
    after = [int(name) for name in sides if sides[name] == "after"]
    assert after[0] == int(replay.predictions[replay.onset]["id"])
    assert after[-1] == ROWS + 49
    cut = saved(frame[5:], tmp_path / "cut.csv")
    assert "Cannot tell which records came before" in replay.refusal(cut, "--training-set")


def test_every_format_gives_the_same_records(replay, tmp_path):
    truth, records = replay.truth(FRAME), FRAME.to_dict("records")
    nested = [{"features": {"x": r.pop("x"), "country": r.pop("country")}, **r} for r in records]
    lines = "".join(json.dumps(record) + "\n" for record in nested)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(f"{lines}{{broken\n".encode()))
    FRAME.to_parquet(tmp_path / "b.parquet")
    pd.DataFrame(nested).to_parquet(tmp_path / "c.parquet")
    FRAME.to_csv(tmp_path / "d.txt", sep=";", decimal=",", index=False, encoding="utf-16")
    expected = FRAME[FRAME.order.isin(truth)].assign(id=FRAME.order, onset=FRAME.order.map(truth))
    for name in "a.jsonl.gz", "b.parquet", "c.parquet":
        rows = replay.written(tmp_path / name, "--episode", replay.episode)
        assert rows == expected.astype(str).to_dict("records")
        assert ("1 unreadable (the first is row 1,500" in replay.printed) == name.startswith("a")
    flags = tmp_path / "d.txt", "--encoding", "utf-16", "--episode", replay.episode
    assert replay.written(*flags, suffix=".jsonl") == expected.to_dict("records")

    flags = "-", "--regions", replay.out, "--episode", replay.episode, "--out", tmp_path / "e.jsonl"
    assert not CliRunner().invoke(main, ["select", *map(str, flags)], input=lines).exit_code
    marked = [{"id": r["order"], "onset": truth.get(r["order"]), **r} for r in nested]
    written = map(json.loads, (tmp_path / "e.jsonl").read_bytes().splitlines())
    assert list(written) == [record for record in marked if record["onset"]]


def test_no_field_is_lost_and_text_stays_text(replay, tmp_path):
    records = FRAME.assign(id="theirs", onset="=1+1", loss="-1,5").to_dict("records")
    last = next(record for record in reversed(records) if record["country"] == "DE")
    last["@new"] = 'say "a",\nb'
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    first, *_, row = replay.written(tmp_path / "in.jsonl", "--episode", replay.episode)
    assert (row["id"], row["record.id"], row["record.onset"]) == (last["order"], "theirs", "'=1+1")
    assert (row["loss"], row["'@new"], first["'@new"]) == ("-1,5", last["@new"], "")


def test_refusals_name_their_cause(replay, tmp_path):
    unknown = replay.refusal(replay.file, "--episode", "e9")
    assert f"no episode 'e9'. The confirmed changes, latest first: {replay.episode}" in unknown
    lacking = saved(FRAME.drop(columns="country"), tmp_path / "lacking.csv")
    assert "No record has 'country'" in replay.refusal(lacking, "--episode", replay.episode)
    unlabelled = saved(FRAME.drop(columns="late"), tmp_path / "unlabelled.csv")
    assert "has a label in 'late'" in replay.refusal(unlabelled, "--training-set")

    before = replay.file.read_bytes()
    flags = replay.file, "--training-set", "--out"
    assert "exists already" in replay.run(*flags, replay.file, exit_code=1)
    assert replay.file.read_bytes() == before
    assert ".csv or .jsonl" in replay.run(*flags, tmp_path / "a.parquet", exit_code=1)
    assert "Cannot write" in replay.run(*flags, tmp_path / "no" / "a.csv", exit_code=1)


def test_only_the_episodes_stream_is_selected(tmp_path):
    steady = orders(seed=1, onset=ROWS)
    both = pd.concat([FRAME.assign(shop="a"), steady.assign(shop="b")]).sort_index(kind="stable")
    replay = Replayed.of(both, tmp_path, *FLAGS, "--stream-column", "shop")
    file, truth = tmp_path / "history.csv", replay.truth(FRAME)
    assert replay.sides(file) == truth
    fresh = [name for name in both.order if truth.get(name) != "before"]
    assert [row["id"] for row in replay.written(file, "--training-set")] == fresh
    assert len(replay.written(file, "--training-set", "--stream", "b")) == ROWS


def test_late_labels_are_joined_and_rows_that_may_yet_get_one_are_left_out(tmp_path):
    positives = FRAME[FRAME.late == 1]
    labels = saved(positives[["order", "at"]].assign(late="True"), tmp_path / "labels.csv")
    waits = "--time", "at", "--label-wait", "100m", "--default-label", 0
    replay = Replayed.of(FRAME.drop(columns="late"), tmp_path, *FLAGS, "--labels", labels, *waits)
    truth = replay.truth(FRAME)
    settled = FRAME[: ROWS - 104]  # The fifth record from the end sets the time.
    fresh = settled[[truth.get(name) != "before" for name in settled.order]]
    expected = fresh.assign(id=fresh.order).to_dict("records")
    assert replay.written(tmp_path / "history.csv", "--training-set", suffix=".jsonl") == expected

    lines = []
    for record in FRAME.to_dict("records"):  # The labels are among the records.
        label = {"order": record["order"], "late": record.pop("late")}
        lines += [record, label] if label["late"] else [record]
    (tmp_path / "both.jsonl").write_text("\n".join(map(json.dumps, lines)))
    rows = replay.written(tmp_path / "both.jsonl", "--training-set", suffix=".jsonl")
    assert rows == expected
    assert replay.sides(tmp_path / "both.jsonl") == truth


def test_a_numeric_target(tmp_path):
    frame = FRAME.assign(late=FRAME.x + 3 * ((FRAME.country == "DE") & (FRAME.index >= ONSET)))
    frame["late"] += np.random.default_rng(0).normal(0, 0.1, ROWS)
    replay = Replayed.of(frame, tmp_path, *FLAGS, "--window", 500)
    assert replay.sides(tmp_path / "history.csv") == replay.truth(frame)


@pytest.mark.parametrize("field", ["x", "p"])
def test_a_fault_of_the_inputs_or_of_the_score(tmp_path, field):
    frame = orders(rows=5000).drop(columns=["late", "at"]).assign(p=lambda f: f.x[::-1].values)
    frame.loc[4000:, field] = 0.25
    flags = "--id", "order", "--task", "unlabelled", "--score", "p"
    replay, file = Replayed.of(frame, tmp_path, *flags), tmp_path / "history.csv"
    sides = replay.sides(file)
    assert [name for name in sides if sides[name] == "after"] == list(frame.order[4000:])
    assert len(sides) == sum(frame[field] == 0.25)


def read_topic(brokers, topic):
    with closing(TopicTailer(Connection((brokers,)), [topic])) as tailer:
        found = []
        while not tailer.is_caught_up:
            found += tailer.poll(0.2)
    return found


def test_a_topic_with_late_labels_and_the_workers_regions(brokers, topic, tmp_path, monkeypatch):
    first, labels = int(time.time() * 1000) - 10**7, f"{topic}-labels"
    for partition in range(3):
        rows = FRAME[partition::3]
        values = [
            json.dumps(r).encode() for r in rows[["order", "x", "country"]].to_dict("records")
        ]
        keys = [b"user%d" % row for row in rows.index]
        send(brokers, topic, values, partition, keys, list(first + 1000 * rows.index))
    stamps = list(first + 1000 * FRAME.index + 500)
    send(brokers, labels, list(FRAME.late.astype(str)), 0, list(FRAME.order), stamps)
    source, flags = ("--brokers", brokers, "--topic", topic), (*FLAGS, "--labels-topic", labels)
    replay = Replayed(tmp_path / "of-topic", *source, *flags)
    truth = replay.truth(FRAME)
    assert replay.sides(*source) == truth
    assert replay.sides(*source, "--partition", 1, "--from", 100) == replay.truth(FRAME[301::3])
    # A warehouse's copy has other times than Kafka's.
    copy = saved(FRAME.sample(frac=1, random_state=0), tmp_path / "copy.csv")
    assert replay.sides(copy, "--time", "at") == truth
    # And a file's regions apply to the topic, which is one stream as the file was.
    file = saved(FRAME[["order", "late"]], tmp_path / "labels.csv")
    of_file = Replayed.of(FRAME.drop(columns="late"), tmp_path, *FLAGS, "--labels", file)
    assert of_file.sides(*source).keys() == truth.keys()

    monkeypatch.setattr(messages, "MAX_BYTES", 1600)
    monkeypatch.setattr(messages, "_DEFINITION_BYTES", 100)
    regions = Outputs(1, 0, regions=list(map(read_region, replay.lines("regions"))))
    parts = [message.value for message in messages.to_messages(regions)]
    assert msgspec.json.decode(parts[-1])["parts"] > 1
    send(brokers, f"{topic}.drift-regions", [b"stray", *parts, parts[-1]])
    cmdrift("select", *source, *flags, "--training-set", "--out-topic", f"{topic}-train")
    written = read_topic(brokers, f"{topic}-train")
    fresh = FRAME[[truth.get(name) != "before" for name in FRAME.order]]
    assert [message.key() for message in written] == [b"user%d" % row for row in fresh.index]
    records = pd.DataFrame(json.loads(message.value()) for message in written)
    assert (
        records[["id", "x", "late"]].values.tolist()
        == fresh[["order", "x", "late"]].values.tolist()
    )
    refusal = replay.run(*source, "--training-set", "--out-topic", labels, exit_code=1)
    assert "choose another --out-topic" in refusal


def test_a_change_in_partition_0_alone_leaves_the_other_partitions_records(
    brokers, topic, tmp_path
):
    """Its stream is named 0, as that of a whole topic is."""
    pipe = Pipe(brokers, topic, stream_by="partition")
    pipe.send(islice(flipping(seed=0, period=ONSET), ROWS), 0)
    pipe.send(islice(flipping(seed=1, period=None), ROWS), 1)
    pipe.run_through()
    [event] = [each for each in pipe.outputs("events") if each["status"] == "confirmed"]
    source = "--brokers", brokers, "--topic", topic

    cmdrift("select", *source, "--episode", event["episode"], "--out", tmp_path / "rows.csv")
    assert {row["id"][:2] for row in read_csv(tmp_path / "rows.csv")} == {"s0"}
    cmdrift("select", *source, "--training-set", "--out", tmp_path / "train.csv")
    assert sum(row["id"][:2] == "s1" for row in read_csv(tmp_path / "train.csv")) == ROWS

    # A file has no partitions, so the command says what it took it for.
    (file := tmp_path / "own.jsonl").write_bytes(b"\n".join(islice(flipping(0, ONSET), ROWS)))
    printed = cmdrift("select", file, *source, "--training-set", "--out", tmp_path / "own.csv")
    assert "a stream for each partition" in " ".join(printed.split())
