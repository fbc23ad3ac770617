"""Files with times, files whose labels are elsewhere, and files of labels."""

from datetime import UTC, datetime, timedelta

import pytest

from cmdrift.results import NO_TIME
from cmdrift.stream.records import concatenated
from cmdrift_worker.decode.files import label_order, open_file
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings, LabelFileSettings
from cmdrift_worker.settings.processing import Settings
from tests.input.driver import Driver, orders, replay
from tests.input.writers import as_csv, as_jsonl, as_parquet, write

START = datetime(2026, 3, 2, tzinfo=UTC)
HOUR = 3_600_000
FIRST = round(START.timestamp() * 1000)
every_format = pytest.mark.parametrize("write_as", [as_csv, as_jsonl, as_parquet])


def hour(count):
    return (START + timedelta(hours=count)).isoformat()


def decoded(tmp_path, content, shape=FileSettings, **paths):
    """A file's records, the causes of its dead letters, and its notes."""
    settings = Settings().with_records(**paths)
    with open_file(write(tmp_path / "data", content), settings, shape()) as file:
        chunks = list(file.chunks())
    causes = [problem.cause for chunk in chunks for _, problem in chunk.refused]
    return concatenated([chunk.records for chunk in chunks]), causes, " ".join(file.notes)


def fields(records):
    features = records.features
    return list(features[0] if isinstance(features, list) else features.names)


@every_format
def test_a_named_time_is_no_feature_and_a_bad_one_costs_its_row(write_as, tmp_path):
    times = [hour(0), "soon", None, str(FIRST + HOUR)]
    rows = [{"x": 1.5, "y": at % 2, "At": time} for at, time in enumerate(times)]
    records, causes, _ = decoded(tmp_path, write_as(rows), time="at")
    assert (records.times, causes) == ([FIRST, NO_TIME, FIRST + HOUR], ["bad_time"])
    assert (fields(records), records.labels) == (["x"], [0, 0, 1])
    with pytest.raises(UserError, match="no column 'when' for --time"):
        decoded(tmp_path, write_as(rows), time="when")


@every_format
def test_the_only_column_of_rising_iso_times_is_the_time_and_stays_a_field(write_as, tmp_path):
    def times(**columns):
        rows = [{k: v(at) for k, v in columns.items()} | {"label": 1} for at in range(30)]
        records, causes, notes = decoded(tmp_path, write_as(rows))
        assert (fields(records), causes) == (list(columns), [])
        assert ("The time is" in notes) == bool(records.times)
        return records.times and records.times[:2]

    assert times(sent=lambda at: hour(at) if at else "?!") == [NO_TIME, FIRST + HOUR]
    assert times(sent=hour, born=lambda at: hour(at * 7 % 11)) == [FIRST, FIRST + HOUR]
    assert times(due=lambda at: hour(at + 5), timestamp=hour) == [FIRST, FIRST + HOUR]
    assert times(due=hour, sent=hour) is None


def test_a_timestamp_of_parquet_is_a_time_and_messages_keep_it(tmp_path):
    rows = [{"at": START + timedelta(hours=at), "x": at, "label": 1} for at in range(2)]
    assert decoded(tmp_path, as_parquet(rows))[0].times == [FIRST, FIRST + HOUR]
    settings = Driver(time="at").settings
    with open_file(tmp_path / "data", settings, FileSettings()) as file:
        messages = b"\n".join(value for _, value in file.messages())
    assert decoded(tmp_path, messages, time="at")[0].times == [FIRST, FIRST + HOUR]


@every_format
def test_no_label_is_guessed_where_the_labels_are_elsewhere(write_as, tmp_path):
    rows = [{"id": "a", "class": 1, "target": 2, "x": 3}] * 2
    for label in (None, "fraud"):
        records, _, _ = decoded(tmp_path, write_as(rows), labels_topic="other", label=label)
        assert (fields(records), records.labels) == (["class", "target", "x"], [None, None])
    rows = [{"id": "a", "label": 1, "x": 3}]
    assert decoded(tmp_path, write_as(rows), labels_topic="other")[0].labels == [1]
    with pytest.raises(UserError, match="no column 'id' for --id"):
        decoded(tmp_path, write_as([{"x": 1, "y": 2}] * 2), labels_topic="other")


@every_format
def test_a_file_of_labels_needs_only_ids_and_labels(write_as, tmp_path):
    def labels(rows):
        paths = {"time": "time", "prediction": "guess", "stream_by": "key", "labels_topic": "this"}
        return decoded(tmp_path, write_as(rows), LabelFileSettings, **paths)

    cells = [("a", "yes"), (None, "no"), ("c", None), ("d", "no")]
    rows = [{"id": name, "fraud": label, "label_time": hour(0)} for name, label in cells]
    records, causes, _ = labels(rows)
    assert (records.ids, records.labels, fields(records)) == (["a", "d"], ["yes", "no"], [])
    assert (records.times, causes) == ([FIRST, FIRST], ["bad_id", "bad_label"])
    assert labels([{"id": "a", "label": 1}])[0].times is None
    for others in ({"label_time": hour(0)}, {"fraud": 1, "amount": 2}):
        with pytest.raises(UserError, match="name the label with --label"):
            labels([{"id": name} | others for name in "ab"])


def test_labels_in_another_file_give_what_labels_in_place_do(tmp_path):
    rows = [{"time": hour(at)} | row for at, row in enumerate(orders(200))]
    wanted = replay(write(tmp_path / "whole", as_csv(rows[:190])), tmp_path / "out").predictions
    records = [{k: v for k, v in row.items() if k != "label"} for row in rows]
    flags = "--labels", tmp_path / "labels", "--label-wait", "10h", "--default-label", "keep"
    for write_as, time in ((as_csv, "time"), (as_parquet, "label_time"), (as_jsonl, None)):
        labels = [
            {"id": row["id"], "label": "return"} | ({time: hour(at + 3)} if time else {})
            for at, row in enumerate(rows)
            if row["label"] == "return"
        ]
        write(tmp_path / "labels", write_as(labels[::-1]))
        path = write(tmp_path / "records", write_as(records))
        found = replay(path, tmp_path / "out", *flags, "--time", "time")
        learnt = [(row["id"], row["label"]) for row in found.predictions if row["label"]]
        assert learnt[:180] == [(row["id"], row["label"]) for row in wanted[:180]]
        assert found.dead_letters == []


def test_a_full_disk_while_labels_are_sorted_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(label_order, "_TABLE", f"{label_order._TABLE}; PRAGMA max_page_count = 2")
    rows = [{"id": f"p{at}", "label": 1, "time": hour(-at)} for at in range(2000)]
    with pytest.raises(UserError, match=r"disk is full.*TMPDIR"):
        decoded(tmp_path, as_csv(rows), LabelFileSettings)
