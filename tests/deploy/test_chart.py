"""What the Helm chart renders, and what it refuses."""

import importlib
import json
import re
import tomllib
from datetime import UTC, datetime, timedelta

import kubernetes_validate
import pytest
import yaml

import cmdrift_worker.cli.main  # noqa: F401 (its commands fill ALL_SETTINGS)
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.processing.topology import Topology
from cmdrift_worker.settings.options import ALL_SETTINGS, build, convert, variable_of
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.replay import parse_point
from cmdrift_worker.settings.topics import Topics, TopicSettings
from tests.deploy.chart import (
    CHART,
    DASHBOARD,
    EXAMPLES,
    RULES,
    alerts,
    files_of,
    one,
    render,
    values_of,
)
from tests.deploy.tools import ROOT, program, run

CUSTOM_RESOURCES = {
    "keda.sh/v1alpha1": "cloudcoil.models.keda.v1alpha1",
    "monitoring.coreos.com/v1": "cloudcoil.models.prometheus_operator.v1",
}

REPLAY = {"enabled": True, "existingClaim": "out"}


def validate(manifest):
    if module := CUSTOM_RESOURCES.get(manifest["apiVersion"]):
        model = getattr(importlib.import_module(module), manifest["kind"])
        model.model_validate_json(json.dumps(manifest), strict=True, extra="forbid")
    else:
        kubernetes_validate.validate(manifest, "1.33", strict=True)


def pod_of(manifests, kind="Deployment"):
    return one(manifests, kind)["spec"]["template"]


def settings_of(manifests):
    """The rendered settings, as the worker reads them."""
    declared, table = ALL_SETTINGS, tomllib.loads(files_of(manifests)["cmdrift.toml"])
    return {name: convert(declared[name], value, name) for name, value in table.items()}


def test_the_default_values_pass_lint():
    assert "0 chart(s) failed" in run(program("helm"), "lint", "--strict", CHART)


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_passes_lint_and_renders_valid_manifests(example):
    run(program("helm"), "lint", "--strict", CHART, "-f", values_of(example))
    manifests = render(example)
    for manifest in manifests:
        validate(manifest)
    assert settings_of(manifests)["topic"] == "payments"
    known = {variable_of(name) + end for name in ALL_SETTINGS for end in ("", "_FILE")}
    variables = {entry["name"] for entry in pod_of(manifests)["spec"]["containers"][0]["env"]}
    assert variables - known == {"CMDRIFT_CONFIG", "TMPDIR"}


@pytest.mark.parametrize(("example", "kind"), [("minimal", "Service"), ("scram", "ScaledObject")])
def test_validation_notices_an_unknown_field(example, kind):
    manifest = one(render(example), kind)
    manifest["spec"]["misspelt"] = 1
    with pytest.raises(Exception, match="misspelt"):
        validate(manifest)


def test_by_default_nothing_needs_an_operator():
    kinds = {manifest["kind"] for manifest in render("minimal")}
    assert kinds == {"ConfigMap", "Deployment", "PodDisruptionBudget", "Service"}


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


@pytest.mark.parametrize(
    ("values", "requested"),
    [
        ({}, "1Gi"),
        ({"labelWait": "7d"}, "10Gi"),
        ({"settings": {"labels_topic": "chargebacks"}}, "10Gi"),
        ({"disk": {"size": "80Gi"}}, "80Gi"),
    ],
)
def test_both_pods_ask_for_the_disk_that_records_wait_on(values, requested):
    manifests = render("replay", **values)
    for kind in ("Deployment", "Job"):
        pod = pod_of(manifests, kind)["spec"]
        [container] = pod["containers"]
        folder = {each["name"]: each.get("value") for each in container["env"]}["TMPDIR"]
        [name] = [each["name"] for each in container["volumeMounts"] if each["mountPath"] == folder]
        assert {"name": name, "emptyDir": {}} in pod["volumes"]
        assert container["resources"]["requests"]["ephemeral-storage"] == requested
        assert container["resources"]["requests"]["memory"]


def test_a_storage_class_or_a_figure_of_the_users_own_replaces_that_request():
    def resources(example, **values):
        return pod_of(render(example, **values))["spec"]["containers"][0]["resources"]

    own = {"ephemeral-storage": "500Mi"}
    assert own.items() <= resources("minimal", resources={"requests": own})["requests"].items()
    assert "ephemeral-storage" not in resources("minimal", resources={"limits": own})["requests"]
    assert "ephemeral-storage" not in resources("labels")["requests"]
    claim = pod_of(render("labels"))["spec"]["volumes"][0]["ephemeral"]["volumeClaimTemplate"]
    assert claim["spec"]["resources"] == {"requests": {"storage": "30Gi"}}


@pytest.mark.parametrize(("wait", "days"), [("", 7), ("7d", 14), ("1.5d", 8.5)])
def test_a_replay_by_default_learns_a_week_of_records(wait, days):
    job = pod_of(render("minimal", labelWait=wait, replay=REPLAY), "Job")["spec"]["containers"][0]
    [start], now = re.findall("--from=(.*)", "\n".join(job["args"])), datetime.now(UTC)
    assert parse_point(start, now) == now - timedelta(days)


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


