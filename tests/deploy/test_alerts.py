"""Rule tests, run by promtool. Each states every alert that fires, so none may fire unasked.

Series are in promtool's notation, one sample a minute: `5+2x3` is 5 7 9 11, `_` is no sample.
"""

import re

import pytest
import yaml

from tests.deploy.chart import RULES, alerts, one, render
from tests.deploy.tools import ROOT, program, run

OPENED = 'episodes_total{kind="change",status="opened"}'
CONFIRMED = 'episodes_total{kind="change",status="confirmed"}'
HARMFUL = 'harmful_extensions_total{status="opened"}'
APPLIED = 'records_total{outcome="applied"}'
HEALTHY = {
    "records_read_total": "0+300000x120",  # 5,000 a second
    APPLIED: "0+300000x120",
    "input_bytes_total": "0+30000000x120",
    "waiting_records": "0x120",
    'dead_letters_total{cause="bad_feature"}': "0+30x120",
    "lost_offsets_total": "0x120",
    "consumer_lag_records": "2500x120",
    "checkpoint_age_seconds": "3x120",
    "accuracy_ratio": "0.9x120",
    "user_accuracy_ratio": "0.8x120",
    OPENED: "0+3x120",  # one in 100,000 rows
    CONFIRMED: "0x120",
    HARMFUL: "0x120",
}
IDLE = {name: "0x120" for name in HEALTHY if name.endswith(("_total", "}", "_records"))}
STOPPED = "0+1000x9 10000x110"


def series(name, values, **labels):
    metric, _, own = name.rstrip("}").partition("{")
    pairs = [own, *(f'{key}="{value}"' for key, value in labels.items())]
    return {"series": f"{metric}{{{','.join(filter(None, pairs))}}}", "values": values}


def partition(changes=None, number=0, instance="a", topic="payments", healthy=HEALTHY):
    place = {"job": "cmdrift", "instance": instance, "topic": topic, "partition": number}
    return [series(f"cmdrift_{n}", v, **place) for n, v in (healthy | (changes or {})).items()]


def worker(instance="a", topic="payments", ready="1x120", up="1x120", started="-86400x120"):
    place = {"job": "cmdrift", "instance": instance}
    return [
        series("cmdrift_ready", ready, topic=topic, **place),
        series("up", up, **place),
        series("process_start_time_seconds", started, **place),
    ]


@pytest.fixture
def expect(tmp_path):
    """Check what fires at each minute named: `Alert` on payments, or `Alert:topic`."""

    def check(inputs, by_minute, rules=RULES, **more):
        def sample(text):
            name, separator, topic = text.partition(":")
            labels = f'alertname="Cmdrift{name}",topic="{topic if separator else "payments"}"'
            return {"labels": "{" + labels.replace(',topic=""', "") + "}", "value": 1}

        query = 'count by (alertname, topic) (ALERTS{alertstate="firing"})'
        checks = [
            {"expr": query, "eval_time": f"{at}m", "exp_samples": list(map(sample, firing.split()))}
            for at, firing in by_minute.items()
        ]
        test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks, **more}
        path = tmp_path / "test.yaml"
        path.write_text(yaml.safe_dump({"rule_files": [str(rules)], "tests": [test]}))
        assert "SUCCESS" in run(program("promtool"), "test", "rules", path)

    return check


SILENT = dict.fromkeys(range(120), "")
CHANGE = {CONFIRMED: "0x19 1x100"}
CHANGE_FIRES = {19: ""} | dict.fromkeys(range(20, 48), "ConceptChange") | {55: ""}

