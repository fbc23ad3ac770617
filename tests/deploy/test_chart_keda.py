"""What the chart tells KEDA: the topics to watch, and how to log in."""

import pytest

from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.processing.topology import Topology
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.topics import Topics
from tests.deploy.chart import (
    REPLAY,
    files_of,
    one,
    pod_of,
    render,
    settings_of,
)


@pytest.mark.parametrize("stream_by", ["topic", "partition", "key"])
@pytest.mark.parametrize("share", [1, 0.02])
@pytest.mark.parametrize("labels", ["", "chargebacks"])
def test_keda_watches_each_topic_that_more_workers_would_read_sooner(stream_by, share, labels):
    values = {"streamBy": stream_by, "sampleShare": share, "kafka": {"labelsTopic": labels}}
    manifests = render("scram", **values)
    topology = Topology.of(build(Settings, settings_of(manifests)), 6, 2 * bool(labels), 6)
    shared = [stage for stage in topology.stages if topology.partitions(stage) > 1]
    wanted = ["payments", *filter(None, [labels]), *map(Topics("payments").relay, shared)]
    triggers = one(manifests, "ScaledObject")["spec"]["triggers"]
    assert [each["metadata"]["topic"] for each in triggers] == wanted
    assert all(each["authenticationRef"] for each in triggers)


@pytest.mark.parametrize(
    ("values", "most"),
    [
        ({}, 3),
        ({"keda": {"minReplicas": 4}}, 4),
        ({"keda": {"maxReplicas": 6}}, 6),
        ({"sampleShare": 0.1}, 12),
        ({"streamBy": ""}, 12),
    ],
)
def test_keda_adds_few_workers_to_one_that_learns_everything(values, most):
    assert one(render("labels", **values), "ScaledObject")["spec"]["maxReplicaCount"] == most


def test_keda_follows_the_workers_group_with_their_login():
    manifests = render("scram")
    trigger = one(manifests, "ScaledObject")["spec"]["triggers"][0]
    login = one(manifests, "TriggerAuthentication")
    assert trigger["metadata"]["consumerGroup"] == settings_of(manifests)["group"]
    assert trigger["metadata"]["consumerGroup"] == Topics("payments").group_id
    assert (trigger["metadata"]["sasl"], trigger["metadata"]["tls"]) == ("scram_sha512", "enable")
    assert trigger["authenticationRef"]["name"] == login["metadata"]["name"]
    assert {ref["parameter"]: ref["name"] for ref in login["spec"]["secretTargetRef"]} == {
        "username": "kafka-login",
        "password": "kafka-login",
        "ca": "kafka-ca",
    }
    assert "replicas" not in one(manifests, "Deployment")["spec"]


def test_keda_and_the_worker_get_the_same_oauth_client():
    manifests = render("oauth")
    settings, files = settings_of(manifests), files_of(manifests)
    refs = one(manifests, "TriggerAuthentication")["spec"]["configMapTargetRef"]
    assert {ref["parameter"]: files[ref["key"]] for ref in refs} == {
        "username": settings["oauth_client_id"],
        "oauthTokenEndpointUri": settings["oauth_token_url"],
        "scopes": settings["oauth_scope"],
        "oauthExtensions": "identityPoolId=pool-xyz,logicalCluster=lkc-abc123",
    }
    assert settings["oauth_extensions"] == ("identityPoolId=pool-xyz", "logicalCluster=lkc-abc123")


def test_an_extension_that_keda_would_split_is_refused():
    kafka = {"sasl": {"oauthExtensions": {"identityPoolId": "a,b"}}}
    with pytest.raises(AssertionError, match="KEDA cannot read"):
        render("oauth", kafka=kafka)
    manifests = render("oauth", kafka=kafka, keda={"enabled": False})
    chosen = settings_of(manifests) | {"oauth_client_secret": "from the Secret"}
    assert build(Connection, chosen).extensions["identityPoolId"] == "a,b"


def test_on_msk_the_pods_get_their_role_and_keda_signs_too():
    manifests = render("msk", replay=REPLAY)
    assert build(Connection, settings_of(manifests)).oauth_aws_region == "eu-west-1"
    account = one(manifests, "ServiceAccount")["metadata"]
    assert "eks.amazonaws.com/role-arn" in account["annotations"]
    for kind in ("Deployment", "Job"):
        assert pod_of(manifests, kind)["spec"]["serviceAccountName"] == account["name"]
    another_role = render("msk", serviceAccountAnnotations={"eks.amazonaws.com/role-arn": "other"})
    assert pod_of(another_role) != pod_of(manifests)
    trigger = one(manifests, "ScaledObject")["spec"]["triggers"][0]
    wanted = {"sasl": "oauthbearer", "saslTokenProvider": "aws_msk_iam", "awsRegion": "eu-west-1"}
    assert wanted.items() <= trigger["metadata"].items()
    login = one(manifests, "TriggerAuthentication")
    assert trigger["authenticationRef"]["name"] == login["metadata"]["name"]
    assert login["spec"]["podIdentity"] == {"provider": "aws"}
