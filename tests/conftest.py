"""Brokers and a webhook for every test folder."""

import os
import uuid

import pytest

from cmdrift_worker.kafka.embedded import embedded_broker
from tests.kafka.apache import QUICK, ApacheKafka, unavailable
from tests.notify.receiver import Receiver


def pytest_collection_modifyitems(items):
    """The chaos runs take longest, so they start first and the rest run beside them."""
    items.sort(key=lambda item: ("chaos" not in item.path.name, item.path.parent.name != "kafka"))


@pytest.fixture(scope="session")
def kafka():
    """Apache Kafka. Without Java or Maven the test is skipped, or in CI fails."""
    if reason := unavailable():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with ApacheKafka(QUICK) as broker:
        yield broker


@pytest.fixture(scope="session")
def brokers(request):
    """The address of Apache Kafka or, where it can't run, of the embedded broker."""
    if unavailable() and os.environ.get("CI") != "true":
        with embedded_broker() as address:
            yield address
    else:
        yield request.getfixturevalue("kafka").address


@pytest.fixture
def topic(request, brokers):
    """A new, empty topic of four partitions at `brokers`."""
    if unavailable():
        return f"test-{uuid.uuid4().hex[:8]}"
    return request.getfixturevalue("kafka").create_topic(partitions=4)


@pytest.fixture
def receiver():
    """A webhook on loopback."""
    with Receiver() as server:
        yield server
