"""Renders the Helm chart."""

import json

import yaml

from tests.deploy.tools import ROOT, program, run

CHART = ROOT / "helm/cmdrift"
RULES = CHART / "files/alerts.yaml"
DASHBOARD = CHART / "files/dashboard.json"
EXAMPLES = sorted(path.name.removesuffix("-values.yaml") for path in CHART.glob("ci/*"))


def values_of(example):
    return CHART / f"ci/{example}-values.yaml"


def render(example, release="risk", **values):
    """The manifests of an example, with `values` laid over it."""
    command = [program("helm"), "template", release, CHART, "--namespace", "ml"]
    text = run(*command, "-f", values_of(example), "-f", "-", input=json.dumps(values))
    return list(yaml.safe_load_all(text))


def one(manifests, kind):
    [found] = [manifest for manifest in manifests if manifest["kind"] == kind]
    return found


def files_of(manifests):
    """The data of all ConfigMaps."""
    maps = [manifest["data"] for manifest in manifests if manifest["kind"] == "ConfigMap"]
    return {name: text for data in maps for name, text in data.items()}


def alerts(rules):
    return {rule["alert"]: rule for group in rules["groups"] for rule in group["rules"]}
