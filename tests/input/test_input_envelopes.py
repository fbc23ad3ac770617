"""Kafka Connect's wrapper and Debezium's change events read as the rows inside them.

The files in debezium/ are what Debezium 3.4.3 and Connect's JSON converter wrote for a table of
PostgreSQL 15: a snapshot, an insert, an update, a delete, its tombstone, a truncate and a message.
"""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift.features.rows import flatten, row_at
from tests.input.driver import Driver, orders, replay
from tests.input.registry import (
    CAPTURES,
    ORDER_AVRO,
    Registry,
    avro_bytes,
    decode,
    decoder_for,
    framed,
    message_classes,
)
from tests.input.test_input_properties import quick, scalars
from tests.input.test_input_registry import record
from tests.input.test_input_uniform import assert_same_either_way, leaves

ROWS = orders(120)
DECIMAL = "org.apache.kafka.connect.data.Decimal"
PRICE = {"field": "price", "type": "bytes", "name": DECIMAL, "parameters": {"scale": "2"}}
ROW_SCHEMA = {"type": "struct", "fields": [PRICE, {"field": "colour", "type": "string"}]}
EVENT_SCHEMA = {"type": "struct", "fields": [ROW_SCHEMA | {"field": "after"}]}
EVENT_PROTO = """syntax = "proto3"; package shop.orders;
    message Envelope { Value before = 1; Value after = 2; Source source = 3; string op = 4;
      message Source { string connector = 1; }
      message Value { string id = 1; int64 created_at = 2; double price = 3;
        optional double weight = 4; int32 items = 5; string colour = 6; bool member = 7;
        string label = 8; } }"""
ODD = scalars | st.sampled_from(["d", "{", "{}", "struct", DECIMAL, [], {}, [1], {"scale": 1}])


def in_base64(row):
    cents = round(row["price"] * 100).to_bytes(3, signed=True)
    return row | {"price": base64.b64encode(cents).decode()}


def event(row, op="c"):
    before, after = (row, None) if op == "d" else (None, row)
    return {"before": before, "after": after, "source": {"connector": "mysql"}, "op": op}


def wrapped(payload, schema=ROW_SCHEMA):
    return {"schema": schema, "payload": payload}


def read(*messages, **chosen):
    return decode(decoder_for(**chosen), [json.dumps(each).encode() for each in messages])


FORMS = {
    "wrapper": lambda row: wrapped(in_base64(row)),
    "wrapper with numeric decimals": wrapped,
    "wrapper with no schema": lambda row: wrapped(row, None),
    "wrapper of text": lambda row: wrapped(json.dumps(row), {"type": "string", "optional": False}),
    "event": event,
    "event in a wrapper": lambda row: wrapped(event(in_base64(row), "r"), EVENT_SCHEMA),
    "event of MongoDB": lambda row: event(json.dumps(row), "u") | {"updateDescription": None},
}


@pytest.mark.parametrize("form", FORMS)
def test_an_envelope_gives_what_its_row_gives_with_no_setting(form):
    driver, plain = Driver().send(map(FORMS[form], ROWS)), Driver().send(ROWS)
    assert (driver.rows, driver.schema()) == (plain.rows, plain.schema())


@pytest.mark.parametrize("kind", ["AVRO", "PROTOBUF", "JSON"])
def test_events_in_each_format_of_the_registry(kind):
    events = [event(row, "cru"[at % 3]) for at, row in enumerate(ROWS)] + [event(ROWS[0], "d")]
    if kind == "AVRO":
        source = record("Source", connector="string")
        schema = record(
            "Envelope",
            before=["null", ORDER_AVRO],
            after=["null", "Order"],
            source=source,
            op="string",
        )
        bodies = [avro_bytes(schema, each) for each in events]
    elif kind == "PROTOBUF":
        schema, envelope = EVENT_PROTO, message_classes(EVENT_PROTO)("shop.orders.Envelope")
        bodies = [b"\0" + envelope(**each).SerializeToString() for each in events]
    else:
        price = {"type": "number", "title": DECIMAL, "connect.parameters": {"scale": "2"}}
        row = {"type": "object", "properties": {"price": price, "colour": True}}
        schema = {"properties": {"after": {"oneOf": [{"type": "null"}, row]}}}
        events = [each | {"after": each["after"] and in_base64(each["after"])} for each in events]
        bodies = [json.dumps(each).encode() for each in events]
    with Registry() as registry:
        number = registry.add("orders-value", schema, schemaType=kind)
        driver = Driver(registry_url=registry.url)
        driver.send([framed(number, body) for body in bodies] + [None])
    assert driver.rows == Driver().send(ROWS).rows
    assert (driver.counts, driver.processor.counts.tombstones) == ((len(ROWS), 0, 0), 2)