CASES = {
    "36 million stable rows with their false alarms": ({}, SILENT),
    "ten times the false alarms": ({OPENED: "0+30x120"}, SILENT),
    "confirmed extensions": (
        {'episodes_total{kind="extension",status="confirmed"}': "0+1x120"},
        SILENT,
    ),
    "one harmful extension": (
        {HARMFUL: "0x19 1x100"},
        {19: ""} | dict.fromkeys(range(20, 48), "HarmfulExtension") | {55: ""},
    ),
    "an extension that turns harmful later": (
        {'harmful_extensions_total{status="closed"}': "0x19 1x100"},
        {19: "", 20: "HarmfulExtension"},
    ),
    "harmful extensions of a former run": ({HARMFUL: "4x19 0x100"}, SILENT),
    "an idle topic": (IDLE, SILENT),
    "one confirmed change": (CHANGE, CHANGE_FIRES),
    "one change at 50,000 rows a second": (CHANGE | {OPENED: "0+30x120"}, CHANGE_FIRES),
    "one change and no false alarm": (CHANGE | {OPENED: "0x19 1x100"}, CHANGE_FIRES),
    "a counter that starts again": ({CONFIRMED: "4x19 0x100"}, SILENT),
    "accuracy falls and stays down": (
        {"accuracy_ratio": "0.9x59 0.8x60"},
        {70: "", 85: "AccuracyDrop"},
    ),
    "accuracy dips and is repaired": ({"accuracy_ratio": "0.9x59 0.5x2 0.9x57"}, SILENT),
    "accuracy is low but steady": ({"accuracy_ratio": "0.55x120"}, SILENT),
    "the user's model falls": (
        {"user_accuracy_ratio": "0.8x59 0.6x60"},
        {70: "", 85: "UserAccuracyDrop"},
    ),
    "2% are dead letters": (
        {'dead_letters_total{cause="bad_feature"}': "0+6000x120"},
        {9: "", 15: "DeadLetters"},
    ),
    "10% of labels never come": (
        {'dead_letters_total{cause="label_expired"}': "0+30000x120", "waiting_records": "9000x120"},
        SILENT,
    ),
    "labels stop": (
        {APPLIED: STOPPED, "waiting_records": "10000x120"},
        {35: "", 45: "NoLabels"},
    ),
    "a slow warm-up": ({APPLIED: "0x120", "waiting_records": "0+0.8x120"}, SILENT),
    "retention overtakes the worker": (
        {"lost_offsets_total": "0x39 700x80"},
        {39: "", 40: "RecordsLost", 75: ""},
    ),
    "retention overtook it before the first scrape": (
        {"lost_offsets_total": "700x120"},
        {1: "RecordsLost", 35: ""},
    ),
    "the backlog grows": ({"consumer_lag_records": "0+100000x120"}, {24: "", 28: "Lag"}),
    "a burst is worked off": ({"consumer_lag_records": "0x9 2400000-300000x8 0x100"}, SILENT),
    "reading stops": (
        dict.fromkeys(("records_read_total", "input_bytes_total", APPLIED), STOPPED)
        | {'dead_letters_total{cause="bad_feature"}': "0x120"},
        {15: "", 22: "Stalled"},
    ),
    "only tombstones arrive": (
        IDLE | {"input_bytes_total": "0+100x120", "consumer_lag_records": "5x120"},
        SILENT,
    ),
    "checkpoints fail": ({"checkpoint_age_seconds": "0+60x120"}, {12: "", 14: "CheckpointOld"}),
}


@pytest.mark.parametrize("case", CASES)
def test_one_partition(expect, case):
    changes, by_minute = CASES[case]
    expect(worker() + partition(changes), by_minute)


def test_one_drift_on_twelve_partitions_pages_once_and_only_for_its_topic(expect):
    inputs = worker("other", "clicks") + partition(instance="other", topic="clicks")
    for number in range(12):
        late = 19 + 2 * number
        inputs += worker(f"w{number}")
        counts = {OPENED: "0+1x120", CONFIRMED: f"0x{late} 1x{119 - late}"}
        inputs += partition(counts, number, f"w{number}")
    page = {
        "exp_labels": {"topic": "payments", "severity": "critical"},
        "exp_annotations": {
            "summary": "The labels' meaning changed on payments.",
            "runbook_url": "docs/runbook.md#cmdriftconceptchange",
        },
    }
    expect(
        inputs,
        {19: ""} | dict.fromkeys(range(20, 70), "ConceptChange") | {75: ""},
        alert_rule_test=[
            {"eval_time": "45m", "alertname": "CmdriftConceptChange", "exp_alerts": [page]}
        ],
    )


