"""Secured listeners, and the ways a connection fails."""

import json
import re
import shlex
from itertools import islice
from pathlib import Path

import pytest
import trustme
from click.testing import CliRunner
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from cmdrift_worker.cli.main import main
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.topics import TopicAdmin
from tests.kafka.apache import PASSWORD, USER, free_ports
from tests.kafka.issuer import CLIENT_SECRET, OAUTH, unsigned_token
from tests.kafka.sabotage import clean_soon
from tests.kafka.traffic import JOINED, Pipe, flipping, labelled_apart
from tests.kafka.workers import Worker

MSK = OAUTH | {"oauth_aws_region": "eu-west-1"}


@pytest.fixture
def secured(kafka, issuer, tmp_path):
    """Starts a worker that logs in one way, with any variable overruled."""
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    sasl = {"security_protocol": "SASL_SSL", "sasl_username": USER}
    ways = {
        "TLS": {},
        "MTLS": {"tls_cert_file": kafka.client_cert, "tls_key_file": kafka.client_key},
        "PLAIN": sasl | {"sasl_password": PASSWORD},
        "SCRAM-SHA-256": sasl | {"sasl_password": PASSWORD},
        "SCRAM-SHA-512": sasl | {"sasl_password_file": tmp_path / "password"},
        "OAUTHBEARER": issuer.login,
    }

    def start(way, topic, listener=None, prepare=None, **changes):
        chosen = {"security_protocol": "SSL", "tls_ca_file": kafka.ca, "checkpoint_interval": 0.2}
        chosen |= ways[way] | ({} if way.endswith("TLS") else {"sasl_mechanism": way}) | changes
        env = {f"CMDRIFT_{name.upper()}": str(value) for name, value in chosen.items()}
        address = kafka.addresses[listener or (way if way.endswith("TLS") else "SASL")]
        return Worker(address, topic, "--log-level", "debug", env=env, prepare=prepare)

    return start


