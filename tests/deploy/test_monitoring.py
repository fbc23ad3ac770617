"""The dashboard and the alerts, on a real Prometheus that scrapes a real worker on Apache Kafka."""

import json
import re
from itertools import islice
from string import Template

import yaml

from deploy.dashboard.__main__ import build
from tests.deploy.chart import DASHBOARD, RULES, alerts
from tests.deploy.stack import prometheus
from tests.deploy.tools import program, run
from tests.kafka.apache import wait_for
from tests.kafka.traffic import Pipe, flipping
from tests.replay.test_replay_harm import new_market

BOARD = json.loads(DASHBOARD.read_text())
ANNOTATIONS = {each["name"]: each["expr"] for each in BOARD["annotations"]["list"]}
QUERIES = [target["expr"] for panel in BOARD["panels"] for target in panel.get("targets", [])]


def with_own_model(records):
    for record in map(json.loads, records):
        yield json.dumps(record | {"prediction": int(record["features"]["x1"] > 0.5)}).encode()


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

    with pipe.worker() as worker, prometheus(tmp_path, worker.port) as server:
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
        feed(json.dumps(message).encode() for message in list(new_market(True))[-400:])
        wait_for(lambda: len(server.firing()) == 2, "the warning", timeout=30)
        assert {
            each["labels"]["alertname"]: each["labels"]["severity"] for each in server.firing()
        } == {"CmdriftConceptChange": "critical", "CmdriftHarmfulExtension": "warning"}

        queries = [*QUERIES, *ANNOTATIONS.values()]
        assert [query for query in queries if not server.numbers(filled(query))] == []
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
