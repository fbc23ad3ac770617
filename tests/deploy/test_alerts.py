"""Rule tests, run by promtool. Each states every alert that fires, so none may fire unasked.

Series are in promtool's notation, one sample a minute: `5+2x3` is 5 7 9 11, `_` is no sample.
"""

import re
from itertools import accumulate, pairwise

import pytest
import yaml

from tests.deploy.chart import RULES, alerts, one, render
from tests.deploy.tools import ROOT, program, run

OPENED = 'episodes_total{kind="change",status="opened"}'
CONFIRMED = 'episodes_total{kind="change",status="confirmed"}'
HARMFUL = 'harmful_extensions_total{status="opened"}'
APPLIED = 'records_total{outcome="applied"}'
TOMBSTONES = 'records_total{outcome="tombstone"}'
LATE = 'records_total{outcome="late_label"}'
ORPHANS = 'dead_letters_total{cause="orphan_label"}'
EXPIRED = 'dead_letters_total{cause="label_expired"}'
JOINED, DEFAULTS = "joined_labels_total", "default_labels_total"
AUC, LOG_LOSS = 'score_roc_auc_ratio{scope="latest"}', 'score_log_loss{scope="latest"}'
POSITIVES = 'score_positive_rows{scope="latest"}'
BEST_ESTIMATE = 'score_roc_auc_ratio{scope="estimate_high"}'
SCORED = {AUC: "0.93x120", LOG_LOSS: "0.04x120", POSITIVES: "200x120", BEST_ESTIMATE: "0.95x120"}
SCORED['score_positive_rows{scope="estimate_high"}'] = "200x120"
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
} | dict.fromkeys((TOMBSTONES, LATE, ORPHANS, JOINED, DEFAULTS, "relay_lag_messages"), "0x120")
IDLE = {name: "0x120" for name in HEALTHY if name.endswith(("_total", "}", "_records"))}
STOPPED = "0+1000x9 10000x110"


def series(name, values, **labels):
    metric, _, own = name.rstrip("}").partition("{")
    pairs = [own, *(f'{key}="{value}"' for key, value in labels.items())]
    return {"series": f"{metric}{{{','.join(filter(None, pairs))}}}", "values": values}


def partition(changes=None, number=0, instance="a", topic="payments", healthy=HEALTHY):
    place = {"job": "cmdrift", "instance": instance, "topic": topic, "partition": number}
    return [series(f"cmdrift_{n}", v, **place) for n, v in (healthy | (changes or {})).items()]


def worker(instance="a", topic="payments", ready="1x120", up="1x120", started="-86400x120", wait=0):
    place = {"job": "cmdrift", "instance": instance}
    return [
        series("cmdrift_ready", ready, topic=topic, **place),
        series("cmdrift_label_wait_seconds", f"{wait}x120", topic=topic, **place),
        series("up", up, **place),
        series("process_start_time_seconds", started, **place),
    ]


