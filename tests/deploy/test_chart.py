"""What the Helm chart renders, and what it refuses."""

import importlib
import json
import tomllib

import kubernetes_validate
import pytest
import yaml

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
from worker.kafka.settings import Topics
from worker.options import all_settings, convert, variable_of

CUSTOM_RESOURCES = {
    "keda.sh/v1alpha1": "cloudcoil.models.keda.v1alpha1",
    "monitoring.coreos.com/v1": "cloudcoil.models.prometheus_operator.v1",
}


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
    declared, table = all_settings(), tomllib.loads(files_of(manifests)["cmdrift.toml"])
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
    known = {variable_of(name) + end for name in all_settings() for end in ("", "_FILE")}
    variables = {entry["name"] for entry in pod_of(manifests)["spec"]["containers"][0]["env"]}
    assert variables - known == {"CMDRIFT_CONFIG"}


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


def test_a_changed_setting_restarts_the_workers_and_a_replay_does_not():
    before = pod_of(render("minimal"))
    assert pod_of(render("minimal", settings={"log_level": "debug"})) != before
    assert pod_of(render("minimal", replay={"enabled": True, "existingClaim": "out"})) == before


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"kafka": {"brokers": []}}, "Set kafka.brokers"),
        ({"kafka": {"topic": ""}}, "Set kafka.topic"),
        ({"kafka": {"brokers": ["ssl://kafka:9093"]}}, "/kafka/brokers|kafka.brokers"),
        ({"kafka": {"topik": "payments"}}, "topik"),
        ({"kafka": {"sasl": {"existingSecret": "login"}}}, "needs kafka.securityProtocol"),
        ({"kafka": {"ca": {"existingSecret": "ca"}}}, "need kafka.securityProtocol"),
        ({"registry": {"url": "https://user:word@registry"}}, "/registry/url|registry.url"),
        ({"settings": {"topic": "other"}}, "settings.topic has a value of its own"),
        ({"replay": {"enabled": True}}, "Set replay.existingClaim"),
        ({"prometheusRule": {"disabled": ["CmdriftLags"]}}, "disabled"),
        *[
            ({"settings": {name: "hunter2"}}, "would show in a ConfigMap")
            for name, declared in all_settings().items()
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


def test_the_longest_release_names_stay_legal_and_apart():
    first, second = (
        {m["metadata"]["name"] for m in render("replay", release="r" * 52 + end)} for end in "ab"
    )
    assert max(map(len, first)) <= 63
    assert not first & second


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
    }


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
