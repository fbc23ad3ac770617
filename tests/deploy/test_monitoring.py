"""The dashboard and the alerts, on a real Prometheus that scrapes a real worker on Apache Kafka."""

import json
import re
import tomllib
from itertools import islice
from string import Template

import yaml

from deploy.dashboard.__main__ import build
from tests.deploy.chart import DASHBOARD, RULES, alerts
from tests.deploy.stack import mounts, prometheus
from tests.deploy.tools import program, run
from tests.kafka.apache import wait_for
from tests.kafka.test_commands import cmdrift
from tests.kafka.traffic import Pipe, flipping
from tests.kafka.workers import Worker
from tests.replay.test_replay_harm import new_market

BOARD = json.loads(DASHBOARD.read_text())
AUC = "score_roc_auc_ratio"
ANNOTATIONS = {each["name"]: each["expr"] for each in BOARD["annotations"]["list"]}
QUERIES = [target["expr"] for panel in BOARD["panels"] for target in panel.get("targets", [])]


def with_own_model(records):
    for record in map(json.loads, records):
        theirs = {"prediction": int(record["features"]["x1"] > 0.5), "score": 0.4}
        yield json.dumps(record | theirs).encode()


def test_the_dashboard_file_is_what_the_sdk_builds():
    assert build() == BOARD, "Run: python -m deploy.dashboard"


def test_every_panel_gets_data_and_a_drift_fires_the_alert(kafka, tmp_path):
    program("prometheus")
    pipe = Pipe(kafka.address, kafka.create_topic(), window=300)
    records = with_own_model(flipping(period=1500))

    def filled(query):
        variables = {"topic": pipe.topic, "stream": ".*", "__rate_interval": "5m"}
        return Template(query).substitute(variables)

    def feed(rows):
        pipe.send(rows)
        pipe.wait_caught_up(worker)
        read, total = "sum(cmdrift_records_read_total offset 1s)", pipe.ends()[0]
        wait_for(lambda: server.numbers(read) == [total], "scrapes of those records")

    with pipe.worker("--score=score") as worker, prometheus(tmp_path, worker.port) as server:
        worker.wait_ready()
        feed(islice(records, 1400))
        assert server.firing() == []
        assert server.numbers(filled(ANNOTATIONS["Changes"])) == [0]

        feed([*islice(records, 1400), b"not JSON"])
        [alert] = wait_for(server.firing, "the alert", timeout=30)
        assert alert["labels"]["alertname"] == "CmdriftConceptChange"
        assert alert["labels"]["topic"] == pipe.topic
        assert max(server.numbers(filled(ANNOTATIONS["Changes"]))) >= 1

        assert server.numbers(filled(ANNOTATIONS["Harmful extensions"]))[0] == 0
        feed(json.dumps(m | {"score": 0.4}).encode() for m in list(new_market(True))[-400:])
        wait_for(lambda: len(server.firing()) == 2, "the warning", timeout=30)
        assert {
            each["labels"]["alertname"]: each["labels"]["severity"] for each in server.firing()
        } == {"CmdriftConceptChange": "critical", "CmdriftHarmfulExtension": "warning"}

        feed(
            json.dumps(json.loads(each) | {"label": None}).encode() for each in islice(records, 30)
        )
        wait_for(lambda: server.numbers('cmdrift_score_rows{scope="estimate"}'), "an estimate")
        queries = [*QUERIES, *ANNOTATIONS.values()]
        empty = "\n".join(query for query in queries if not server.numbers(filled(query)))
        # The last region holds one class alone, the target is no number, and no field broke.
        names = re.findall(r"cmdrift_(\w+)", empty)
        assert names == ["input_episodes_total", "rmse", "user_rmse", "mae", "user_mae", AUC]
        assert 'scope="region"' in empty
        assert all(f"# TYPE cmdrift_{name} " in worker.get("/metrics")[1] for name in names)
        for variable in BOARD["templating"]["list"][1:]:
            found = re.fullmatch(r"label_values\((.+), (\w+)\)", filled(variable["query"]))
            options = server.ask(f"label/{found[2]}/values", **{"match[]": found[1]})
            assert options == {"topic": [pipe.topic], "stream": ["0"]}[variable["name"]]

        # A misspelt name or label would give no data and no error: an alert that never fires.
        for rule in alerts(yaml.safe_load(RULES.read_text())).values():
            selectors = re.findall(r"\w+{.*?}", rule["expr"])
            assert [selector for selector in selectors if not server.numbers(selector)] == []
        groups = server.ask("rules")["groups"]
        assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}

        run(program("promtool"), "check", "metrics", input=worker.get("/metrics")[1])


def test_composes_payments_join_and_fire_only_the_change_alert(kafka, tmp_path):
    program("prometheus")
    config = mounts("worker")["/etc/cmdrift/worker.toml"]
    settings = tomllib.loads(config.read_text())
    topic = settings["topic"]
    produce = ["produce", "--payments", "--config", config, "--brokers", kafka.address]
    # In two runs, as when the producer's container restarts.
    sent = "".join(cmdrift(*produce, "--partitions", 3, "--rows", n) for n in (16_000, 9000))
    labels = sum(int(n.replace(",", "")) for n in re.findall(r"([\d,]+) labels", sent))

    with (
        Worker(kafka.address, topic, "--config", config, "--checkpoint-interval", 0.2) as worker,
        prometheus(tmp_path, worker.port) as server,
    ):

        def total(series):
            return sum(server.numbers(f"cmdrift_{series}"))

        worker.wait(lambda: total("records_read_total") == 25_000, "the records")
        repeats = total('records_total{outcome="repeat"}')  # the last labels of the first run
        assert repeats < 5
        assert total("joined_labels_total") == labels - repeats > 500
        assert total("dead_letters_total") == total('records_total{outcome="late_label"}') == 0
        assert total("label_wait_seconds") == 7 * 86_400
        assert total('episodes_total{kind="change", status="confirmed"}') == 1
        assert total("default_labels_total") > 15_000
        assert 7000 < total("waiting_records") < 8000
        worker.wait(lambda: total("waiting_bytes") > 0, "a snapshot")
        [alert] = wait_for(server.firing, "the alert", timeout=30)
        assert alert["labels"]["alertname"] == "CmdriftConceptChange"

        # Heartbeats go on while the topic is idle. They must not look like lag or unsaved work.
        for series in ("consumer_lag_records", "relay_lag_messages", "checkpoint_age_seconds"):
            worker.wait(lambda series=series: total(series) == 0, f"no {series}")
