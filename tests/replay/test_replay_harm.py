"""An extension in which the model fails never reads as calm, wherever it is shown."""

import json
import random
import re

import pytest

from cmdrift_worker.cli.tail import _Formatter
from cmdrift_worker.live.metrics import Metrics, PartitionMetrics
from cmdrift_worker.live.probes import Health
from cmdrift_worker.processing.outputs import Counts
from tests.input.driver import Driver
from tests.replay.history import Replay, run_offered

WINDOW = 300


def new_market(is_harmful):
    """From row 2,000 all records lie where none did, and if harmful follow another rule."""
    rng = random.Random(0)
    for row in range(2400):
        x1, x2, is_new = rng.random(), rng.random(), row >= 2000
        features = {"x1": x1 + 3 * is_new, "x2": x2}
        label = x2 > 0.5 if is_new and is_harmful else features["x1"] > 0.5
        yield {"features": features, "label": int(label), "prediction": int(features["x1"] > 0.5)}


def replayed(is_harmful, folder):
    lines = [json.dumps(message).encode() for message in new_market(is_harmful)]
    return Replay.of_lines(lines, folder, "--window", WINDOW)


@pytest.fixture(scope="module")
def driver():
    return Driver(window=WINDOW).send(new_market(True))


def test_the_replay_leads_with_it(tmp_path):
    done = replayed(True, tmp_path)
    assert (done.summary["harmful_extensions"], done.summary["confirmed_changes"]) == (1, 0)
    assert "The model failed once" in done.printed and "then retrain" in done.printed
    assert '<h1 class="harmful">The model failed once' in done.report
    last = [event for event in done.lines("events") if event["harmful"]][-1]
    assert f"model errs on {last['error']:.0%}" in done.report
    assert "with no clear harm" not in done.report
    commands = re.findall(r"cmdrift select .*", done.printed)
    rows, training_set = (run_offered(command, tmp_path) for command in commands)
    assert all(float(row["x1"]) > 3 for row in rows) and len(rows) > 150
    assert len(training_set) == 2400


def test_an_extension_that_costs_nothing_is_calm(tmp_path):
    done = replayed(False, tmp_path)
    assert done.summary["episodes"] > done.summary["harmful_extensions"] == 0
    assert '<h1 class="calm">' in done.report and "harmful" not in done.printed


def test_the_metric_counts_each_harmful_event_of_an_extension_and_none_of_a_change(driver):
    metrics = PartitionMetrics((), Counts())
    change = Driver().send({"x": at % 7, "label": (at % 7 > 3) ^ (at > 400)} for at in range(700))
    assert any(event.harmful for event in change.events)
    for outputs in (driver.outputs, change.outputs):
        metrics.observe(outputs, Counts(), 0)
    assert metrics.values["harmful_extensions_total", "opened"] == 1
    counts = [n for (name, *_), n in metrics.values.items() if name == "harmful_extensions_total"]
    assert sum(counts) == sum(event.harmful for event in driver.events)


def test_a_rebalance_before_the_next_scrape_hides_no_episode(driver):
    metrics = Metrics("orders", (), 20, Health(1))

    def scraped(name, **labels):
        place = {"topic": "orders", "partition": "3"}
        return metrics.registry.get_sample_value(f"cmdrift_{name}_total", place | labels)

    for times in (1, 2):
        metrics.take(3, Counts())
        assert scraped("input_bytes") == 0
        metrics.partitions[3].observe(driver.outputs, Counts(), 9)
        assert scraped("harmful_extensions", status="opened") == times
        del metrics.partitions[3]
        assert scraped("harmful_extensions", status="opened") == times
        assert scraped("input_bytes") is None


def tailed(driver):
    formatter = _Formatter(())
    for message in [*driver.regions, *driver.events]:
        formatter.add(message, 0)
    return formatter.take()


def test_tail_names_it(driver):
    line = next(line for line in tailed(driver) if "harmful extension opened" in line.text)
    assert "the model errs on" in line.text and line.style == "bold yellow"


def test_tail_shows_each_of_a_changes_three_regions_under_its_event():
    change = Driver().send({"x": at % 7, "label": (at % 7 > 3) ^ (at > 400)} for at in range(700))
    words = "opened", "Provisional", "confirmed", "Revised", "closed", "Final"
    assert all(word in line.text for word, line in zip(words, tailed(change), strict=True))


def test_a_confirmed_event_says_where_though_no_region_goes_with_it(driver):
    [event] = [event for event in driver.events if event.status == "confirmed"]
    assert event.position not in {region.position for region in driver.regions}
    assert {condition.feature for condition in event.rule.conditions} == {"x1", "x2"}
    assert (event.share, event.user_accuracy) == pytest.approx((0.5, 0), abs=0.1)
    [line] = [line for line in tailed(driver) if "confirmed" in line.text]
    assert f"of traffic, top rule: {event.rule.where}; the model errs on" in line.text


def test_each_keys_event_sums_up_its_own_region():
    def records(column):
        for at in range(700):
            features = {column: at % 7, "noise": at % 11}
            yield {"features": features, "label": (at % 7 > 3) ^ (at > 400 and at % 7 > 4)}

    driver = Driver(stream_by="key")
    for name in ("a", "b"):
        driver.send(records(name), [name.encode()] * 700)
    regions = {(region.episode, region.position): region for region in driver.regions}
    confirmed = [event for event in driver.events if event.status == "confirmed"]
    assert [event.rule.conditions[0].feature for event in confirmed] == ["a", "b"]
    for event in confirmed:
        region = regions[event.episode, event.position]
        assert (event.rule, event.share) == (region.rules[0], region.share)
        assert event.share == pytest.approx(2 / 7, abs=0.03)
