"""Avro: whatever a registry accepts and a producer can write is read."""

import json
import struct
from decimal import Decimal
from io import BytesIO

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmdrift.features.rows import plain
from cmdrift_worker.decode.formats.avro import avro_reader
from tests.input.registry import Registry, avro_bytes
from tests.input.test_input_properties import quick
from tests.input.test_input_registry import record

VARIABLE = record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")
CONNECT = {
    "connect.name": "org.apache.kafka.connect.data.Decimal",
    "connect.parameters": {"scale": "2"},
}
TIMES = [
    ("int", "date"),
    ("long", "timestamp-millis"),
    ("long", "timestamp-micros"),
    ("long", "local-timestamp-millis"),
    ("long", "local-timestamp-micros"),
]


def fixed(size):
    return {"type": "fixed", "name": "Fixed", "size": size}


def logical(kind, name, **more):
    return (kind if isinstance(kind, dict) else {"type": kind}) | {"logicalType": name} | more


@pytest.fixture(scope="module")
def registry():
    with Registry() as server:
        yield server


@pytest.mark.parametrize(
    ("kind", "default"),
    [("int", None), ("int", "0"), (["int", "null"], "none"), ({"type": "int"}, 0.5)],
)
def test_a_default_of_the_wrong_type_does_not_matter(registry, kind, default):
    schema = record("Row") | {"fields": [{"name": "x", "type": kind, "default": default}]}
    assert registry.read(schema, avro_bytes(kind, 7)) == [{"x": 7}]


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        *((logical(*pair), avro_bytes("long", 2**63 - 1), None) for pair in TIMES[1:]),
        *((logical(*pair), avro_bytes("long", -(2**63)), None) for pair in TIMES[1:]),
        (logical("long", "timestamp-millis"), avro_bytes("long", 253402300800000), None),
        (logical("int", "date"), avro_bytes("int", 2**31 - 1), None),
        (logical("int", "time-millis"), avro_bytes("int", 86_400_000), "00:00:00"),
        (logical("long", "time-micros"), avro_bytes("long", -1), "23:59:59.999999"),
        (logical("long", "timestamp-nanos"), avro_bytes("long", 5), 5),
        (logical("string", "uuid"), b"\0", ""),
        (logical("string", "uuid"), avro_bytes("string", "n/a"), "n/a"),
        (logical(fixed(16), "uuid"), bytes(16), "00000000-0000-0000-0000-000000000000"),
        (logical(fixed(12), "duration"), struct.pack("<3I", 1, 2, 500), 32 * 86400 + 0.5),
        (logical(fixed(12), "duration"), struct.pack("<3I", 2**31, 0, 0), 2**31 * 30 * 86400),
        (logical("bytes", "decimal", precision=2, scale=1), b"\4\xfd\x2b", -72.5),
        (logical("bytes", "decimal", scale=-2), b"\2\7", 700),
        (logical(fixed(1), "decimal", precision=9, scale=1), b"\7", 0.7),
        (logical("bytes", "decimal", precision=19), b"\x10" + (2**62 + 1).to_bytes(8), 2**62 + 1),
        (logical("bytes", "big-decimal"), avro_bytes("bytes", b"\2\x7d\6"), 0.125),
        (logical("string", "decimal"), b"\0061.5", "1.5"),
        ({"type": "bytes"} | CONNECT, b"\4\x0c\x4e", 31.5),
        (["null", VARIABLE], b"\2\6\2\x7d", 0.125),
        (
            {"type": "enum", "name": "E", "symbols": ["a", "in-store"], "default": 3},
            b"\2",
            "in-store",
        ),
        ({"type": {"type": "bytes"}}, b"\4a\xff", "a\\xff"),
        (fixed(2), b"ab", "ab"),
    ],
)
def test_each_logical_type_at_its_edges(registry, kind, body, expected):
    assert registry.read(record("Row", x=kind), body) == [{"x": expected}]


def test_each_branch_and_each_later_use_of_a_type_is_converted_as_its_own(registry):
    either = [logical("int", "date"), "long", VARIABLE]
    schema = record(
        "Row", a={"type": "array", "items": either}, b={"type": "map", "values": VARIABLE["name"]}
    )
    half = {"scale": 1, "value": b"\5"}
    body = avro_bytes(schema, {"a": [1, 2**40, half], "b": {"k": half}})
    assert registry.read(schema, body) == [
        {"a.0": "1970-01-02", "a.1": 2**40, "a.2": 0.5, "b.k": 0.5}
    ]


@pytest.mark.parametrize(
    "item", ["null", {"type": "null"}, record("Empty"), record("Nulls", a="null")]
)
def test_a_damaged_length_of_an_array_whose_items_take_no_bytes_is_refused(item):
    read = avro_reader(json.dumps(record("Row", x={"type": "array", "items": item})), [])
    with pytest.raises(ValueError, match="take no bytes"):
        read([avro_bytes("long", 10**6) + b"\0"])
    assert len(read([avro_bytes("long", 3) + b"\0"])[0]["x"]) == 3


def test_a_union_of_references_that_share_one(registry):
    def refer(*names):
        return [{"name": name, "subject": name, "version": 1} for name in names]

    registry.add("shop.Price", record("shop.Price", net=logical("bytes", "decimal", scale=1)))
    registry.add("shop.Sale", record("shop.Sale", paid="Price"), references=refer("shop.Price"))
    registry.add("shop.Refund", record("shop.Refund", back="Price"), references=refer("shop.Price"))
    names = ["shop.Sale", "shop.Refund"]
    rows = registry.read(names, b"\0\2\5", b"\2\2\7", references=refer(*names))
    assert rows == [{"paid.net": 0.5}, {"back.net": 0.7}]


@quick
@given(st.data())
def test_ordinary_values_read_as_fastavro_reads_them(data):
    """Saved state holds IDs and categories in this spelling."""
    cents = st.integers(-(10**15), 10**15).map(lambda whole: Decimal(whole).scaleb(-2))
    columns = {
        **{name: (logical(kind, name), st.integers(-700_000, 2_000_000)) for kind, name in TIMES},
        "time": (logical("int", "time-millis"), st.integers(0, 86_399_999)),
        "uuid": (logical("string", "uuid"), st.uuids().map(lambda found: found.hex.upper())),
        "decimal": (logical("bytes", "decimal", precision=20, scale=2), cents),
        "bytes": (["null", "bytes"], st.none() | st.binary()),
    }
    schema = record("Row", **{name: kind for name, (kind, _) in columns.items()})
    body = avro_bytes(schema, {name: data.draw(values) for name, (_, values) in columns.items()})
    theirs = fastavro.schemaless_reader(BytesIO(body), schema)
    (ours,) = avro_reader(json.dumps(schema), [])([body])
    assert ours == {name: plain(value) for name, value in theirs.items()}