@pytest.fixture
def expect(tmp_path):
    """Check what fires at each minute named: `Alert` on payments, or `Alert:topic`."""

    def check(inputs, by_minute, rules=RULES, samples="1m", every="1m", **more):
        def sample(text):
            name, separator, topic = text.partition(":")
            labels = f'alertname="Cmdrift{name}",topic="{topic if separator else "payments"}"'
            return {"labels": "{" + labels.replace(',topic=""', "") + "}", "value": 1}

        query = 'count by (alertname, topic) (ALERTS{alertstate="firing"})'
        checks = [
            {"expr": query, "eval_time": f"{at}m", "exp_samples": list(map(sample, firing.split()))}
            for at, firing in by_minute.items()
        ]
        test = {"interval": samples, "input_series": inputs, "promql_expr_test": checks, **more}
        path = tmp_path / "test.yaml"
        path.write_text(
            yaml.safe_dump(
                {"rule_files": [str(rules)], "evaluation_interval": every, "tests": [test]}
            )
        )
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
    "a fault of the inputs": (
        {'input_episodes_total{status="confirmed"}': "0x19 1x100"},
        {19: ""} | dict.fromkeys(range(20, 48), "InputFault") | {55: ""},
    ),
    "faults that later records don't confirm": (
        {'input_episodes_total{status="opened"}': "0+1x120"},
        SILENT,
    ),
    "harmful extensions of a former run": ({HARMFUL: "4x19 0x100"}, SILENT),
    "an idle topic": (IDLE, SILENT),
    "one confirmed change": (CHANGE, CHANGE_FIRES),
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
    "a score that holds": (SCORED | {AUC: "0.93x59 0.9x60", LOG_LOSS: "0.04x59 0.05x60"}, SILENT),
    "its ranking falls": (SCORED | {AUC: "0.93x59 0.81x60"}, {70: "", 85: "UserRocAucDrop"}),
    "it falls on too few positives": (SCORED | {AUC: "0.93x59 0.7x60", POSITIVES: "9x120"}, SILENT),
    "its scale is off": (SCORED | {LOG_LOSS: "0.04x59 0.09x60"}, {70: "", 85: "UserLogLossRise"}),
    "its estimate falls": (
        SCORED | {BEST_ESTIMATE: "0.95x59 0.85x60"},
        {70: "", 85: "EstimatedRocAucDrop"},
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
        IDLE
        | {
            "input_bytes_total": "0+100x120",
            TOMBSTONES: "0+9x120",
            "consumer_lag_records": "5x120",
        },
        SILENT,
    ),
    "a fifth of the labels are late": (
        {JOINED: "0+80x120", LATE: "0+20x120"},
        {15: "", 20: "LateLabels"},
    ),
    "labels have other IDs than their records": ({ORPHANS: "0+6000x120"}, {20: "LateLabels"}),
    "a twentieth are late or orphans": (
        {JOINED: "0+950x120", LATE: "0+25x120", ORPHANS: "0+25x120"},
        SILENT,
    ),
    "a few stray labels": ({ORPHANS: "0x9 30x110"}, SILENT),
    "a relay backlog": ({"relay_lag_messages": "0+200x120"}, {20: "", 22: "RelayBacklog"}),
    "a relay backlog is worked off": ({"relay_lag_messages": "9000-900x10 3x109"}, SILENT),
    "checkpoints fail": ({"checkpoint_age_seconds": "0+60x120"}, {12: "", 14: "CheckpointOld"}),
}


@pytest.mark.parametrize("case", CASES)
def test_one_partition(expect, case):
    changes, by_minute = CASES[case]
    expect(worker() + partition(changes), by_minute)


STILL = dict.fromkeys(("records_read_total", APPLIED), STOPPED)
STILL['dead_letters_total{cause="bad_feature"}'] = "0x120"
RELAYING = IDLE | {"input_bytes_total": HEALTHY["input_bytes_total"]}
NO_INPUT = {"input_bytes_total": "0x120"}
MERGED = {
    "all is well": ({}, RELAYING, SILENT),
    "the learner's own partition is idle": (NO_INPUT, RELAYING, SILENT),
    "a backlog that is all relayed": (NO_INPUT, IDLE, SILENT),
    "only tombstones arrive": (
        IDLE | {TOMBSTONES: "0+9x120", "consumer_lag_records": "5x120"},
        RELAYING,
        SILENT,
    ),
    "the merge stands": (STILL, RELAYING, {15: "", 22: "MergeStalled"}),
    "it stands, and that partition is idle": (STILL | NO_INPUT, RELAYING, {22: "MergeStalled"}),
    "it stands, and no more comes": (STILL | NO_INPUT, IDLE, {22: "Stalled"}),
    "a join stage's merge stands, with no lag to show": (
        STILL | {"consumer_lag_records": "0x120"},
        RELAYING,
        {22: "MergeStalled"},
    ),
}


@pytest.mark.parametrize("case", MERGED)
def test_one_stream_from_two_partitions(expect, case):
    """Partition 0 has the stream, and counts all records and lag. The other only relays."""
    learner, other, by_minute = MERGED[case]
    other = {name: other[name] for name in other if not name.endswith("_ratio")}
    inputs = partition(learner) + partition(number=1, instance="b", healthy=other)
    expect(worker() + worker("b") + inputs, by_minute)


