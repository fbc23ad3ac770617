"""Logins as managed clusters want them, on a broker whose sessions last a few seconds."""

import os
import threading
import time
from contextlib import closing
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import pytest
from click.testing import CliRunner
from confluent_kafka.admin import (
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from cmdrift_worker import Connection, ModelClient, UserError
from cmdrift_worker.cli.main import main
from tests.kafka.apache import QUICK, ApacheKafka, unavailable, wait_for
from tests.kafka.issuer import OAUTH, unsigned_token
from tests.kafka.traffic import SMALL, Pipe, flipping, range_reader

SESSION = 3
AWS = {
    "AWS_ACCESS_KEY_ID": "AKIDEXAMPLE",
    "AWS_SECRET_ACCESS_KEY": "not-a-real-key",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


class Cloud(ApacheKafka):
    def __init__(self):
        validator = "listener.name.sasl.oauthbearer.sasl.server.callback.handler.class"
        settings = {"connections.max.reauth.ms": 1000 * SESSION, validator: "CloudValidator"}
        super().__init__(
            QUICK | settings, plugins=[Path(__file__).with_name("CloudValidator.java")]
        )

    def set_password(self, user, password):
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
        change = UserScramCredentialUpsertion(user, scram, password.encode())
        self.admin.alter_user_scram_credentials([change])[user].result()

    def variables(self, login):
        chosen = {"tls_ca_file": self.ca} | login
        return {f"CMDRIFT_{name.upper()}": str(value) for name, value in chosen.items()}

    def worker(self, pipe, login, *flags, env=None):
        env = self.variables(login) | (env or {})
        secured = Pipe(self.address, pipe.topic)
        secured.brokers = self.addresses["SASL"]
        return secured.worker("--session-timeout", 10, *flags, env=env)


@pytest.fixture(scope="module")
def cloud(request):
    if unavailable():
        request.getfixturevalue("kafka")  # It skips, or in CI fails.
    with Cloud() as broker:
        yield broker


@pytest.fixture
def pipe(cloud):
    return Pipe(cloud.address, cloud.create_topic())


def feed(pipe, worker, seconds=0):
    """Keep the worker busy for so long, and see that it keeps up."""
    records, end = flipping(), time.monotonic() + seconds
    while True:
        pipe.send(islice(records, 100))
        pipe.wait_caught_up(worker)
        if time.monotonic() > end:
            return


def complaints(worker, *levels):
    return [entry["event"] for entry in worker.logged() if entry["level"] in levels]


def test_a_pooled_worker_has_no_complaint_as_tokens_and_sessions_expire(cloud, pipe, issuer):
    issuer.answer = lambda: {"access_token": unsigned_token(6, sub="pooled")}
    extensions = "logicalCluster=lkc-abc123,identityPoolId=pool-a,pool-b"
    # At this level the libraries' own complaints show too.
    flags = "--oauth-extensions", extensions, "--log-level", "debug"
    with cloud.worker(pipe, issuer.login, *flags) as worker:
        feed(pipe, worker)
        at_start = complaints(worker, "warning", "error", "critical")
        feed(pipe, worker, 3 * SESSION)
        assert complaints(worker, "warning", "error", "critical") == at_start
        worker.stop()
    assert len(issuer.answered) >= 3
    pipe.assert_as_if_uninterrupted()


def test_a_missing_extension_is_named(cloud, pipe, issuer):
    issuer.answer = lambda: {"access_token": unsigned_token(sub="pooled")}
    with cloud.worker(pipe, issuer.login) as worker:
        assert "CLUSTER_ID_MISSING_OR_EMPTY" in worker.failure()


def test_a_worker_waits_out_its_token_endpoint_but_not_a_refusal(cloud, pipe, issuer):
    users = count()  # As with AWS's roles, each token names someone else.
    issuer.answer = lambda: {"access_token": unsigned_token(4, sub=f"session-{next(users)}")}
    issuer.status = 503
    with cloud.worker(pipe, issuer.login) as worker:
        worker.wait(lambda: len(issuer.answered) > 1, "a second try")
        issuer.status = 200
        feed(pipe, worker)

        issuer.status = 503
        time.sleep(7)  # Past the token's life, and every session's.
        issuer.status = 200
        feed(pipe, worker, SESSION)
        assert not complaints(worker, "error", "critical")
        assert len(worker.logged("Cannot get an OAuth token")) == 2
        assert len(worker.logged("OAuth tokens arrive again")) == 2
        pipe.assert_as_if_uninterrupted()

        issuer.status = 401
        assert "401: Unauthorized (invalid_client)" in worker.failure()


def test_a_worker_whose_tokens_the_broker_stops_taking_says_so(cloud, pipe, issuer):
    issuer.seconds = 4
    with cloud.worker(pipe, issuer.login, "--connect-timeout", 3) as worker:
        feed(pipe, worker)
        issuer.answer = lambda: {"access_token": unsigned_token(sub="")}
        assert "invalid_token" in worker.failure()


def test_a_password_outlives_its_sessions_and_a_changed_one_ends_the_worker(cloud, pipe):
    cloud.set_password("bob", "first")
    login = OAUTH | {"sasl_mechanism": "SCRAM-SHA-256", "sasl_username": "bob"}
    with cloud.worker(pipe, login | {"sasl_password": "first"}, "--connect-timeout", 3) as worker:
        feed(pipe, worker)
        feed(pipe, worker, SESSION)
        assert not complaints(worker, "warning", "error", "critical")
        cloud.set_password("bob", "second")
        assert "Authentication failed" in worker.failure()


def test_both_clients_log_in_with_what_aws_signs(cloud, pipe):
    with cloud.worker(pipe, OAUTH | {"oauth_aws_region": "eu-west-1"}, env=AWS) as worker:
        feed(pipe, worker)
    with cloud.worker(pipe, OAUTH | {"oauth_aws_region": "us-east-1"}, env=AWS) as worker:
        assert "Authentication failed" in worker.failure()


def test_every_other_command_waits_out_the_token_endpoint(cloud, pipe, issuer, tmp_path):
    with pipe.worker() as worker:
        feed(pipe, worker)
        worker.stop()
    window = f"--window={SMALL['window']}"
    for name, *flags in (
        ["produce", "--sea", "--rows=10"],
        ["replay", window, f"--out={tmp_path / 'out'}"],
        ["tail", "--no-follow"],
        ["reset", "--yes"],
    ):
        issuer.next_statuses = [503]
        env = cloud.variables(issuer.login | {"oauth_scope": name})  # So no token is at hand.
        where = ["--brokers", cloud.addresses["SASL"], "--topic", pipe.topic]
        result = CliRunner().invoke(main, [name, *where, *flags], env=env, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert issuer.answered == [503, 200] * 4


def test_readers_name_a_login_that_is_refused_later(cloud, pipe, caplog):
    cloud.set_password("carol", "first")
    login = {"sasl_username": "carol", "sasl_password": "first", "tls_ca_file": cloud.ca}
    connection = Connection(
        (cloud.addresses["SASL"],), "SASL_SSL", sasl_mechanism="SCRAM-SHA-256", **login
    )
    cloud.create_topic(pipe.topics.output("models"))
    hasty = replace(connection, connect_timeout=3)
    reader = range_reader(hasty, pipe.topic)
    with ModelClient.follow(connection, pipe.topic), closing(reader):
        cloud.set_password("carol", "second")
        wait_for(lambda: "Cannot follow" in caplog.text, "the client's warning", 30)
        assert "trying again. Authentication failed" in caplog.text
        with pytest.raises(UserError, match="Authentication failed"):
            next(reader.batches(0, 1))

    threads = set(threading.enumerate())
    with pytest.raises(UserError, match="Authentication failed"):
        range_reader(hasty, pipe.topic)
    assert set(threading.enumerate()) <= threads