def test_at_a_million_rows_a_second_chance_is_silent_and_a_drift_is_not(expect):
    """40 partitions. Chance confirms 1 false alarm in 1,000; at minute 100 all of them drift."""
    inputs = worker()
    for number in range(40):
        chance = [round(0.015 * minute + number / 40 - 0.49) for minute in range(121)]
        confirmed = " ".join(str(n + (minute >= 100)) for minute, n in enumerate(chance))
        inputs += partition(number=number, healthy={OPENED: "0+15x120", CONFIRMED: confirmed})
    expect(inputs, dict.fromkeys(range(100), "") | {100: "ConceptChange"})


@pytest.mark.parametrize(
    ("process", "firing"),
    [
        ({"up": "_x20 1x100", "started": "_x20 1190x100"}, "ConceptChange HarmfulExtension"),
        ({}, "ConceptChange HarmfulExtension"),
        ({"up": "_x20 1x100", "started": "_x20 -86400x100"}, ""),
        ({"up": "0x19 1x100", "started": "_x20 -86400x100"}, ""),
    ],
    ids=["a new worker", "a partition that moved here", "a new Prometheus", "failed scrapes"],
)
def test_drift_counted_before_the_first_scrape(expect, process, firing):
    counters = partition(healthy=dict.fromkeys((OPENED, CONFIRMED, HARMFUL), "_x20 1x100"))
    expect(worker(**process) + counters, {19: "", 22: firing, 60: ""})


@pytest.mark.parametrize(
    ("inputs", "by_minute"),
    [
        (worker(ready="1x9 stale"), {18: "", 21: "Down"}),
        (worker(ready="1x9 0x110"), {18: "", 21: "Down"}),
        (worker(ready="1x9 0x4 1x105"), SILENT),
        (worker(ready="1x9 stale") + worker("b"), SILENT),
        (worker(ready="1x9 stale") + worker("b", "clicks"), {21: "Down"}),
        ([series("up", "0x120", job="cmdrift")], {9: "", 11: "Down:"}),
        (worker(started="-900x9 600x110"), SILENT),
        (worker(started="-900x9 600x2 780x2 960x104"), {15: "", 16: "Restarting", 50: ""}),
    ],
    ids=[
        "gone",
        "not ready",
        "a recovery",
        "one of two is gone",
        "one topic of two",
        "never up",
        "one restart",
        "a crash loop",
    ],
)
def test_workers(expect, inputs, by_minute):
    expect(inputs, by_minute)


def test_the_charts_rules_fire_for_their_own_release_only(expect, tmp_path):
    rules = tmp_path / "rendered.yaml"
    manifests = render("monitored")
    rules.write_text(yaml.safe_dump(one(manifests, "PrometheusRule")["spec"]))
    job, inputs = one(manifests, "Service")["metadata"]["name"], []
    for namespace, topic in (("ml", "payments"), ("staging", "clicks")):
        for each in worker(topic, topic) + partition(CHANGE, instance=topic, topic=topic):
            scraped = f'job="{job}",namespace="{namespace}"'
            inputs.append(each | {"series": each["series"].replace('job="cmdrift"', scraped)})
    expect(inputs, CHANGE_FIRES, rules)


def test_every_selector_names_the_job_so_that_the_chart_can_scope_it():
    for rule in alerts(yaml.safe_load(RULES.read_text())).values():
        assert not re.findall(r'\b(?:cmdrift_\w+|process_\w+|up)\b(?!{job="cmdrift")', rule["expr"])


def test_of_the_models_alerts_only_a_confirmed_change_is_critical():
    model, *_ = yaml.safe_load(RULES.read_text())["groups"]
    levels = {rule["alert"]: rule["labels"]["severity"] for rule in model["rules"]}
    assert levels.pop("CmdriftConceptChange") == "critical"
    assert levels["CmdriftHarmfulExtension"] == "warning" and set(levels.values()) == {"warning"}


def test_each_alert_has_its_entry_in_the_runbook():
    rules = alerts(yaml.safe_load(RULES.read_text()))
    entries = re.findall(r"^## (Cmdrift\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert entries == list(rules)
    for name, rule in rules.items():
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{name.lower()}"
