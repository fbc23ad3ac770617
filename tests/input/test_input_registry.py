"""Schema Registry: an outage is retried, and only a bad record is dead-lettered."""

import base64

import pytest

from cmdrift_worker.decode import registry as client
from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.decode.outage import wait_for_registry
from cmdrift_worker.errors import RegistryUnavailable, UserError
from cmdrift_worker.state.checkpoints import for_journal
from tests.input.driver import Driver, orders
from tests.input.registry import Registry, decode, decoder_for, framed

ROWS = orders(80)


def record(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": kind} for key, kind in fields.items()],
    }


def refers_to(subject):
    return [{"name": "Inner", "subject": subject, "version": 1}]


@pytest.fixture(autouse=True)
def no_lag(monkeypatch):
    monkeypatch.setattr(client, "REPLICA_LAG", 0)


@pytest.fixture
def clock(monkeypatch):
    """The registry client's own clock, which moves only when it sleeps."""

    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(client, "REPLICA_LAG", 3.0)
    monkeypatch.setattr(client, "time", clock := Clock())
    monkeypatch.setattr("cmdrift_worker.decode.decoder.time", clock)
    return clock


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


@pytest.mark.parametrize("kind", ["avro", "protobuf", "json-schema"])
def test_framed_messages_decode_as_json_does_and_damaged_ones_are_dead_lettered(registry, kind):
    values = registry.serialize(kind, ROWS)
    damaged = [values[0][:-9], values[0][:5], b"\0\0\0\0\x63 unknown schema"]
    driver = Driver(registry_url=registry.url).send(values + damaged)
    assert driver.rows == Driver().send(ROWS).rows
    assert driver.causes == ["undecodable"] * 3
    assert "no schema 99" in driver.dead_letters[-1].detail


def test_without_a_registry_the_setting_is_named(registry):
    [letter] = Driver().send(registry.serialize("avro", ROWS[:1])).dead_letters
    assert "--registry-url" in letter.detail


@pytest.mark.parametrize("status", [400, 401, 403, 404, 429, 500, 503])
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
        values = registry.serialize("avro", ROWS[:1])
    with pytest.raises(RegistryUnavailable, match="cannot be reached"):
        Driver(registry_url=registry.url).send(values)


def test_credentials_are_sent_and_never_shown(registry):
    driver = Driver(registry_url=registry.url, registry_username="me", registry_password="s3:cret")
    driver.send(registry.serialize("avro", ROWS[:1]))
    assert f"Basic {base64.b64encode(b'me:s3:cret').decode()}" in registry.logins
    assert "cret" not in repr(driver.settings) + repr(driver.settings.state_settings())


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b"", {"status": "ok"}, []], ids=repr)
def test_a_url_that_leads_to_something_else_dead_letters_nothing(registry, body):
    values, decoder = registry.serialize("avro", ROWS[:1]), decoder_for(registry)
    registry.failure = 200, body
    with pytest.raises(RegistryUnavailable):
        decode(decoder, values)
    registry.failure = None
    assert not decode(decoder, values).refused


def test_a_wrong_path_is_named_when_a_replay_gives_up(registry):
    values = registry.serialize("avro", ROWS[:1])
    decoder = decoder_for(registry_url=f"{registry.url}/api")
    with pytest.raises(UserError, match="check registry_url"):
        wait_for_registry(lambda: decode(decoder, values), patience=0.01)


def test_an_outage_while_a_reference_is_fetched_is_an_outage(registry):
    values = registry.serialize("protobuf", ROWS[:1])
    registry.failure = lambda path: path.startswith("/subjects") and 503
    with pytest.raises(RegistryUnavailable, match="features"):
        decode(decoder_for(registry), values)


