"""What a replay concludes, and how it tells of a drift that raised several alarms."""

import json

import pandas as pd
import pytest

from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.report.commands import SelectCommands
from cmdrift_worker.report.episodes import one_for_each_drift
from cmdrift_worker.settings.processing import RegistrySettings
from tests.replay.history import Replay, rows
from tests.replay.situations import episode, orders, with_times

CALM = rows(700, period=None)


def of_shops(*sizes):
    frame = pd.concat(
        [orders(size, seed=shop).assign(shop=shop) for shop, size in enumerate(sizes)]
    )
    return frame.to_json(orient="records", lines=True).encode().splitlines()


@pytest.mark.parametrize(
    ("lines", "flags", "status", "words"),
    [
        (CALM, (), "calm", "No drift was found."),
        (CALM[:30], (), "unknown", "The stream lacked the 360 labelled rows"),
        (CALM[:300], (), "unknown", "Too few rows to judge."),
        (CALM, ("--detectors", "cmdd", "--window", 400), "unknown", "the 800 labelled rows"),
        (CALM, ("--task", "unlabelled"), "unknown", "Too few rows to judge."),
        (CALM + [b"{"] * 300, (), "partial", "in the 70% of records that could be judged"),
        (of_shops(600, 90), ("--stream-column", "shop"), "partial", "in the 1 of 2 streams"),
    ],
)
def test_it_claims_no_more_than_was_seen(tmp_path, lines, flags, status, words):
    done = Replay.of_lines(lines, tmp_path, *flags)
    assert done.summary["conclusion"]["status"] == status
    assert words in done.report and words in done.printed


@pytest.mark.parametrize(
    ("earlier", "later", "drifts"),
    [
        ({"kind": "extension", "harmful": True}, {"onset": 1000}, {2: [1]}),
        ({"kind": "extension"}, {"onset": 960}, {2: [1]}),
        ({"confirmed": False}, {"onset": 700}, {2: [1]}),
        ({}, {"onset": 1010, "kind": "extension"}, {1: [2]}),
        ({"kind": "extension"}, {"onset": 1000, "confirmed": False, "is_open": True}, {2: [1]}),
        ({}, {"onset": 1060}, {1: [], 2: []}),
        ({"kind": "extension"}, {"onset": 700}, {1: [], 2: []}),
        ({"confirmed": False}, {"onset": 1200}, {1: [], 2: []}),
    ],
)
def test_the_gravest_episode_tells_of_a_drift(earlier, later, drifts):
    found = one_for_each_drift(
        [episode(1, 1000, 1050, **earlier), episode(2, alarm=1300, **later)], 500
    )
    assert {each.number: [e.number for e in each.merged] for each in found} == drifts
    assert found[0].noticed == 1050


def test_a_few_countries_are_named_and_not_the_others(tmp_path):
    done = Replay.of_frame(orders(1400, 900, ["BR", "US"]), tmp_path / "orders.csv")
    assert "country in (BR, US): " in done.printed


def test_a_time_beside_the_features_is_found(tmp_path):
    records = with_times(orders(60)).to_dict("records")
    for record in records:
        record["features"] = {name: record.pop(name) for name in ("x", "y", "country")}
    records[9]["ordered_at"] = "never"
    done = Replay.of_lines([json.dumps(record).encode() for record in records], tmp_path)
    assert "from 2026-03-01 00:00 to 2026-03-01 00:59 UTC" in done.report
    assert done.summary["learnt"] == 60


def test_of_two_time_columns_the_user_is_asked_to_name_one(tmp_path):
    frame = with_times(orders(60))
    done = Replay.of_frame(frame.assign(paid_at=frame.ordered_at), tmp_path / "orders.csv")
    assert "Each of ordered_at, paid_at may be the time; name it with --time." in done.report


def test_a_topics_command_has_the_login_but_no_secret():
    login = {"sasl_username": "on call", "sasl_password": "hunter2"}
    connection = Connection(("a:9092", "b:9092"), "SASL_SSL", **login)
    commands = SelectCommands.of_topic("orders", connection, RegistrySettings())
    assert commands.training_set() == (
        "cmdrift select --brokers a:9092,b:9092 --security-protocol SASL_SSL "
        "--sasl-username 'on call' --topic orders --regions . --training-set --out train.csv"
    )
    assert "this report's folder" in commands.note
