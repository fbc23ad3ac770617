"""Protobuf: the schema's text is compiled, in whichever way a registry spells it."""

import base64
import math
import sys

import pytest

from cmdrift_worker.errors import RegistryUnavailable
from tests.input.registry import Registry, decode, decoder_for, framed, message_classes

WELL_KNOWN = "any", "duration", "field_mask", "struct", "timestamp", "wrappers"
VISIT = "".join(f'import "google/protobuf/{name}.proto";' for name in WELL_KNOWN).join(
    [
        'syntax = "proto3"; import "confluent/type/decimal.proto";',
        """enum Plan { FREE = 0; PAID = 1; }
        message Visit {
          Plan plan = 1; repeated float scores = 2; map<int32, Plan> by = 3; bytes token = 4;
          google.protobuf.Timestamp at = 5; google.protobuf.Duration stay = 6;
          google.protobuf.Any extra = 7; google.protobuf.Struct free = 8;
          google.protobuf.FieldMask mask = 9; google.protobuf.DoubleValue tip = 10;
          confluent.type.Decimal price = 11; VariableScaleDecimal ratio = 12;
          message Page { int32 depth = 1; }
        }
        message VariableScaleDecimal { int32 scale = 1; bytes value = 2; }
        message Click { int64 count = 1; google.protobuf.Duration held = 2; }""",
    ]
)
URL = "type.googleapis.com/"


@pytest.fixture(scope="module")
def registry():
    with Registry() as server:
        yield server


def read(registry, text, *bodies, **more):
    return registry.read(text, *bodies, schemaType="PROTOBUF", **more)


def written(name, **fields):
    return message_classes(VISIT)(name)(**fields).SerializeToString()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {}),
        (
            {"plan": 7, "scores": [0.5, 2], "by": {3: 1}, "token": b"a\xff"},
            {"plan": 7, "scores.0": 0.5, "scores.1": 2.0, "by.3": "PAID", "token": "a\\xff"},
        ),
        ({"at": {"seconds": 60}}, {"at": "1970-01-01T00:01:00Z"}),
        ({"at": {"seconds": 2**62}, "mask": {"paths": ["camelCase"]}}, {}),
        ({"stay": {"seconds": -1, "nanos": -500_000_000}}, {"stay": -1.5}),
        ({"stay": {"seconds": 2**40}, "tip": {"value": 0.0}}, {"stay": 2**40, "tip": 0.0}),
        ({"price": {"value": b"\xfd\x2b", "scale": 2}}, {"price": -7.25}),
        ({"price": {}, "ratio": {"value": b"\x7d", "scale": 3}}, {"price": 0, "ratio": 0.125}),
        ({"price": {"value": b"\1", "scale": -(2**31)}}, {"price": math.inf}),
        ({"free": {"a": math.nan, "b": [1, {"c": "red"}]}}, {"free.b.0": 1, "free.b.1.c": "red"}),
        (
            {"extra": {"type_url": f"{URL}Click", "value": b"\x08\x03\x12\x02\x08\x02"}},
            {"extra.@type": f"{URL}Click", "extra.count": 3, "extra.held": 2.0},
        ),
        (
            {"extra": {"type_url": f"{URL}google.protobuf.Duration", "value": b"\x08\x02"}},
            {"extra.@type": f"{URL}google.protobuf.Duration", "extra.value": 2.0},
        ),
        ({"extra": {"type_url": "x/Unknown", "value": b"\xff"}}, {"extra.@type": "x/Unknown"}),
        ({"extra": {}}, {}),
    ],
)
def test_each_kind_of_field_at_its_edges(registry, fields, expected):
    [row] = read(registry, VISIT, b"\0" + written("Visit", **fields))
    present = {name: value for name, value in row.items() if value is not None}
    assert present == {"plan": "FREE", "token": ""} | expected


def test_each_message_of_a_schema_whether_or_not_its_index_counts_map_entries(registry):
    page = written("Visit.Page", depth=4)
    bodies = b"\2\4" + written("Click", count=2**62), b"\4\0\2" + page, b"\4\0\0" + page
    assert read(registry, VISIT, *bodies) == [{"count": 2**62, "held": None}] + [{"depth": 4}] * 2


@pytest.mark.parametrize(
    "text",
    [
        'syntax = "proto3"; message A { map<string, int32> m = 1; }',
        """syntax = "proto3"; package a.b; message A { repeated .a.b.A.MEntry m = 1;
             message MEntry { option map_entry = true; string key = 1; int32 value = 2; } }""",
        """syntax = "proto3"; // import "gone.proto
           import "buf/validate/validate.proto"; import public 'google/type/date.proto';
           import "confluent/meta.proto"; import "confluent/types/decimal.proto";
           option (confluent.file_meta) = { doc: "a; b]" }; /* option ( */
           message A { option (own).deep = -1.5e+3;
             map<string, int32> m = 1 [(confluent.field_meta) = { params: [{ key: "a" }, {}] },
               (b) = 1, deprecated = true, (c) = "\\"", json_name = "(", (d) = 2]; }
           message B { oneof o { option (x) = 1; google.type.Date d = 1 [(y) = 1]; }
             confluent.type.Decimal e = 2; }
           service S { rpc Get (A) returns (B) { option (http) = { get: "//" }; } }""",
        """message A { map<string, int32> m = 1; }
           message B { optional string s = 1 [default = 'é']; }""",
        'edition = "2023"; message A { map<string, int32> m = 1; }',
    ],
    ids=["plain", "map entry", "options", "proto2", "editions"],
)
def test_text_as_registries_spell_it(registry, text, capfd):
    assert read(registry, text, b"\0\x0a\x05\x0a\x01k\x10\x07") == [{"m.k": 7}]
    assert not capfd.readouterr().err


def test_a_schema_that_is_served_compiled_as_it_was_registered(registry):
    file = message_classes(VISIT)("Visit").DESCRIPTOR.file
    text = base64.b64encode(file.serialized_pb).decode()
    assert read(registry, text, b"\2\4" + written("Click", count=2))[0]["count"] == 2


def test_a_reference_cannot_name_a_path_on_our_disk(registry, tmp_path):
    name = str(tmp_path / "inner.proto")
    registry.add("inner", "message Inner { optional int32 x = 1; }", schemaType="PROTOBUF")
    text = f'import "{name}"; message A {{ optional Inner a = 1; }}'
    references = [{"name": name, "subject": "inner", "version": 1}]
    assert read(registry, text, b"\0\x0a\x02\x08\x07", references=references) == [{"a.x": 7}]
    assert not list(tmp_path.iterdir())


def test_a_compiler_that_cannot_run_costs_no_record(registry, monkeypatch):
    number = registry.add("unbuilt", "message Unbuilt {}", schemaType="PROTOBUF")
    decoder, values = decoder_for(registry), [framed(number, b"\0")]
    with monkeypatch.context() as patch, pytest.raises(RegistryUnavailable, match="protoc"):
        patch.setattr(sys, "executable", "false")
        decode(decoder, values)
    assert not decode(decoder, values).refused