@pytest.mark.parametrize(
    ("number", "failure", "detail"),
    [
        (9, None, "no schema 9"),
        (2**31, None, "no schema 2147483648"),
        (9, (422, {"error_code": 42201}), "42201"),
        (2, None, "no version 1 of 'gone'"),
        (3, None, "schema 3 cannot be read (UnknownType"),
        (4, None, '"Nothing" is not defined'),
    ],
)
def test_a_permanent_error_costs_its_records_and_is_remembered(registry, number, failure, detail):
    [good] = registry.serialize("avro", ROWS[:1])
    registry.add("orphan", record("Outer", inner="Inner"), references=refers_to("gone"))
    registry.add("avro-unknown", record("Outer", inner="Nothing"))
    registry.add("proto-unknown", "message A { optional Nothing a = 1; }", schemaType="PROTOBUF")
    registry.failure = lambda path: "/9" in path and failure
    decoder = decoder_for(registry)
    for _ in range(2):
        decoded = decode(decoder, [framed(number, b"\0\0")] * 200 + [good])
        assert (len(decoded.refused), decoded.records.offsets) == (200, [200])
        assert detail in decoded.refused[-1][1].detail
    assert len(registry.requests) <= 4


def test_a_lagging_replica_costs_no_record(registry, clock):
    values = registry.serialize("protobuf", ROWS)
    registry.failure = lambda _: clock.now < 2 and (404, {"error_code": 40403})
    assert not decode(decoder_for(registry), values).refused


def test_a_batch_waits_once_and_remembers_few_however_many_ids_are_unknown(
    registry, clock, monkeypatch
):
    monkeypatch.setattr(client, "MOST_IDS", 5)
    decoder, values = decoder_for(registry), [framed(number, b"\0") for number in range(20)]
    assert len(decode(decoder, values).refused) == 20
    assert clock.now == client.REPLICA_LAG
    registry.requests.clear()
    decode(decoder, values[-5:])
    assert not registry.requests
    decode(decoder, values[:1])
    assert registry.requests


def test_a_schema_that_turns_up_later_is_found(registry, clock):
    decoder, values = decoder_for(registry), [framed(1, b"\2")]
    assert decode(decoder, values).refused
    registry.add("late", record("Late", x="int"))
    clock.sleep(client.REMEMBERED_FOR)
    assert decode(decoder, values).records.features == [{"x": 1}]


def test_a_journal_gives_the_same_state_after_a_missing_schema_turns_up(registry):
    values = registry.serialize("avro", ROWS)
    values[3] = framed(2, values[3][5:])
    first = Driver(registry_url=registry.url).send(values)
    assert first.causes == ["undecodable"]
    registry.add("late", registry.schemas["avro"]["schema"])
    journal = for_journal(Batch(range(len(values)), [], values, []), first.dead_letters)
    again = Driver(registry_url=registry.url).send(journal.values)
    assert list(again.processor.snapshot()) == list(first.processor.snapshot())


@pytest.mark.parametrize(("subject", "path"), [("orders-value", ""), ("Outer", "/contexts/.eu")])
def test_a_context_has_its_own_ids_and_references(registry, subject, path):
    registry.add("inner", record("Inner", wrong="int"))
    registry.add("other-value", record("Other", wrong="int"))
    registry.add(":.eu:inner", record("Inner", right="int"))
    registry.add(f":.eu:{subject}", record("Outer", a="Inner"), references=refers_to("inner"))
    decoder = decoder_for(registry_url=registry.url + path)
    assert decode(decoder, [framed(2, b"\2")]).records.features == [{"a.right": 1}]


@pytest.mark.parametrize("failure", [403, 404, (404, {"error_code": 40403})], ids=str)
def test_a_registry_that_refuses_the_subject_is_asked_without(registry, failure):
    values = registry.serialize("protobuf", ROWS[:1])
    registry.failure = lambda path: "subject=" in path and failure
    assert not decode(decoder_for(registry), values).refused


def test_the_processor_names_its_topic(registry):
    Driver(registry_url=registry.url).send(registry.serialize("avro", ROWS[:1]))
    assert registry.requests == ["/schemas/ids/1?subject=orders-value"]
