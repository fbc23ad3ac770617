"""Renders the Helm chart, and reads what it renders."""

import importlib
import json
import tomllib

import kubernetes_validate
import yaml

import cmdrift_worker.cli.main  # noqa: F401 (its commands fill ALL_SETTINGS)
from cmdrift_worker.settings.options import ALL_SETTINGS, convert
from tests.deploy.tools import ROOT, program, run

CHART = ROOT / "helm/cmdrift"
RULES = CHART / "files/alerts.yaml"
DASHBOARD = CHART / "files/dashboard.json"
EXAMPLES = sorted(path.name.removesuffix("-values.yaml") for path in CHART.glob("ci/*"))
CUSTOM_RESOURCES = {
    "keda.sh/v1alpha1": "cloudcoil.models.keda.v1alpha1",
    "monitoring.coreos.com/v1": "cloudcoil.models.prometheus_operator.v1",
}

REPLAY = {"enabled": True, "existingClaim": "out"}


def values_of(example):
    return CHART / f"ci/{example}-values.yaml"


def render(example, release="risk", **values):
    """The manifests of an example, with `values` laid over it."""
    command = [program("helm"), "template", release, CHART, "--namespace", "ml"]
    text = run(*command, "-f", values_of(example), "-f", "-", input=json.dumps(values))
    return list(yaml.safe_load_all(text))


def one(manifests, kind):
    """The kind Notify stands for that Deployment, and Deployment for the workers'."""

    def kind_of(manifest):
        return "Notify" if manifest["metadata"]["name"].endswith("-notify") else manifest["kind"]

    [found] = [manifest for manifest in manifests if kind_of(manifest) == kind]
    return found


def files_of(manifests):
    """The data of all ConfigMaps."""
    maps = [manifest["data"] for manifest in manifests if manifest["kind"] == "ConfigMap"]
    return {name: text for data in maps for name, text in data.items()}


def alerts(rules):
    return {rule["alert"]: rule for group in rules["groups"] for rule in group["rules"]}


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
