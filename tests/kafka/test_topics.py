"""Topics that the commands make or find, with topic creation on and off."""

import shlex
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest
from click.testing import CliRunner
from confluent_kafka import Producer
from confluent_kafka.admin import AclOperation, ResourcePatternType, ResourceType
from structlog.testing import capture_logs

from cmdrift_worker.cli.main import main
from cmdrift_worker.client import ModelClient
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.topics import TopicAdmin
from cmdrift_worker.settings.topics import TABLES, TopicSettings
from tests.kafka.apache import PASSWORD, QUICK, USER, ApacheKafka, wait_for
from tests.kafka.test_security import allow_only
from tests.kafka.traffic import Pipe, flipping, range_reader

WHOLE = ResourcePatternType.LITERAL
TOOLS = {
    "kafka-topics.sh": "org.apache.kafka.tools.TopicCommand",
    "kafka-configs.sh": "kafka.admin.ConfigCommand",
}


@pytest.fixture(scope="module")
def managed(kafka):
    """Like a managed cluster: it creates no topic unasked, and has a policy."""
    settings = {
        "auto.create.topics.enable": "false",
        "create.topic.policy.class.name": "ManagedPolicy",
        "alter.config.policy.class.name": "ManagedPolicy",
        "message.max.bytes": 500_000,
        "log.cleaner.backoff.ms": 100,
    }
    with ApacheKafka(QUICK | settings, [Path(__file__).with_name("ManagedPolicy.java")]) as broker:
        yield broker


@pytest.fixture(params=["kafka", "managed"])
def either(request):
    return request.getfixturevalue(request.param)


def provide(pipe, **settings):
    admin = TopicAdmin(pipe.connection, pipe.admin, TopicSettings(**settings))
    admin.provide(pipe.topics, changelogs=True)


def compacted_topics(pipe):
    return [pipe.topics.output("models"), *map(pipe.topics.changelog, TABLES)]


def as_user(kafka):
    login = {"sasl_username": USER, "sasl_password": PASSWORD, "tls_ca_file": kafka.ca}
    return Connection((kafka.addresses["SASL"],), "SASL_SSL", **login)


def run_printed_command(kafka, message):
    for command in message.partition("run: ")[2].split(" && "):
        tool, *arguments = shlex.split(command)
        kafka.tool(TOOLS[tool], *arguments)


def test_topics_are_made_like_the_source_and_compacted_where_needed(either):
    pipe = Pipe(either.address, either.create_topic(partitions=3))
    provide(pipe, topic_config=("retention.ms=86400000",))
    policies = dict.fromkeys(compacted_topics(pipe), "compact")
    for name in ("drift-events", "drift-regions", "dead-letters"):
        policies[f"{pipe.topic}.{name}"] = "delete"
    for name, policy in policies.items():
        assert len(cluster.require(pipe.admin, name).partitions) == 3
        wanted = {"cleanup.policy": policy, "max.message.bytes": "1048588"}
        assert either.config_of(name).items() >= (wanted | {"retention.ms": "86400000"}).items()
    assert cluster.describe(pipe.admin, f"{pipe.topic}.predictions") is None


def test_no_command_creates_a_topic_by_asking_about_it(either, tmp_path):
    where = ["--brokers", either.address, "--topic", "mistyped"]
    out = ["--out", str(tmp_path / "out")]
    for command in (
        ["replay", *out],
        ["tail"],
        ["tail", "--no-follow"],
        ["reset"],
        ["sample", *out],
    ):
        result = CliRunner().invoke(main, [*command, *where])
        assert result.exit_code == 1
        assert "does not exist" in result.output
    with pytest.raises(UserError, match="does not exist"):
        ModelClient.follow(either.address, "mistyped")
    pipe = Pipe(either.address, either.create_topic())
    with pipe.worker("--topic", "mistyped") as worker:
        assert "does not exist" in worker.failure()
    produced = ["produce", "--sea", "--rows", "1", "--partitions", "3", *where[:3], "three"]
    assert CliRunner().invoke(main, produced).exit_code == 0
    topics = either.admin.list_topics(timeout=30).topics
    assert not [name for name in topics if "mistyped" in name]
    assert len(topics["three"].partitions) == 3


