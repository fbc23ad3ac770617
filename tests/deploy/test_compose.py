"""The Compose file validates, and its parts refer to one another."""

import re
import tomllib
from pathlib import Path, PurePosixPath

import yaml

from cmdrift_worker.cli.main import main
from cmdrift_worker.settings.worker import WorkerSettings
from tests.deploy.chart import DASHBOARD
from tests.deploy.stack import compose_services, mounts


def test_it_validates_with_ports_on_loopback_and_files_that_exist():
    services = compose_services().values()
    assert {port["host_ip"] for each in services for port in each.get("ports", [])} == {"127.0.0.1"}
    volumes = [volume for each in services for volume in each.get("volumes", [])]
    for volume in volumes:
        if volume["type"] == "bind":
            assert Path(volume["source"]).is_file()
            assert volume["read_only"]
    for build in (each["build"] for each in services if "build" in each):
        assert Path(build["context"], build["dockerfile"]).is_file()


def test_kafka_keeps_its_defaults_but_for_addresses_and_replicas():
    needed = "NODE_ID|ROLES|VOTERS|LISTENER|LOG_DIRS|REPLICATION_FACTOR|MIN_ISR"
    assert not [n for n in compose_services()["kafka"]["environment"] if not re.search(needed, n)]


def test_the_producer_and_the_worker_meet_on_the_topics():
    services, files = compose_services(), mounts("worker")

    def flags_of(service):
        name, *flags = services[service]["command"]
        for target, source in files.items():
            flags = [flag.replace(target, str(source)) for flag in flags]
        return main.get_command(None, name).make_context(name, flags).params

    producer, worker = flags_of("producer"), flags_of("worker")
    settings = tomllib.loads(worker["config_file"].read_text())
    [broker] = settings["brokers"]
    assert (producer["brokers"], producer["topic"]) == (((broker,),), settings["topic"])
    assert producer["payments"] and producer["labels_topic"] == settings["labels_topic"]
    made = {services[name]["command"][0] for name in services["worker"]["depends_on"]}
    assert made == {f"--topic={settings[name]}" for name in ("topic", "labels_topic")}
    assert f"//{broker}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_only_notify_gets_the_webhook_and_it_has_the_workers_settings(monkeypatch):
    monkeypatch.setenv("CMDRIFT_WEBHOOK_URL", "hunter2")
    services = compose_services()
    assert [name for name in services if "hunter2" in str(services[name])] == ["notify"]
    assert services["notify"]["command"][1] in services["worker"]["command"]
    assert mounts("notify") == mounts("worker")


def test_records_wait_on_a_disk():
    worker = compose_services()["worker"]
    assert "tmpfs" not in worker
    assert {each["target"]: each["type"] for each in worker["volumes"]}["/tmp"] == "volume"


def test_grafana_is_provisioned_with_the_dashboard_and_the_prometheus_that_scrapes_the_worker():
    files = mounts("grafana")
    provisioned = {
        PurePosixPath(target).parent.name: yaml.safe_load(source.read_text())
        for target, source in files.items()
        if "/provisioning/" in target
    }
    folder = provisioned["dashboards"]["providers"][0]["options"]["path"]
    assert files[f"{folder}/cmdrift.json"] == DASHBOARD.resolve()
    [source] = provisioned["datasources"]["datasources"]
    config = yaml.safe_load(mounts("prometheus")["/etc/prometheus/prometheus.yml"].read_text())
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]
    [targets] = config["scrape_configs"][0]["static_configs"]
    assert targets == {"targets": [f"worker:{WorkerSettings().http_port}"]}