@pytest.mark.parametrize(
    ("changes", "by_minute"),
    [
        ({JOINED: "0+50x120", DEFAULTS: "0+5000x120"}, SILENT),
        ({}, SILENT),
        ({JOINED: STOPPED, DEFAULTS: "0+5000x120"}, {80: "", 90: "LabelsStopped"}),
        ({EXPIRED: "0+5000x120", APPLIED: "0x120"}, {15: "", 20: "LabelsStopped"}),
        ({DEFAULTS: "0+10x120"}, SILENT),
    ],
    ids=["rare labels", "records bring theirs", "they stop", "they never came", "too few to tell"],
)
def test_labels_under_a_short_wait(expect, changes, by_minute):
    expect(worker(wait=90) + partition(changes), by_minute)


def nightly(days, labels=500, hours=(2, 3)):
    """A batch on each of those days, at an hour that varies."""
    return [labels * (at // 24 in days and at % 24 == hours[at // 24 % 2]) for at in range(241)]


@pytest.mark.parametrize(
    ("joined", "by_hour"),
    [
        (nightly(range(3, 11)), dict.fromkeys(range(0, 240, 2), "")),
        (nightly(range(3, 5)), {122: "", 126: "LabelsStopped", 230: "LabelsStopped"}),
        (nightly([3, 4, 7, 8, 9]), {150: "LabelsStopped", 173: ""}),
        (nightly(()), {168: "", 172: "LabelsStopped"}),
    ],
    ids=["every night from the third", "they stop", "they come back", "they never come"],
)
def test_labels_under_a_wait_of_a_week(expect, joined, by_hour):
    """Ten days from a group's start. Nothing is learnt in the first seven."""

    def counter(by_hour):
        ends = list(accumulate(by_hour, initial=0))
        return " ".join(f"{a}+{(b - a) / 6}x5" for a, b in pairwise(ends))

    due = counter([0] * 168 + [6000] * 73)
    values = {"records_read_total": counter([6000] * 241), JOINED: counter(joined)}
    values |= {DEFAULTS: due, APPLIED: due, "waiting_records": "900000x1450"}
    values |= {"ready": "1x1450", "label_wait_seconds": "604800x1450"}
    by_minute = {60 * hour: firing for hour, firing in by_hour.items()}
    expect(partition(healthy=values), by_minute, samples="10m", every="1h")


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


OLD, RESTARTED = "-86400x120", "-86400x19 1190x100"
# The process's start, and the count of confirmed changes. Prometheus first sees it in minute 20.
FIRST_SEEN = {
    "it rises": (OLD, "0x19 1x100"),
    "a new worker's first sample": ("_x20 1190x100", "_x20 1x100"),
    "the first sample after a rebalance": (OLD, "_x20 1x100"),
    "a restart that lowers the count": (RESTARTED, "4x19 1x100"),
    "a restart that reaches the old count": (RESTARTED, "1x120"),
    "scrapes had failed for 17 minutes": (OLD, "0x2 stale _x16 1x100"),
    "the worker ends after one scrape": (OLD, "_x20 1 stale"),
}


@pytest.mark.parametrize("case", FIRST_SEEN)
def test_one_confirmed_change_pages_at_a_million_rows_a_second(expect, case):
    """On 40 partitions, chance opens 9,000 episodes in 15 minutes."""
    started, confirmed = FIRST_SEEN[case]
    busy = {"records_read_total": "0+1500000x120", OPENED: "0+15x120", CONFIRMED: "0x120"}
    inputs = worker() + worker("b", started=started)
    inputs += partition(number=39, instance="b", healthy=busy | {CONFIRMED: confirmed})
    for number in range(39):
        inputs += partition(number=number, healthy=busy)
    expect(inputs, {19: "", 20: "ConceptChange", 34: "ConceptChange", 55: ""})


@pytest.mark.parametrize(
    ("process", "firing"),
    [
        ({"up": "_x20 1x100", "started": "_x20 1190x100"}, "HarmfulExtension InputFault"),
        ({}, "HarmfulExtension InputFault"),
        ({"up": "_x20 1x100", "started": "_x20 -86400x100"}, ""),
        ({"up": "0x19 1x100", "started": "_x20 -86400x100"}, ""),
    ],
    ids=["a new worker", "a partition that moved here", "a new Prometheus", "it never got through"],
)
def test_warnings_count_before_the_first_scrape_too_but_old_counts_do_not(expect, process, firing):
    names = [HARMFUL, 'input_episodes_total{status="confirmed"}', *[CONFIRMED] * (not firing)]
    counters = partition(healthy=dict.fromkeys(names, "_x20 1x100"))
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
