"""The chart's pod for `cmdrift notify`."""

import pytest

from tests.deploy.chart import one, pod_of, render, validate


def test_it_alone_gets_the_webhook_and_the_workers_stay_as_they_were():
    values = {"extraEnv": [{"name": "TZ", "value": "UTC"}], "disk": {"storageClass": "fast"}}
    manifests = render("notify", **values)
    notify = one(manifests, "Notify")
    assert [each for each in manifests if each is not notify] == render("minimal", **values)
    validate(notify)
    pod, selector = pod_of(manifests, "Notify"), one(manifests, "Service")["spec"]["selector"]
    assert not selector.items() <= pod["metadata"]["labels"].items()
    assert {"name": "tmp", "emptyDir": {}} in pod["spec"]["volumes"]
    assert values["extraEnv"][0] in pod["spec"]["containers"][0]["env"]


def test_it_links_to_the_alerts_runbook():
    manifests = render("monitored", notify={"enabled": True, "existingSecret": "hook"})
    args = pod_of(manifests, "Notify")["spec"]["containers"][0]["args"]
    assert args == ["notify", "--runbook-url=https://wiki.example.com/cmdrift"]


@pytest.mark.parametrize(
    ("notify", "cause"),
    [
        ({"existingSecret": ""}, "Set notify.existingSecret"),
        ({"existingSecret": "https://example.com/hook"}, "existingSecret"),
        ({"args": ["--webhook-url=https://example.com/hook"]}, "would show the webhook's URL"),
    ],
)
def test_the_url_comes_from_a_secret_or_not_at_all(notify, cause):
    with pytest.raises(AssertionError, match=cause):
        render("notify", notify=notify)
