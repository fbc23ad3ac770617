"""Schema Registry: an outage is retried, and only a bad record is dead-lettered."""

import base64

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.input.driver import Driver, orders
from tests.input.registry import Registry, message_class
from worker.decoder import Decoder
from worker.errors import RegistryUnavailable
from worker.outputs import Batch

ROWS = orders(80)
VISIT_PROTO = """name: "visit.proto" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
enum_type { name: "Plan" value { name: "FREE" number: 0 } value { name: "PAID" number: 1 } }
message_type { name: "Outcome" field { name: "label" number: 1 type: TYPE_BOOL } }
message_type { name: "Visit"
  field { name: "plan" number: 1 type: TYPE_ENUM type_name: ".Plan" }
  field { name: "scores" number: 2 type: TYPE_FLOAT label: LABEL_REPEATED }
  field { name: "by" number: 3 type: TYPE_MESSAGE type_name: "ByEntry" label: LABEL_REPEATED }
  field { name: "at" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
  field { name: "token" number: 5 type: TYPE_BYTES }
  nested_type { name: "ByEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_INT32 }
    field { name: "value" number: 2 type: TYPE_ENUM type_name: ".Plan" } } }"""


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


@pytest.mark.parametrize("kind", ["avro", "protobuf", "json-schema"])
def test_framed_messages_decode_as_json_does_and_damaged_ones_are_dead_lettered(registry, kind):
    framed = registry.serialize(kind, ROWS)
    damaged = [framed[0][:-9], framed[0][:5], b"\0\0\0\0\x63 unknown schema"]
    driver = Driver(registry_url=registry.url).send(framed + damaged)
    assert driver.rows == Driver().send(ROWS).rows
    assert driver.causes == ["undecodable"] * 3
    assert "no schema 99" in driver.dead_letters[-1].detail


def test_each_kind_of_protobuf_field_and_two_messages_of_one_schema(registry):
    visit, outcome = (message_class(name, VISIT_PROTO) for name in ("Visit", "Outcome"))
    full = visit(plan=7, scores=[0.5, 2], by={3: 1}, at={"seconds": 60}, token=b"a\xff")
    client = SchemaRegistryClient({"url": registry.url})
    options = {"subject.name.strategy": lambda context, name: "visits"}
    context = SerializationContext("visits", MessageField.VALUE)
    messages = [full, outcome(), visit(), outcome(label=True)]
    values = [ProtobufSerializer(type(m), client, options)(m, context) for m in messages]
    decoder = Decoder(Driver(registry_url=registry.url).settings, 0)
    records = decoder.decode(Batch(range(4), [None] * 4, values, [])).records
    assert records.labels == [None, False, None, True]
    assert records.features[0] == {
        "plan": 7,
        "scores.0": 0.5,
        "scores.1": 2.0,
        "by.3": "PAID",
        "at": "1970-01-01T00:01:00Z",
        "token": "a\\xff",
    }
    assert records.features[2] == {"plan": "FREE", "at": None, "token": ""}


def test_without_a_registry_the_setting_is_named(registry):
    [letter] = Driver().send(registry.serialize("avro", ROWS[:1])).dead_letters
    assert "--registry-url" in letter.detail


@pytest.mark.parametrize("status", [401, 404, 429, 503])
def test_an_outage_changes_nothing_and_the_batch_can_be_retried(registry, status):
    messages = [b"junk", *ROWS[:40], *registry.serialize("protobuf", ROWS[40:])]
    driver = Driver(registry_url=registry.url)
    registry.failure = status
    with pytest.raises(RegistryUnavailable, match=str(status)):
        driver.send(messages)
    assert (driver.processor.offset, driver.counts) == (-1, (0, 0, 0))
    registry.failure = None
    assert driver.send(messages).counts == (80, 1, 0)


def test_a_registry_that_is_down_is_an_outage():
    with Registry() as registry:
        framed = registry.serialize("avro", ROWS[:1])
    with pytest.raises(RegistryUnavailable, match="cannot be reached"):
        Driver(registry_url=registry.url).send(framed)


def test_credentials_are_sent_and_never_shown(registry):
    driver = Driver(registry_url=registry.url, registry_username="me", registry_password="s3:cret")
    driver.send(registry.serialize("avro", ROWS[:1]))
    assert f"Basic {base64.b64encode(b'me:s3:cret').decode()}" in registry.logins
    assert "cret" not in repr(driver.settings) + repr(driver.settings.state_settings())
