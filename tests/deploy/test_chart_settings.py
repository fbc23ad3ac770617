"""How the chart's values become the workers' settings, and which it refuses."""

import pytest

from cmdrift_worker.settings.options import ALL_SETTINGS, build
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.topics import TopicSettings
from tests.deploy.chart import (
    REPLAY,
    pod_of,
    render,
    settings_of,
)


def test_settings_arrive_as_they_were_written():
    written = {
        "false_alarm_interval": 10**12,
        "checkpoint_interval": 0.5,
        "scale": False,
        "seed": 0,
        "label": 'out"come\\\n<é> {{ .Release.Name }}',
        "learner_params": {"max_depth": 5, "tol": 0.001},
    }
    found = settings_of(render("minimal", settings=written | {"drop": ["a b", "c*"]}))
    assert {name: found[name] for name in written} == written
    assert found["drop"] == ("a b", "c*")


def test_topic_settings_reach_the_worker():
    written = ["min.insync.replicas=2", "segment.bytes=52428800"]
    chosen = settings_of(render("minimal", settings={"topic_config": written}))
    assert build(TopicSettings, chosen).topic_config == tuple(written)


def test_by_default_a_group_keeps_its_streams_and_no_label_is_made_up():
    assert build(Settings, settings_of(render("minimal"))) == Settings()


@pytest.mark.parametrize("label", [False, 0, "honest"])
@pytest.mark.parametrize("share", [0.02, "0.02"], ids=["from a file", "from --set"])
def test_the_joins_values_reach_the_worker(label, share):
    settings = build(Settings, settings_of(render("labels", defaultLabel=label, sampleShare=share)))
    join, records = settings.join, settings.records
    assert (join.label_wait, repr(join.default_label)) == ("7d", repr(label))
    assert (records.labels_topic, records.time) == ("chargebacks", "created_at")
    assert (records.stream_by, records.sample_share) == ("topic", 0.02)


def test_a_changed_setting_restarts_the_workers_and_a_replay_does_not():
    before = pod_of(render("minimal"))
    assert pod_of(render("minimal", settings={"log_level": "debug"})) != before
    assert pod_of(render("minimal", replay=REPLAY)) == before


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"kafka": {"brokers": []}}, "Set kafka.brokers"),
        ({"kafka": {"topic": ""}}, "Set kafka.topic"),
        ({"kafka": {"brokers": ["ssl://kafka:9093"]}}, "/kafka/brokers|kafka.brokers"),
        ({"kafka": {"topik": "payments"}}, "topik"),
        ({"kafka": {"sasl": {"existingSecret": "login"}}}, "needs kafka.securityProtocol"),
        ({"kafka": {"ca": {"existingSecret": "ca"}}}, "need kafka.securityProtocol"),
        ({"kafka": {"sasl": {"awsRegion": "eu-west-1"}}}, "the mechanism OAUTHBEARER"),
        ({"kafka": {"sasl": {"oauthExtensions": {"a": "b"}}}}, "the mechanism OAUTHBEARER"),
        ({"kafka": {"sasl": {"oauthExtensions": {"extension_a": "b"}}}}, "extension_a"),
        ({"registry": {"url": "https://user:word@registry"}}, "/registry/url|registry.url"),
        ({"settings": {"topic": "other"}}, "settings.topic has a value of its own"),
        ({"streamBy": "key", "settings": {"stream_by": "key"}}, "stream_by has a value of its own"),
        ({"defaultLabel": False}, "defaultLabel needs labelWait"),
        ({"labelWait": "a week"}, "labelWait"),
        ({"sampleShare": 0}, "sampleShare"),
        ({"sampleShare": "2"}, "sampleShare"),
        ({"disk": {"size": "10"}}, "size"),
        ({"replay": {"enabled": True}}, "Set replay.existingClaim"),
        ({"prometheusRule": {"disabled": ["CmdriftLags"]}}, "disabled"),
        *[
            ({"settings": {name: "hunter2"}}, "would show in a ConfigMap")
            for name, declared in ALL_SETTINGS.items()
            if declared.metadata.get("secret")
        ],
    ],
)
def test_wrong_values_are_refused_with_the_cause(values, cause):
    with pytest.raises(AssertionError, match=cause):
        render("minimal", **values)
