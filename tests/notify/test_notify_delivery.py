"""`cmdrift notify` on Apache Kafka: every episode gets through, and repeats don't."""

import signal
import time
from contextlib import closing
from itertools import islice, pairwise

import pytest
from confluent_kafka.admin import AclOperation, ResourcePatternType, ResourceType

from cmdrift_worker.kafka import cluster
from tests.kafka.apache import PASSWORD, USER, wait_for
from tests.kafka.test_security import allow_only
from tests.kafka.traffic import Pipe, flipping
from tests.kafka.workers import Worker
from tests.notify.receiver import SECRET, encoded, event, shown
from tests.replay.history import send


class Notify(Worker):
    command = ("notify", "--session-timeout", 3, "--page-interval", 1, "--log-level", "debug")

    def __exit__(self, *failure):
        text = self.text()
        super().__exit__(*failure)
        assert SECRET not in text and "Traceback" not in text


class Outputs:
    """An events topic of two partitions, which the test writes itself."""

    def __init__(self, kafka, receiver):
        self.pipe, self.receiver = Pipe(kafka.address, kafka.create_topic()), receiver
        self.topic = kafka.create_topic(self.pipe.topics.output("events"), partitions=2)
        self.group = f"cmdrift-{self.pipe.topic}-notify"

    def send(self, events, partition=0, **options):
        send(self.pipe.brokers, self.topic, encoded(events), partition, **options)

    def notify(self, *flags, env=None, **options):
        env = {"CMDRIFT_WEBHOOK_URL": self.receiver.url} | (env or {})
        return Notify(self.pipe.brokers, self.pipe.topic, *flags, env=env, **options)

    def wait_committed(self):
        ends = self.pipe.ends(self.topic)
        with closing(cluster.reader(self.pipe.connection, self.group)) as group:
            wait_for(lambda: cluster.group_offsets(group, self.topic, ends) == ends, "the commit")


@pytest.fixture
def outputs(kafka, receiver):
    return Outputs(kafka, receiver)


def hurry():
    from cmdrift_worker.notify import notifier

    notifier.LEAST_GAP = 0.01


def test_through_429_500_and_a_kill_each_episode_is_posted_once(outputs, receiver):
    receiver.next_statuses, receiver.headers = [429, 500], {"Retry-After": "2"}
    outputs.send([event(1, "opened"), event(1), event(1), event(9, kind="extension")])
    send(outputs.pipe.brokers, outputs.topic, [b"{", None], partition=1)
    with outputs.notify() as first:
        first.wait(lambda: first.logged("Posted"), "its first post")
        times = [each.time for each in receiver.requests]
        assert len(times) == 3 and all(b - a >= 2 for a, b in pairwise(times))
        outputs.wait_committed()
        assert len(first.logged("Skipped")) == 2
        receiver.status, receiver.headers = 500, {}
        outputs.send([event(2), event(2, "closed"), event(8, "opened")])
        outputs.send([event(3)], partition=1)
        first.wait(lambda: len(receiver.requests) > 3, "a failure")
    receiver.status = 200
    # The worker repeats itself after a crash. After a loss of its topics, IDs begin again.
    outputs.send([event(1, "opened"), event(1), event(2), event(4), event(4, onset=5)])
    with outputs.notify() as second:
        outputs.wait_committed()
        second.stop()
    assert receiver.episodes() == [1, 2, 3, 4, 4]


def test_a_flood_shares_messages_and_outlasts_a_rebalance_amid_retries(outputs, receiver):
    receiver.status = 503
    for partition in (0, 1):
        outputs.send(map(event, range(partition, 1000, 2)), partition)
    with outputs.notify(prepare=hurry) as first:
        first.wait(lambda: first.logged("The webhook failed"), "a failure")
        with outputs.notify(prepare=hurry) as second:
            second.wait(lambda: second.logged("The webhook failed"), "its share")
            second.stop()
        receiver.status = 200
        outputs.wait_committed()
        assert max(each["waiting"] for each in first.logged("The webhook failed")) <= 500
    assert receiver.episodes() == list(range(1000))
    assert len(receiver.accepted()) < 60


def test_a_refusal_ends_it_loudly_and_loses_nothing(outputs, receiver):
    now = round(time.time() * 1000)
    outputs.send([event(1), event(2)], times=[now - 7_200_000, now - 600_000])
    receiver.status, receiver.body = 404, b"no_service"
    with outputs.notify() as revoked:
        assert revoked.exit_code() == 1 and "404 no_service" in revoked.text()
    receiver.status, receiver.next_statuses = 200, [400]
    with outputs.notify("--from", "now"):  # The group is no longer new.
        outputs.wait_committed()
    assert receiver.episodes() == [2] and "blocks" not in receiver.accepted()[0]


def test_it_rejoins_after_the_group_has_dropped_it(outputs, receiver):
    with outputs.notify() as notify:
        notify.wait(lambda: notify.logged("Ready"), "its start")
        notify.send_signal(signal.SIGSTOP)
        outputs.send([event(1)], partition=1)
        time.sleep(3.5)
        notify.send_signal(signal.SIGCONT)
        notify.wait(lambda: len(notify.logged("Ready")) > 1, "its return")
        outputs.wait_committed()
    assert receiver.episodes() == [1]


def test_a_workers_change_is_posted_under_a_login_with_the_manuals_acls(kafka, outputs, tmp_path):
    pipe, receiver, whole = outputs.pipe, outputs.receiver, ResourcePatternType.LITERAL
    pipe.send(islice(flipping(), 900))
    pipe.run_through()
    (tmp_path / "url").write_text(f"{receiver.url}\n")
    env = {"CMDRIFT_WEBHOOK_URL": "", "CMDRIFT_WEBHOOK_URL_FILE": str(tmp_path / "url")}
    env["CMDRIFT_SASL_PASSWORD"] = PASSWORD
    flags = ["--security-protocol", "SASL_SSL", "--sasl-username", USER, "--tls-ca-file", kafka.ca]
    pipe.brokers = kafka.addresses["SASL"]
    allow_only(kafka, ResourceType.TOPIC, outputs.topic, AclOperation.READ, pattern=whole)
    allow_only(kafka, ResourceType.GROUP, outputs.group, AclOperation.DESCRIBE, pattern=whole)
    with outputs.notify(*flags, env=env) as denied:
        assert denied.exit_code() == 1 and "Check this user's ACLs" in denied.text()
    allow_only(kafka, ResourceType.GROUP, outputs.group, AclOperation.READ, pattern=whole)
    with outputs.notify(*flags, env=env):
        outputs.wait_committed()
    [confirmed] = [each for each in pipe.outputs("events") if each["status"] == "confirmed"]
    [text] = map(shown, receiver.accepted())
    assert confirmed["rule"]["text"] in text and f"--episode {confirmed['episode']} " in text
    assert (
        time.strftime("about %Y-%m-%d %H:%M", time.gmtime(confirmed["onset_time"] / 1000)) in text
    )
