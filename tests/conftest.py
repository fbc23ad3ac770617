"""Brokers for every test folder."""

import os
import uuid

import pytest

from cmdrift_worker.kafka.embedded import embedded_broker
from tests.kafka.apache import ApacheKafka, unavailable


def pytest_collection_modifyitems(items):
    """The chaos run takes longest, so it starts first and the rest run beside it."""
    items.sort(
        key=lambda item: (item.path.name != "test_chaos.py", item.path.parent.name != "kafka")
    )


@pytest.fixture(scope="session")
def kafka():
    """Apache Kafka. Without Java or Maven the test is skipped, or in CI fails."""
    if reason := unavailable():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with ApacheKafka() as broker:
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
