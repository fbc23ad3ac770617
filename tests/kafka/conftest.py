import pytest

from tests.kafka.issuer import Issuer
from tests.kafka.traffic import Pipe


@pytest.fixture
def pipe(kafka):
    """A topic of one partition on Apache Kafka."""
    return Pipe(kafka.address, kafka.create_topic())


@pytest.fixture
def issuer():
    with Issuer() as server:
        yield server