def test_topics_that_the_broker_made_are_repaired_with_their_state_kept(pipe, kafka):
    records = flipping()
    pipe.send(islice(records, 900))
    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        worker.stop()
    for name, policy in zip(compacted_topics(pipe), ["delete", "compact,delete"] * 2, strict=True):
        kafka.configure(name, cleanup_policy=policy, segment_ms=3_600_000)
    pipe.send(islice(records, 900))
    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        assert worker.metric("records_read_total") == 900
        assert len(worker.logged("Repaired")) == 4
    for name in compacted_topics(pipe):
        config = kafka.config_of(name)
        assert (config["cleanup.policy"], config["segment.ms"]) == ("compact", "3600000")
    pipe.assert_as_if_uninterrupted()


def test_a_changelog_of_another_size_is_repaired_unless_it_holds_state(kafka):
    pipe = Pipe(kafka.address, kafka.create_topic(partitions=2))
    few, many, cramped = map(pipe.topics.changelog, TABLES)
    kafka.create_topic(few, 1)
    kafka.create_topic(many, 3)
    kafka.create_topic(cramped, 2, max_message_bytes=5000)
    provide(pipe)
    for name in (few, many, cramped):
        assert len(cluster.require(pipe.admin, name).partitions) == 2
        wanted = {"cleanup.policy": "compact", "max.message.bytes": "1048588"}
        wait_for(lambda: kafka.config_of(name).items() >= wanted.items(), name)  # noqa: B023

    other = Pipe(kafka.address, kafka.create_topic())
    written = Pipe(kafka.address, kafka.create_topic(other.topics.changelog("w_c"), 2))
    written.send([(b"key", b"state")])
    with pytest.raises(UserError, match="2 partitions, where the source has 1"):
        provide(other)
    assert len(written.read(written.topic)) == 1


@pytest.mark.parametrize("is_before", [True, False])
def test_a_changelog_that_another_worker_has_just_replaced_stays(kafka, is_before, monkeypatch):
    """The other worker does all its repairs just before, or just after, we find it empty."""
    pipe, bounds, ids = Pipe(kafka.address, kafka.create_topic()), cluster.bounds, []
    name = kafka.create_topic(pipe.topics.changelog("w_c"), 3)

    def overtaken(*arguments):
        monkeypatch.setattr(cluster, "bounds", bounds)
        found = None if is_before else bounds(*arguments)
        provide(pipe)
        ids.append(cluster.topic_ids(pipe.admin, [name]))
        return found or bounds(*arguments)

    monkeypatch.setattr(cluster, "bounds", overtaken)
    provide(pipe)
    assert ids == [cluster.topic_ids(pipe.admin, [name])]


def test_too_few_replicas_are_refused_for_new_topics_and_told_of_for_old(pipe):
    with pytest.raises(UserError, match=r"replication factor.*--replication-factor 3"):
        provide(pipe, replication_factor=3)
    provide(pipe)
    with capture_logs() as logs:
        provide(pipe, replication_factor=3)
    assert ["1 replicas, not 3" in entry["event"] for entry in logs] == [True] * 4


def test_tuning_that_a_cluster_refuses_is_left_out(managed):
    cloud = Pipe(managed.address, managed.create_topic("cloud"))
    managed.create_topic(cloud.topics.changelog("w_p"))
    provide(cloud)
    for name in compacted_topics(cloud):
        wanted = {"cleanup.policy": "compact", "segment.bytes": "52428800"}
        wait_for(lambda: managed.config_of(name).items() >= wanted.items(), name)  # noqa: B023

    serverless = Pipe(managed.address, managed.create_topic("serverless"))
    provide(serverless)
    for name in compacted_topics(serverless):
        assert managed.config_of(name)["cleanup.policy"] == "compact"


def test_the_users_topic_settings_meet_a_policy_and_are_never_left_out(managed):
    pipe = Pipe(managed.address, managed.create_topic("audited", retention_ms=1000))
    with pytest.raises(UserError, match=r"retention\.ms is required"):
        provide(pipe)
    with pytest.raises(UserError, match=r"no\.such\.setting"):
        provide(pipe, topic_config=("retention.ms=1000", "no.such.setting=1"))
    with pipe.worker("--topic-config", "retention.ms=86400000") as worker:
        worker.wait_ready()


@pytest.mark.parametrize("item", ["retention.ms", "=1", "cleanup.policy=delete"])
def test_a_bad_topic_setting_is_refused(item):
    with pytest.raises(ValueError, match="topic_config"):
        TopicSettings(topic_config=(item,))


