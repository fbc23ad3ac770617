"""Commands of Kafka's own tools, for an administrator to run where we may not."""

import shlex

from cmdrift_worker.kafka.settings import Connection


def create(
    connection: Connection,
    topic: str,
    partitions: int,
    replicas: int | None,
    config: dict[str, str],
) -> str:
    words = ["--create", "--topic", topic, "--partitions", str(partitions)]
    words += ["--replication-factor", str(replicas)] if replicas else []
    for key, value in config.items():
        words += ["--config", f"{key}={value}"]
    return _command("kafka-topics.sh", connection, *words)


def grow(connection: Connection, topic: str, partitions: int) -> str:
    words = ("--alter", "--topic", _pattern(topic), "--partitions", str(partitions))
    return _command("kafka-topics.sh", connection, *words)


def delete(connection: Connection, topic: str) -> str:
    return _command("kafka-topics.sh", connection, "--delete", "--topic", _pattern(topic))


def configure(connection: Connection, topic: str, config: dict[str, str]) -> str:
    settings = ",".join(f"{key}={value}" for key, value in config.items())
    words = ("--alter", "--topic", topic, "--add-config", settings)
    return _command("kafka-configs.sh", connection, *words)


def _pattern(topic: str) -> str:
    """kafka-topics.sh takes a regular expression, in which a dot would match other topics too."""
    return topic.replace(".", "[.]")


def _command(tool: str, connection: Connection, *words: str) -> str:
    login = ["--command-config", "admin.properties"] * (connection.security_protocol != "PLAINTEXT")
    return shlex.join([tool, "--bootstrap-server", ",".join(connection.brokers), *login, *words])
