import json

import pytest

from cmdrift_worker.report.comparison import _take_alarm
from tests.replay.history import Replay, cmdrift, rows, send
from tests.replay.situations import episode

VALUES = rows(2000)


def alarms(replay):
    events = replay.lines("events")
    return [e["position"] for e in events if (e["status"], e["kind"]) == ("opened", "change")]


@pytest.mark.parametrize("source", ["file", "topic"])
def test_each_variant_gives_what_it_would_alone(source, request, tmp_path):
    if source == "file":
        (tmp_path / "input.jsonl").write_bytes(b"\n".join(VALUES))
        where = [tmp_path / "input.jsonl"]
    else:
        kafka = request.getfixturevalue("kafka")
        where = ["--brokers", kafka.address, "--topic", kafka.create_topic()]
        send(kafka.address, where[-1], VALUES)
    both = Replay(tmp_path / "both", *where, "--compare", "detectors=aadd window=200")
    first = Replay(tmp_path / "first", *where)
    second = Replay(tmp_path / "second", *where, "--detectors", "aadd", "--window", 200)
    for alone, folder in ((first, both.out), (second, both.out / "compare/1")):
        assert (folder / "predictions.csv").read_text() == (
            alone.out / "predictions.csv"
        ).read_text()
        assert len((folder / "events.jsonl").read_bytes().splitlines()) == len(
            alone.lines("events")
        )

    table = json.loads((both.out / "comparison.json").read_text())
    assert [row["accuracy"] for row in table] == [r.summary["accuracy"] for r in (first, second)]
    assert all(row["rows_per_cpu_second"] > 0 for row in table)
    assert table[0]["confirmed_changes"] == table[1]["caught"] == 3
    leads = sorted(a - b for a, b in zip(alarms(first), alarms(second), strict=True))
    assert table[1]["rows_sooner"] == leads[1] < 0
    assert f"3 of 3 ({-leads[1]} rows later)" in both.report
    assert "detectors=aadd" in both.printed


def test_a_later_replay_removes_an_earlier_comparison_and_nothing_else(tmp_path):
    done = Replay.of_lines(VALUES[:300], tmp_path, "--compare", "seed=1", "--compare", "seed=2")
    (done.out / "compare/2/notes.txt").write_text("mine")
    left = {str(path) for path in Replay.of_lines(VALUES[:300], tmp_path).files()}
    assert {path for path in left if "compar" in path} == {"compare/2/notes.txt"}


@pytest.mark.parametrize(
    ("alarm", "is_same_change"), [(800, False), (990, True), (1200, True), (1400, False)]
)
def test_an_alarm_counts_from_the_onset_up_to_the_next_change(alarm, is_same_change):
    change, following = episode(1, 1000, 1050), episode(2, 1400, 1450)
    assert (_take_alarm([alarm], change, [following], 500) == alarm) == is_same_change


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("window", "takes settings such as"),
        ("window='1", "takes settings such as"),
        ("label=y", "cannot change 'label'"),
        ("window=wide", "not a valid integer"),
        ("window=1", "window must be"),
    ],
)
def test_bad_variants_are_refused_before_anything_is_read(tmp_path, text, cause):
    assert cause in cmdrift("replay", "a.csv", "--out", tmp_path, "--compare", text, exit_code=1)
