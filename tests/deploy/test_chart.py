"""The chart as a whole: valid manifests, legal names, and one source for rules and versions."""

import json
import re
import tomllib

import pytest
import yaml

from cmdrift_worker.settings.options import ALL_SETTINGS, variable_of
from tests.deploy.chart import (
    CHART,
    DASHBOARD,
    EXAMPLES,
    REPLAY,
    RULES,
    alerts,
    files_of,
    one,
    pod_of,
    render,
    settings_of,
    validate,
    values_of,
)
from tests.deploy.tools import ROOT, program, run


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
