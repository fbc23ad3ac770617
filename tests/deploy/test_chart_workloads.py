"""The pods that the chart renders: their disks, their options, and the replay's range."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from cmdrift_worker.settings.replay import parse_point
from tests.deploy.chart import (
    REPLAY,
    one,
    pod_of,
    render,
    validate,
)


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
