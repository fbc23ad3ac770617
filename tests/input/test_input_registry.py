"""Schema Registry: an outage is retried, and only a bad record is dead-lettered."""

import base64

import pytest

from tests.input.driver import Driver, orders
from tests.input.registry import Registry
from worker.errors import RegistryUnavailable

ROWS = orders(80)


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