@pytest.mark.parametrize(
    "way", ["TLS", "MTLS", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
)
def test_both_clients_connect_and_no_secret_shows(pipe, secured, way):
    pipe.send(islice(flipping(), 150))
    with secured(way, pipe.topic) as worker:
        pipe.wait_caught_up(worker)
        shown = worker.text() + worker.get("/metrics")[1] + json.dumps(pipe.outputs("models"))
    assert '"warmup"' in shown
    assert not any(secret in shown for secret in (PASSWORD, CLIENT_SECRET, unsigned_token()[:25]))


@pytest.mark.parametrize(
    ("way", "changes", "cause"),
    [
        ("PLAIN", {"sasl_password": "wrong-password"}, "Authentication failed"),
        ("SCRAM-SHA-256", {"sasl_password": "wrong-password"}, "Authentication failed"),
        ("OAUTHBEARER", {"oauth_client_secret": "wrong-password"}, "OAuth token.*401"),
        ("TLS", {"listener": "MTLS"}, "TLS failed"),
        ("TLS", {"listener": "PLAINTEXT", "connect_timeout": 2}, "security-protocol"),
    ],
)
def test_a_refused_login_names_its_cause(secured, way, changes, cause):
    with secured(way, "any", **changes) as worker:
        assert re.search(cause, worker.failure())
        assert "wrong-password" not in worker.text()


def test_a_broker_with_an_unknown_certificate_is_refused(secured, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    with secured("TLS", "any", tls_ca_file=tmp_path / "other.pem") as worker:
        assert "certificate verify failed" in worker.failure()


def test_an_unreachable_broker_is_named():
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with Worker(address, "any", "--connect-timeout", 1) as worker:
        assert f"Cannot reach a Kafka broker at {address}" in worker.failure()


def test_a_broker_that_advertises_an_unreachable_address_is_named(kafka):
    with Worker(kafka.addresses["ASTRAY"], "any") as worker:
        assert f"sends clients on to {kafka.nowhere}" in worker.failure()


def test_a_missing_topic_is_named_and_not_created(kafka):
    with Worker(kafka.address, "no-such-topic") as worker:
        assert "Topic no-such-topic does not exist" in worker.failure()
    assert not [name for name in kafka.admin.list_topics().topics if "no-such-topic" in name]


def allow_only(kafka, kind, prefix, *operations, pattern=ResourcePatternType.PREFIXED):
    who = (f"User:{USER}", "*")
    place = (kind, prefix, pattern)
    rules = [AclBinding(*place, *who, each, AclPermissionType.ALLOW) for each in operations]
    for created in kafka.admin.create_acls(rules).values():
        created.result()


def test_a_user_who_may_not_create_topics_is_told_which_and_runs_once_they_exist(kafka, secured):
    pipe = Pipe(kafka.address, kafka.create_topic())
    whole = ResourcePatternType.LITERAL
    allow_only(kafka, ResourceType.BROKER, "kafka-cluster", AclOperation.DESCRIBE, pattern=whole)
    for prefix in (pipe.topic, pipe.topics.group_id):
        allow_only(kafka, ResourceType.TOPIC, prefix, AclOperation.READ, AclOperation.WRITE)
    with secured("PLAIN", pipe.topic) as worker:
        assert f"--create --topic {pipe.topic}.drift-events --partitions 1" in worker.failure()

    TopicAdmin(pipe.connection, pipe.admin).provide(pipe.topics, changelogs=True, relays=["learn"])
    pipe.send(islice(flipping(), 150))
    with secured("PLAIN", pipe.topic) as worker:
        pipe.wait_caught_up(worker)
        assert "this user may not check" in worker.text()
        allow_only(kafka, ResourceType.GROUP, pipe.topics.group_id, AclOperation.DESCRIBE)
        assert f"not authorized to use {pipe.topics.group_id}" in worker.failure()


def test_the_manuals_acls_serve_every_stage_and_delete_lets_the_relays_be_trimmed(kafka, secured):
    labels = kafka.create_topic(partitions=2)
    pipe = Pipe(
        kafka.address, kafka.create_topic(), **JOINED, labels_topic=labels, sample_share=0.5
    )
    stages, group, whole = ["join", "learn"], pipe.topics.group_id, ResourcePatternType.LITERAL
    TopicAdmin(pipe.connection, pipe.admin).provide(pipe.topics, changelogs=True, relays=stages)
    read, write = AclOperation.READ, AclOperation.WRITE
    allow_only(kafka, ResourceType.GROUP, group, read, pattern=whole)
    allow_only(kafka, ResourceType.TOPIC, pipe.topic, read, pattern=whole)
    allow_only(kafka, ResourceType.TOPIC, f"{pipe.topic}.", write)
    allow_only(kafka, ResourceType.TOPIC, f"{group}-", read, write)
    allow_only(kafka, ResourceType.TOPIC, labels, AclOperation.DESCRIBE, pattern=whole)
    pipe.produce(islice(labelled_apart(), 2000))
    with secured("PLAIN", pipe.topic, **pipe.chosen) as worker:
        assert labels in worker.failure()

    def starts():
        return [pipe.bounds(pipe.topics.relay(stage))[0].start for stage in stages]

    allow_only(kafka, ResourceType.TOPIC, labels, read, pattern=whole)
    with secured("PLAIN", pipe.topic, prepare=clean_soon, **pipe.chosen) as worker:
        pipe.wait_caught_up(worker)
        worker.wait(lambda: worker.metric("records_total", outcome="applied"), "the learner")
        worker.wait(lambda: "needs the Delete ACL" in worker.text(), "its warning")
        assert starts() == [0, 0]
        allow_only(kafka, ResourceType.TOPIC, f"{group}-", AclOperation.DELETE)
        worker.wait(lambda: all(starts()), "the relays to be trimmed")
        worker.stop()
    flags = ["--brokers", kafka.addresses["SASL"], "--topic", pipe.topic, "--sasl-username", USER]
    flags += ["--security-protocol", "SASL_SSL", "--tls-ca-file", str(kafka.ca), "--yes"]
    done = CliRunner().invoke(main, ["reset", *flags], env={"CMDRIFT_SASL_PASSWORD": PASSWORD})
    assert "Generation 2" in done.output


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"brokers": ("kafka://user:hunter2@host:9092",)}, "HOST:PORT"),
        ({"sasl_username": "u", "sasl_password": "hunter2"}, "needs security_protocol SASL"),
        ({"tls_ca_file": Path(__file__)}, "needs security_protocol SSL"),
        ({"security_protocol": "SASL_SSL"}, "CMDRIFT_SASL_PASSWORD"),
        ({"security_protocol": "SSL", "tls_cert_file": Path(__file__)}, "tls_key_file"),
        ({"security_protocol": "SASL_SSL", "sasl_mechanism": "OAUTHBEARER"}, "oauth_token_file"),
        (MSK | {"oauth_token_file": Path(__file__)}, "excludes"),
        (MSK | {"oauth_aws_region": "example.com/"}, "region's name"),
        *[
            (MSK | {"oauth_extensions": (extension,)}, "KEY=VALUE")
            for extension in ("hunter2", "a=", "auth=hunter2", "extension_a=b", "a=b\x01c=d")
        ],
    ],
)
def test_half_a_security_setup_is_refused_and_never_falls_back_to_plain_text(chosen, message):
    with pytest.raises(ValueError, match=message) as refusal:
        Connection(**{"brokers": ("127.0.0.1:9092",)} | chosen)
    assert "hunter2" not in str(refusal.value)


def test_each_recipe_in_the_manual_is_a_whole_login(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/security.md").read_text().replace("\\\n", "")
    recipes = re.findall(r"(?:^export (\w+?)(?:_FILE)?=.*\n)?^cmdrift (.*)", page, re.MULTILINE)
    started = []
    monkeypatch.setattr(
        "cmdrift_worker.live.lifecycle.run_worker", lambda login, *_: started.append(login)
    )
    for variable, line in recipes:
        CliRunner().invoke(main, shlex.split(line), env={variable: "x"} if variable else {})
    mechanisms = [login.sasl_mechanism for login in started]
    assert mechanisms == ["SCRAM-SHA-512", "PLAIN", "OAUTHBEARER", "OAUTHBEARER"]
