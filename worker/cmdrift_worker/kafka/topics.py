"""Creates the topics that a worker writes, and repairs those that exist."""

import shlex
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import structlog
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewPartitions,
    NewTopic,
    ResourceType,
)

from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.cluster import TIMEOUT, describe, require
from cmdrift_worker.kafka.embedded import create_embedded, is_embedded
from cmdrift_worker.kafka.output_writer import Targets
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.topics import OUTPUTS, TABLES, WAITING, Topics, TopicSettings

log = structlog.get_logger()

TopicConfig = dict[str, str]
LARGEST_MESSAGE = 1_000_000
_ROOMY = {"max.message.bytes": "1048588"}  # Kafka's default, which some clusters lower
# Kafka compacts only closed segments, and a reader must pass all that is not yet compacted.
_SMALL_SEGMENTS = {
    "segment.bytes": str(16 << 20),
    "segment.ms": "600000",
    "min.cleanable.dirty.ratio": "0.2",
}
_LEAST_MANAGED_SEGMENTS = {"segment.bytes": "52428800"}  # what Confluent Cloud allows
_KEPT = {"retention.ms": "-1", "retention.bytes": "-1"}  # The worker deletes what it has applied.
_REFUSED = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)
_UNANSWERED = (KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError.REQUEST_TIMED_OUT)
_GONE = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.UNKNOWN_TOPIC_ID)
_PATIENCE = 5.0  # seconds
_OF_TOPIC = ConfigSource.DYNAMIC_TOPIC_CONFIG.value


class TopicKind(NamedTuple):
    """What a topic needs, and what it would like."""

    policy: str | None  # None leaves it to the cluster
    # Best first. A cluster may refuse any but the last.
    tunings: tuple[TopicConfig, ...] = (_ROOMY, {})
    holds_state: bool = False  # Then it also has the source's partitions.

    @property
    def needs(self) -> TopicConfig:
        kept = _KEPT if self.holds_state and self.policy == "delete" else {}
        return ({"cleanup.policy": self.policy} if self.policy else {}) | kept


_SOURCE = TopicKind(None, ({},))
_OUTPUT = TopicKind("delete")
_MODELS = TopicKind("compact", (_ROOMY | _SMALL_SEGMENTS, _ROOMY | _LEAST_MANAGED_SEGMENTS, {}))
_CHANGELOG = TopicKind(
    "compact",
    (_MODELS.tunings[0] | {"delete.retention.ms": "600000"}, *_MODELS.tunings[1:]),
    holds_state=True,
)
_RELAY = TopicKind("delete", (_ROOMY | _LEAST_MANAGED_SEGMENTS, {}), holds_state=True)


class Fault(NamedTuple):
    """Something wrong with a topic, which we may not put right."""

    topic: str
    problem: str
    arguments: list[str]  # for the tool with which an administrator can
    tool: str = "kafka-topics.sh"
    is_fatal: bool = True