def test_every_value_for_the_pod_reaches_it():
    fields = {
        "serviceAccountName": "drift",
        "priorityClassName": "high",
        "nodeSelector": {"pool": "ml"},
        "tolerations": [{"key": "ml", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {}},
        "topologySpreadConstraints": [
            {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
        ],
    }
    volume, mount = {"name": "token", "emptyDir": {}}, {"name": "token", "mountPath": "/token"}
    variable = {"name": "TZ", "value": "UTC"}
    manifests = render(
        "replay",
        **fields,
        image={"repository": "example.com/drift", "tag": "7", "pullSecrets": ["pull"]},
        podLabels={"team": "risk"},
        podAnnotations={"note": "yes"},
        extraEnv=[variable],
        extraVolumes=[volume],
        extraVolumeMounts=[mount],
    )
    for kind in ("Deployment", "Job"):
        validate(one(manifests, kind))
        about, pod = pod_of(manifests, kind)["metadata"], pod_of(manifests, kind)["spec"]
        [container] = pod["containers"]
        assert {name: pod[name] for name in fields} == fields
        assert (about["labels"]["team"], about["annotations"]["note"]) == ("risk", "yes")
        assert pod["imagePullSecrets"] == [{"name": "pull"}]
        assert container["image"] == "example.com/drift:7"
        assert variable in container["env"]
        assert volume in pod["volumes"]
        assert mount in container["volumeMounts"]


def test_selectors_find_the_workers_and_not_the_replay():
    manifests = render("replay", serviceMonitor={"enabled": True})
    worker, replay = (pod_of(manifests, k)["metadata"]["labels"] for k in ("Deployment", "Job"))
    service = one(manifests, "Service")
    for selector in (
        service["spec"]["selector"],
        one(manifests, "Deployment")["spec"]["selector"]["matchLabels"],
        one(manifests, "PodDisruptionBudget")["spec"]["selector"]["matchLabels"],
    ):
        assert selector.items() <= worker.items()
        assert not selector.items() <= replay.items()
    monitor = one(manifests, "ServiceMonitor")["spec"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


def test_another_range_is_another_job():
    week, offsets = (one(render("replay", replay={"from": at}), "Job") for at in ("7d", 5_000_000))
    assert week["metadata"]["name"] != offsets["metadata"]["name"]
    assert "--from=5000000" in offsets["spec"]["template"]["spec"]["containers"][0]["args"]


def test_any_release_name_gives_legal_names_and_labels_of_its_own():
    releases = ["2024-payments", "pay.ments", "pay-ments", "2024", "1.5", "true", "1cmdrift"]
    releases += ["r" * 52 + "a", "r" * 52 + "b", "9" * 53, "r" * 39 + "." + "r" * 13]
    every_kind = {
        "replay": REPLAY,
        "serviceAccountAnnotations": {"role": "drift"},
        "keda": {"enabled": True},
    }
    services = set()
    for release in releases:
        manifests = render("monitored", release=release, **every_kind)
        pods = [pod_of(manifests, kind) for kind in ("Deployment", "Job")]
        containers = [pod["spec"]["containers"][0] for pod in pods]
        for named in [manifest["metadata"] for manifest in manifests] + containers:
            assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", named["name"])  # DNS-1035
        for labels in (each["metadata"]["labels"] for each in manifests + pods):
            assert labels["app.kubernetes.io/instance"] == release
            assert all(re.fullmatch(r"\w([-\w.]{0,61}\w)?", value) for value in labels.values())
        service = one(manifests, "Service")["metadata"]["name"]
        down = alerts(one(manifests, "PrometheusRule")["spec"])["CmdriftDown"]
        assert f'job="{service}"' in down["expr"]
        services.add(service)
    assert len(services) == len(releases)


@pytest.mark.parametrize(
    ("release", "name"),
    [
        ("risk", "risk-cmdrift"),
        ("cmdrift-2", "cmdrift-2"),
        ("r" * 39, "r" * 39 + "-cmdrift"),
        ("r" * 45 + ".a", "r" * 40 + "-8423a6"),
    ],
)
def test_a_name_that_was_always_legal_stays(release, name):
    assert {each["metadata"]["name"] for each in render("minimal", release=release)} == {name}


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


def test_the_rules_and_dashboard_come_from_their_one_source():
    manifests = render("monitored")
    source = alerts(yaml.safe_load(RULES.read_text()))
    rendered = alerts(one(manifests, "PrometheusRule")["spec"])
    assert source.keys() - rendered.keys() == {"CmdriftUserAccuracyDrop"}
    for name, rule in rendered.items():
        release = 'job="risk-cmdrift", namespace="ml"'
        assert rule["expr"] == source[name]["expr"].replace('job="cmdrift"', release)
        assert rule["annotations"]["runbook_url"].startswith("https://wiki.example.com/cmdrift#")
        assert (rule["labels"]["team"], rule["labels"]["namespace"]) == ("risk", "ml")
    lag, old = rendered["CmdriftLag"], rendered["CmdriftCheckpointOld"]
    assert (lag["for"], lag["labels"]["severity"]) == ("30m", "critical")
    assert old["labels"]["severity"] == "warning"
    assert files_of(manifests)["cmdrift.json"] == DASHBOARD.read_text()
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert schema["definitions"]["alert"]["enum"] == list(source)


def test_the_chart_names_the_packages_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]