def test_what_may_not_be_repaired_is_mended_by_the_one_command_printed(managed):
    pipe = Pipe(managed.address, managed.create_topic(partitions=2))
    provide(pipe)
    changelog, models = pipe.topics.changelog("w_c"), pipe.topics.output("models")
    managed.delete_topics(changelog, pipe.topics.output("events"))
    managed.create_topic(changelog, 1)
    managed.configure(models, cleanup_policy="delete")
    allow_only(managed, ResourceType.BROKER, "kafka-cluster", AclOperation.DESCRIBE, pattern=WHOLE)
    for prefix in (pipe.topic, pipe.topics.group_id):
        rights = AclOperation.READ, AclOperation.WRITE, AclOperation.DESCRIBE_CONFIGS
        allow_only(managed, ResourceType.TOPIC, prefix, *rights)
    limited = as_user(managed)
    admin = TopicAdmin(limited, cluster.connect(limited))
    with pytest.raises(UserError, match=r"cleanup\.policy=delete.* would lose state") as refusal:
        admin.provide(pipe.topics, changelogs=True)
    message = str(refusal.value).replace(" --command-config admin.properties", "")
    run_printed_command(managed, message.replace(limited.brokers[0], managed.address))
    with capture_logs() as logs:
        admin.provide(pipe.topics, changelogs=True)
    assert logs == []


@pytest.mark.parametrize("limit", ["retention.ms", "retention.bytes"])
def test_a_relay_that_could_expire_is_repaired_or_refused(pipe, kafka, limit):
    def provide_as(connection):
        chosen = TopicSettings(topic_config=(f"{limit}=5000000",))
        admin = TopicAdmin(connection, cluster.connect(connection), chosen)
        admin.provide(pipe.topics, relays=["join", "learn"])

    made, found = map(pipe.topics.relay, ("join", "learn"))
    provide_as(pipe.connection)
    assert kafka.config_of(made)[limit] == "-1"
    kafka.configure(found, **{limit: 5_000_000})
    allow_only(kafka, ResourceType.TOPIC, found, AclOperation.DESCRIBE_CONFIGS, AclOperation.READ)
    with pytest.raises(UserError, match=f"{limit}=5000000 would lose state.*{limit}=-1"):
        provide_as(as_user(kafka))
    provide_as(pipe.connection)
    wait_for(lambda: kafka.config_of(found)[limit] == "-1", "the repair")


@pytest.mark.parametrize("kind", ["changelog", "output"])
def test_a_topic_deleted_under_a_worker_stops_it_and_is_not_made_again(pipe, kafka, kind):
    name = pipe.topics.changelog("w_c") if kind == "changelog" else pipe.topics.output("events")
    with pipe.worker() as worker:
        worker.wait_ready()
        kafka.delete_topics(name)
        pipe.send(islice(flipping(), 900))
        assert f"Topic {name} was deleted" in worker.failure()
        assert "Traceback" not in worker.text()
    assert name not in kafka.admin.list_topics(timeout=30).topics


def test_a_compacted_transactional_source_is_read_across_gaps_and_emptied_markers(managed):
    eager = {"segment_ms": 100, "min_cleanable_dirty_ratio": 0.001, "delete_retention_ms": 1}
    pipe = Pipe(managed.address, managed.create_topic(cleanup_policy="compact", **eager))
    records = flipping()
    config = {"bootstrap.servers": pipe.brokers, "transactional.id": pipe.topic, "log_level": 0}
    producer = Producer(config)
    producer.init_transactions(120)
    producer.begin_transaction()
    producer.produce(pipe.topic, next(records), b"0")
    producer.flush()
    # A successor aborts it. The cleaner keeps that marker for its epoch, but empties it.
    Producer(config).init_transactions(120)
    pipe.send((b"%d" % (number % 150), next(records)) for number in range(400))

    def marker_is_empty():
        pipe.send([(b"filler", next(records))])  # Only a closed segment is compacted.
        segment = managed.folder / "data" / f"{pipe.topic}-0" / f"{0:020}.log"
        try:
            log = segment.read_bytes()
        except FileNotFoundError:  # The cleaner is replacing it.
            return False
        base_offset, attributes, count = log[:8], log[22], log[57:61]
        return int.from_bytes(base_offset) == 1 and attributes & 0x20 and not any(count)

    wait_for(marker_is_empty, "the cleaner")
    managed.configure(pipe.topic, min_compaction_lag_ms=10**9)
    with closing(range_reader(pipe.connection, pipe.topic)) as reader:
        assert next(reader.batches(0, 402)).offsets == [*range(252, 402)]
    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        assert 150 < worker.metric("records_total", outcome="applied") < pipe.ends()[0] - 251
        assert worker.metric("lost_offsets_total") == 0