class TopicAdmin:
    """Each method ends with its topics fit for use, or raises UserError with the cure."""

    def __init__(
        self, connection: Connection, admin: AdminClient, settings: TopicSettings | None = None
    ) -> None:
        self._connection, self._admin = connection, admin
        self._settings = settings or TopicSettings()
        self._faults: list[Fault] = []

    def provide_source(self, name: str, partitions: int) -> None:
        if describe(self._admin, name) is None:
            self._create(name, _SOURCE, partitions, replicas=-1)
        self._report()

    def provide(
        self,
        topics: Topics,
        predictions: bool = False,
        changelogs: bool = False,
        relays: Iterable[str] = (),
    ) -> Targets:
        outputs = {k: topics.output(k) for k in OUTPUTS if k != "predictions" or predictions}
        kinds = {name: _MODELS if k == "models" else _OUTPUT for k, name in outputs.items()}
        kinds |= {topics.changelog(table): _CHANGELOG for table in (*TABLES, WAITING) if changelogs}
        kinds |= {topics.relay(stage): _RELAY for stage in relays}
        # The source is read last: it may be growing, and never shrinks.
        existing = {name: describe(self._admin, name) for name in kinds}
        source = require(self._admin, topics.topic).partitions
        # A partition that is being moved lists its old replicas and its new.
        replicas = min(len(partition.replicas) for partition in source.values())
        for name, kind in kinds.items():
            found = existing[name]
            if found and kind.holds_state:
                self._check_replicas(name, len(found.partitions[0].replicas), replicas)
                found = self._match_partitions(name, found, len(source))
            is_there = found or self._create(name, kind, len(source), replicas)
            if is_there and not is_embedded(self._admin, name):
                self._check_config(name, kind)  # Some clusters ignore settings in silence.
        self._report()
        return {
            k: (name, len(require(self._admin, name).partitions)) for k, name in outputs.items()
        }

    def _create(self, name: str, kind: TopicKind, partitions: int, replicas: int) -> bool:
        needed = self._settings.config | kind.needs
        chosen = self._settings.replication_factor

        def request(tuning: TopicConfig, replicas: int = chosen or replicas) -> Any:
            topic = NewTopic(name, partitions, replicas, config=tuning | needed)
            return self._admin.create_topics([topic], request_timeout=TIMEOUT)[name]

        if is_embedded(self._admin, name):
            create_embedded(self._admin, name)
            return True
        error = _first_accepted(request, kind.tunings)
        if error and error.code() == KafkaError.POLICY_VIOLATION and not chosen:
            error = _first_accepted(lambda tuning: request(tuning, -1), kind.tunings)
        if error and error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
            config = ({} if error.code() in _REFUSED else kind.tunings[0]) | needed
            words = ["--create", "--topic", name, "--partitions", str(partitions)]
            words += ["--replication-factor", str(chosen)] if chosen else []
            for key, value in config.items():
                words += ["--config", f"{key}={value}"]
            self._faults.append(Fault(name, f"cannot be created: {error.str()}", words))
            return False
        _await(lambda: self._partitions(name) > 0)
        return True

    def _match_partitions(self, name: str, found: Any, wanted: int) -> Any | None:
        """A changelog is assigned with the source's partitions. Gives None if it was deleted."""
        count = len(found.partitions)
        problem = f"{count} partitions, where the source has {wanted}"
        pattern = name.replace(".", "[.]")  # kafka-topics.sh takes a regular expression.
        if count < wanted:
            growth = [NewPartitions(name, wanted)]
            error = _failure(self._admin.create_partitions(growth, request_timeout=TIMEOUT)[name])
            if not error:
                log.info("Added partitions to follow the source", topic=name, partitions=wanted)
            elif error.code() != KafkaError.INVALID_PARTITIONS:  # Else another worker was quicker.
                words = ["--alter", "--topic", pattern, "--partitions", str(wanted)]
                self._faults.append(Fault(name, problem, words))
        elif count > wanted and self._is_unused(name, count, problem):
            # The broker made it, with its own number of partitions.
            error = _failure(self._admin.delete_topics([name], request_timeout=TIMEOUT)[name])
            if error and error.code() not in _GONE:
                self._faults.append(Fault(name, problem, ["--delete", "--topic", pattern]))
                return found
            log.info("Deleted an empty topic, to make it like the source", topic=name)
            _await(lambda: self._partitions(name) != count)
            return None
        return describe(self._admin, name)

    def _is_unused(self, name: str, count: int, problem: str) -> bool:
        """False if another worker has replaced the topic meanwhile, for that one must stay."""
        try:
            bounds = cluster.bounds(self._admin, name, range(count), _PATIENCE)
        except KafkaException:
            if self._partitions(name) == count:
                raise
            return False
        if any(end for _, end in bounds.values()):
            raise UserError(
                f"Topic {name} has {problem}. Add some to the source, or use another --group."
            )
        return self._partitions(name) == count

    def _partitions(self, name: str) -> int:
        found = describe(self._admin, name)
        return len(found.partitions) if found else 0

    def _check_replicas(self, name: str, count: int, of_source: int) -> None:
        if count < (wanted := self._settings.replication_factor or of_source):
            log.warning(
                f"Topic {name} has {count} replicas, not {wanted}, so a lost broker may lose "
                "state. Add replicas with kafka-reassign-partitions.sh."
            )

    def _check_config(self, name: str, kind: TopicKind) -> None:
        needed, is_ours = kind.needs, kind.holds_state or kind.policy == "compact"
        if (settings := cluster.topic_config(self._admin, name)) is None:
            if is_ours:
                need = "be compacted" if kind.policy == "compact" else "have no retention limit"
                problem = f"must {need}, which this user may not check"
                self._faults.append(_misconfigured(name, problem, needed, is_fatal=False))
            return
        found = {key: entry.value for key, entry in settings.items()}
        changes = {key: value for key, value in needed.items() if found.get(key, value) != value}
        is_cramped = int(found.get("max.message.bytes") or LARGEST_MESSAGE) < LARGEST_MESSAGE
        changes |= _ROOMY if is_cramped else {}
        if not changes:
            return
        was = ", ".join(f"{key}={found[key]}" for key in changes)
        own = {key for key, entry in settings.items() if entry.source == _OF_TOPIC}

        def request(tuning: TopicConfig) -> Any:
            # What was set on the topic itself was somebody's choice.
            unset = {k: v for k, v in tuning.items() if k not in own and k not in _ROOMY}
            entries = [
                ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
                for key, value in (unset | changes).items()
            ]
            altered = ConfigResource(ResourceType.TOPIC, name, incremental_configs=entries)
            return self._admin.incremental_alter_configs([altered])[altered]

        if is_ours and not _first_accepted(request, kind.tunings):
            log.info("Repaired a topic's settings", topic=name, was=was, now=changes)
            return
        problem = f"{was} would lose {'state' if kind.holds_state else 'outputs'}"
        is_fatal = is_cramped or kind.holds_state
        self._faults.append(_misconfigured(name, problem, changes, is_fatal))

    def _report(self) -> None:
        faults, self._faults = self._faults, []
        if not faults:
            return
        text = ""
        for problem in dict.fromkeys(fault.problem for fault in faults):
            names = [fault.topic for fault in faults if fault.problem == problem]
            text += f"Topic{'s' * (len(names) > 1)} {', '.join(names)}: {problem.rstrip('.')}. "
        where = ["--bootstrap-server", ",".join(self._connection.brokers)]
        if self._connection.security_protocol != "PLAINTEXT":
            where += ["--command-config", "admin.properties"]
        commands = (shlex.join([fault.tool, *where, *fault.arguments]) for fault in faults)
        text += f"Have an administrator run: {' && '.join(commands)}"
        if any(fault.is_fatal for fault in faults):
            raise UserError(text)
        log.warning(text)


def _misconfigured(topic: str, problem: str, config: TopicConfig, is_fatal: bool) -> Fault:
    settings = ",".join(f"{key}={value}" for key, value in config.items())
    words = ["--alter", "--topic", topic, "--add-config", settings]
    return Fault(topic, problem, words, "kafka-configs.sh", is_fatal)


def _first_accepted(
    request: Callable[[TopicConfig], Any], tunings: tuple[TopicConfig, ...]
) -> Any | None:
    """Ask with each tuning until the cluster takes one. Gives the last error, if any."""
    for tuning in tunings:
        error = _failure(request(tuning))
        if not error or error.code() not in _REFUSED:
            break
    return error


def _failure(answer: Any) -> Any | None:
    """The cluster's refusal of a request. Raises KafkaException if it did not answer."""
    try:
        answer.result()
    except KafkaException as failure:
        if failure.args[0].code() in _UNANSWERED:
            raise
        return failure.args[0]
    return None


def _await(condition: Callable[[], bool]) -> None:
    """Brokers learn of a change a moment after the controller."""
    deadline = time.monotonic() + TIMEOUT
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
