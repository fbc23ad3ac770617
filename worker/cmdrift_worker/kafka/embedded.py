"""librdkafka's mock cluster, as a broker that needs no installation.

Its topics have four partitions. It keeps 5 MiB of each, and never compacts.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

PARTITIONS, RETAINED_BYTES = 4, 5 << 20
_answers: WeakKeyDictionary[AdminClient, bool] = WeakKeyDictionary()


@contextmanager
def embedded_broker() -> Iterator[str]:
    """Serve on loopback for as long as the block runs, and give the address."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = host.list_topics(timeout=30).brokers.values()
    try:
        yield f"{broker.host}:{broker.port}"
    finally:
        host.close()


def is_embedded(admin: AdminClient, topic: str, timeout: float = 30) -> bool:
    """Any `topic` will do. Asking about one spares a large cluster from listing them all."""
    if admin not in _answers:
        cluster = admin.list_topics(topic, timeout=timeout).cluster_id
        _answers[admin] = str(cluster).startswith("mockCluster")
    return _answers[admin]


def create_embedded(admin: AdminClient, topic: str) -> None:
    """It knows no request to create a topic, but makes any that a client asks about."""
    (broker,) = admin.list_topics(topic, timeout=30).brokers.values()
    asker = AdminClient({"bootstrap.servers": f"{broker.host}:{broker.port}", "log_level": 0})
    asker.list_topics(topic, timeout=30)
