"""Seasons, rows that follow each other, rare classes, and regions that stand alone."""

import msgspec
import numpy as np
import pandas as pd
import pytest

from benchmarks.episodes import events, findings, located_f1
from benchmarks.payments import FEATURES, payments
from benchmarks.runs import confirmed_changes, last_region
from benchmarks.scenarios import MOVES, ONSET, PIECES, Drift, circle, flipped, line, wandering
from cmdrift import DriftPipeline, RegionFilter
from cmdrift.state.codec import StateError
from tests.input.junk import JUNK, clean, with_burst

STEADY = Drift(line(1), line(1))


def in_box(X):
    return (X[:, 0] > 0.5) & (X[:, 2] <= 0.4)


@pytest.mark.parametrize("seed", range(3))
def test_a_season_opens_one_extension_which_ends_and_none_when_it_returns(seed):
    X = np.random.default_rng([seed, 1]).random((12_000, 3))
    X[np.arange(12_000) // 3000 % 2 == 1, 2] += 1
    found = findings(STEADY.stream(12_000, seed, X=X))
    extensions = [event for event in found.transitions if event.kind == "extension"]
    assert [event.status for event in extensions] == ["opened", "confirmed", "closed"]
    assert 3000 <= extensions[0].position < extensions[-1].position < 5000
    assert not any(event.harm.harmful for event in extensions)


def test_the_papers_detectors_learn_that_dependent_rows_always_differ():
    X, y = STEADY.stream(20_000, 0, X=wandering(20_000, 3, 0.98, 0))
    found = findings((X, y), detectors=("cmdd", "aadd"))
    later = [each for each in found.readings if each.detector == "cmdd" and each.position > 3000]
    assert np.median([reading.evidence for reading in later]) > 5  # far beyond independent rows'
    assert np.mean([reading.evidence >= reading.threshold for reading in later]) < 0.1
    assert len(events(found)) <= 2


@pytest.mark.parametrize("seed", range(3))
def test_a_box_that_flips_amid_dependent_rows_is_confirmed_once_and_named(seed):
    drift = Drift(line(1), flipped(line(1), in_box))
    found = findings(drift.stream(6500, seed, onset=5000, X=wandering(6500, 3, 0.9, seed)))
    (change,) = events(found, "confirmed", "change")
    assert 5000 < change.position < 6000
    assert change.harm[:3] == (True, pytest.approx(0.15, abs=0.1), pytest.approx(0.85, abs=0.1))
    assert set(found.regions[-1].columns) == {0, 2}


def test_twins_confirm_a_change_whose_errors_alone_never_would(monkeypatch):
    monkeypatch.setattr("cmdrift.engine.episodes.CONFIRMING", np.inf)
    drift = Drift(line(1), flipped(line(1), in_box))
    found = findings(drift.stream(6500, 0, onset=5000, X=wandering(6500, 3, 0.9, 0)))
    assert [change.position > 5000 for change in events(found, "confirmed", "change")] == [True]


@pytest.mark.parametrize("seed", range(6))
def test_labels_that_all_swap_open_one_episode(seed):
    random = np.random.default_rng(seed)
    X = random.random((1800, 2))
    y = (X[:, 0] > 0.5) ^ (random.random(1800) < 0.03) ^ (np.arange(1800) >= 760)
    assert len({event.episode for event in DriftPipeline().process(X, y).events}) == 1


def test_a_failure_in_new_territory_is_one_harmful_extension():
    X = np.random.default_rng(0).random((6000, 2))
    y = np.where(np.arange(6000) < 2000, X[:, 0], X[:, 1]) > 0.5
    X[2000:, 0] += 3
    result = DriftPipeline().process(X, y)
    assert {(event.episode, event.kind) for event in result.events} == {
        ("g1-p0-o0-e1", "extension")
    }
    assert all(event.harmful and event.error > event.error_before + 0.2 for event in result.events)
    assert "the model errs on" in result.regions[0].rules[0].text


def test_a_harmless_move_says_so_and_its_rule_speaks_of_traffic():
    result = DriftPipeline().process(*MOVES["an irrelevant feature shifts"](ONSET + 1500, 0))
    assert not any(event.harmful for event in result.events)
    assert result.events[-1].error == pytest.approx(result.events[-1].error_before, abs=0.08)
    rule = result.regions[-1].rules[0]
    assert (rule.conditions[0].feature, rule.rate) == ("x3", None)
    assert "had no rows, now" in rule.text or "of traffic, now" in rule.text


@pytest.mark.parametrize("seed", [4, 7])
def test_an_irrelevant_feature_that_rises_for_ever_does_no_harm(seed):
    X = np.random.default_rng(seed).random((8000, 3))
    X[3000:, 2] += np.arange(5000) / 1000
    result = DriftPipeline().process(X, X[:, 0] > 0.5)
    assert result.events[-1].status == "closed"
    assert not any(event.harmful for event in result.events)


def test_a_fraud_pattern_is_confirmed_with_its_categories_and_rates():
    frame = payments(26_000, 3, 20_000)
    result = DriftPipeline().process(frame[FEATURES], frame.label)
    (change,) = confirmed_changes(result)
    region = [each for each in result.regions if each.episode == change.episode][-1]
    rule = region.rules[0]
    assert {condition.equals for condition in rule.conditions} == {"electronics", "BR"}
    assert rule.rate.label is True
    assert rule.rate.before < 0.12 < 0.25 < rule.rate.after
    assert f"now {rule.rate.after:.0%}" in rule.text
    assert len(region.current_ids) >= 10
    assert (RegionFilter(region).contains(frame[FEATURES]) == frame.in_segment).mean() > 0.995


@pytest.mark.parametrize("method", ["contrast", "cmdrdi"])
@pytest.mark.parametrize("rule", [flipped(circle(0.25), in_box), circle(0.4)], ids=["box", "ring"])
def test_a_regions_message_alone_picks_the_rows_that_it_names(rule, method):
    X, y = Drift(circle(0.25), rule).stream(3600, 0)
    frame = pd.DataFrame(X * [1, 1000, 1] + [0, 5e6, 0], columns=["a", "b", "c"])
    frame.loc[::17, "c"] = np.nan
    result = DriftPipeline(region=method).process(frame, y)
    assert result.regions[-1].final
    for region, view in zip(result.regions, result.views, strict=True):
        is_inside = RegionFilter(msgspec.json.encode(region)).contains(frame)
        assert [row for row in view.current_ids if is_inside[row]] == region.current_ids
        assert [row for row in view.previous_ids if is_inside[row]] == region.previous_ids
        assert region.current_ids


def test_a_message_that_is_no_region_is_refused():
    with pytest.raises(StateError, match="not a region"):
        RegionFilter('{"id": 3}')


@pytest.mark.parametrize("name", list(PIECES)[:3])
def test_a_curved_region_in_several_pieces_is_located(name):
    assert np.mean([located_f1(PIECES[name], seed) for seed in range(500, 506)]) >= 0.8


@pytest.mark.parametrize("seed", [0, 10, 16])
@pytest.mark.parametrize("cause", ["new pattern", "its own amounts"])
def test_a_small_segment_in_new_territory_is_a_change_only_if_the_rest_moved_alike(cause, seed):
    random, rows, onset = np.random.default_rng(seed), 16_000, 12_000
    shop, amount = random.choice(list("abcdefgh"), rows), random.random(rows)
    is_online, day = random.random(rows) < 0.3, np.arange(rows) // 3000
    is_hit = (shop == "a") & is_online & (np.arange(rows) >= onset)
    fraud = random.random(rows) < np.where(is_hit, 0.5, 0.06 * amount**3 + 0.002 * day)
    if cause == "its own amounts":
        amount += 2 * is_hit
    X = pd.DataFrame({"shop": shop, "amount": amount, "online": is_online, "day": day})
    result = DriftPipeline().process(X, fraud)
    changes = confirmed_changes(result)
    if cause == "new pattern":
        (change,) = changes
        assert onset < change.position < onset + 1500
        where = last_region(result, change.episode).rules[0].where
        assert set(where.split(" and ")) == {"shop = a", "online = true"}
    else:
        assert not changes
        assert any(event.harmful and event.position > onset for event in result.events)


def test_a_burst_of_empty_rows_is_a_harmful_extension_and_no_change():
    result = DriftPipeline().process(*with_burst(*clean(4000), JUNK["nulls"], 2500, 300))
    assert {(event.kind, event.harmful) for event in result.events} == {("extension", True)}