@pytest.mark.parametrize(
    ("name", "price", "tip"), [("with-schemas", 31.5, 1.5), ("without-schemas", "DE4=", "Dw==")]
)
def test_what_debezium_wrote(name, price, tip):
    lines = (CAPTURES / f"{name}.jsonl").read_bytes().splitlines()
    records, refused, tombstones, *_ = decode(
        decoder_for(), [None if line == b"null" else line for line in lines]
    )
    assert (refused, len(tombstones)) == ([], 4)
    assert (records.ids, records.labels) == (["1", "2", "2"], ["keep", None, "return"])
    first = records.features[0]
    assert (first["price"], first["tips.0"], first["wait"]) == (price, tip, 90_000_000)
    assert [row["ratio"] for row in records.features] == [0.125, 12345.678, 12345.678]


def test_an_update_that_fills_in_the_label_completes_the_insert():
    inserts = [event(row | {"label": None}) for row in ROWS]
    driver = Driver().send(inserts + [event(row, "u") for row in ROWS])
    assert (driver.counts, driver.status().position) == ((2 * len(ROWS), 0, 0), len(ROWS))


def test_a_deletion_in_any_form_is_a_tombstone():
    deletions = wrapped(None, None), wrapped(None), ROWS[0] | {"__deleted": "true"}
    kept = ROWS[0] | {"__deleted": "false"}
    decoded = read(*[kept] * 40, *deletions)
    assert (len(decoded.records.ids), decoded.refused, len(decoded.tombstones)) == (40, [], 3)
    assert read(*[kept] * 40, deletions[-1]).tombstones == [40]


@pytest.mark.parametrize(
    "message",
    [
        {"payload": {"size": 3}},
        {"schema": "v2", "payload": {"size": 3}},
        {"schema": {"type": "order"}, "payload": {"size": 3}},
        wrapped({"price": "DE4="}) | {"site": "a"},
        {"before": {"size": 2}, "after": {"size": 3}},
        {"op": "resize", "before": {"size": 2}, "after": {"size": 3}},
        {"op": "u", "before": 2, "after": 3},
        {"op": "u", "after": "noon"},
        {"op": "d", "size": 3},
        event({"size": 3}) | {"site": "a"},
    ],
    ids=str,
)
def test_a_record_that_only_resembles_an_envelope_stays_whole(message):
    assert read(message).records.features == [flatten(message, 16, 100)]


@pytest.mark.parametrize(
    ("form", "prefix"),
    [
        ("wrapper", "payload."),
        ("event", "after."),
        ("event in a wrapper", "after."),
        ("event in a wrapper", "payload.after."),
    ],
)
def test_paths_that_lead_through_an_envelope_keep_its_names(form, prefix):
    records = read(*map(FORMS[form], ROWS), label=f"{prefix}label", id=f"{prefix}id").records
    assert (records.ids[0], records.labels[0]) == (ROWS[0]["id"], ROWS[0]["label"])
    assert row_at(records.features, 0)[f"{prefix}price"] == ROWS[0]["price"]
    assert not any(name.startswith("schema") for name in row_at(records.features, 0))


def test_connect_types_inside_lists_and_maps():
    interval = {"field": "wait", "type": "string", "name": "io.debezium.time.Interval"}
    fields = [interval, {"field": "by", "type": "map", "values": {"type": "array", "items": PRICE}}]
    payload = {"wait": "P0Y0M1DT0H-1M0.5S", "by": {"a": ["/Ss=", None, "not Base64"]}}
    assert read(wrapped(payload, {"type": "struct", "fields": fields})).records.features == [
        {"wait": 86340.5, "by.a.0": -7.25, "by.a.1": None, "by.a.2": "not Base64"}
    ]


@settings(quick, max_examples=40)
@given(
    st.sampled_from(list(FORMS)),
    st.sampled_from(["label", "payload.label", "after.label"]),
    st.lists(st.tuples(st.integers(0, 69), st.integers(0, 30), ODD), max_size=4),
)
def test_damaged_envelopes_raise_nothing_and_do_not_depend_on_batches(form, label, edits):
    messages = json.loads(json.dumps(list(map(FORMS[form], ROWS[:70]))))
    for row, place, value in edits:
        found = list(leaves(messages[row]))
        part, key = found[place % len(found)]
        part[key] = value
    assert_same_either_way(messages, {"label": label})


@pytest.mark.parametrize(
    "flags", [[], ["--label", "payload.after.label", "--id", "payload.after.id"]]
)
def test_a_file_of_events_replays_as_its_rows(tmp_path, flags):
    events = [wrapped(event(ROWS[0], "d"), EVENT_SCHEMA), None]
    lines = [*map(FORMS["event in a wrapper"], ROWS), *events]
    for name, messages in ("events", lines), ("rows", ROWS):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, messages)))
    found = replay(tmp_path / "events.jsonl", tmp_path / "a", *flags)
    assert found.predictions == replay(tmp_path / "rows.jsonl", tmp_path / "b").predictions
    assert not found.dead_letters
