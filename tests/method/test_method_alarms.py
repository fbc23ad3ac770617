"""The default profile on streams with a known answer. No test pins an alarm to a row."""

import numpy as np
import pytest

from benchmarks.episodes import (
    HORIZON,
    delay,
    events,
    findings,
    is_one_confirmed_change,
    live_f1,
    located_f1,
)
from benchmarks.scenarios import (
    AUTOCORRELATED,
    DRIFTS,
    MOVES,
    ONSET,
    REGIONS,
    STABLE,
    Drift,
    flipped,
    line,
    wandering,
)

SEEDS = range(500, 510)
ROWS = ONSET + HORIZON
FLIP_ALL = Drift(line(1), lambda X: ~line(1)(X))


@pytest.mark.parametrize(("name", "soon"), [("SEA 8→9", 300), ("SEA 9→7", 150), ("SEA 7→9.5", 90)])
def test_one_abrupt_change_is_one_prompt_episode(name, soon):
    runs = [findings(DRIFTS[name].stream(ROWS, seed)) for seed in SEEDS]
    assert np.median([delay(found) for found in runs]) <= soon
    assert sum(map(is_one_confirmed_change, runs)) >= 8
    onsets = [event.onset for found in runs for event in events(found, "confirmed", "change")]
    assert np.median(np.abs(np.array(onsets) - ONSET)) < 60


def test_an_episode_opens_is_confirmed_and_closes_with_a_region_each_time():
    found = findings(FLIP_ALL.stream(ROWS, seed=1))
    assert [event.status for event in found.transitions] == ["opened", "confirmed", "closed"]
    opened, confirmed, closed = found.transitions
    assert opened.evidence >= opened.threshold
    regions = [(region.position, region.final) for region in found.regions]
    assert regions == [
        (opened.position, False),
        (confirmed.position, False),
        (closed.position, True),
    ]
    repairs = [update.position for update in found.publications if update.reason == "repair"]
    assert repairs == [opened.position, closed.position]


def test_many_stable_streams_keep_to_the_false_alarm_rate():
    runs = [findings(stream(10_000, seed)) for stream in STABLE.values() for seed in SEEDS[:4]]
    assert sum(len(events(found)) for found in runs) <= 6  # 3.2 at the very rate
    assert not any(events(found, "confirmed", "change") for found in runs)


def test_a_shorter_false_alarm_interval_lowers_every_threshold():
    stream = STABLE["SEA"](2000, 0)
    strict, lax = (
        {r.detector: r.threshold for r in findings(stream, false_alarm_interval=rows).readings}
        for rows in (100_000, 10_000)
    )
    assert {name: round(strict[name] - lax[name], 6) for name in strict} == {
        "sequential": 1,
        "cmdd": 1,
        "aadd": 1,
    }


@pytest.mark.parametrize("detector", ["cmdd", "aadd"])
def test_each_paper_detector_alone_catches_most_large_jumps(detector):
    streams = [DRIFTS["SEA 7→9.5"].stream(ONSET + 1000, seed) for seed in SEEDS]
    caught = [
        events(findings(s, detectors=(detector,)), "opened", "change", ONSET) for s in streams
    ]
    assert sum(map(bool, caught)) > len(streams) / 2
    assert {event.detector for some in caught for event in some} == {detector}


def test_accuracy_recovers_after_every_label_flips():
    X, y = FLIP_ALL.stream(ROWS, seed=2)
    found = findings((X, y))
    assert delay(found) < 30
    assert (found.predictions == y)[ONSET + 100 : ONSET + 600].mean() > 0.82


@pytest.mark.parametrize("first", ["change", "extension"])
def test_an_open_episode_never_hides_a_new_change(first):
    second, caught = ONSET + 300, 0
    for seed in SEEDS:
        X, y = (FLIP_ALL.stream if first == "change" else MOVES["x1 shifts by 0.3"])(ROWS, seed)
        y[second:] ^= X[second:, 1] > 0.5
        opened = events(findings((X, y)), "opened", "change", second)
        caught += any(event.position < second + 400 for event in opened)
    assert caught >= 9


@pytest.mark.parametrize("name", MOVES)
def test_a_move_of_the_features_is_an_extension(name):
    runs = [findings(MOVES[name](ONSET + 1200, seed)) for seed in SEEDS[:5]]
    assert all(events(found, "opened", "extension", ONSET) for found in runs)
    assert sum(delay(found) < HORIZON for found in runs) <= 1


def test_autocorrelated_features_confirm_no_change_until_the_rule_does_change():
    runs = [findings(stream(15_000, 500)) for stream in AUTOCORRELATED.values()]
    assert sum(len(events(found, kind="change")) for found in runs) <= 2  # 0.6 at the very rate
    assert not any(events(found, "confirmed", "change") for found in runs)
    streams = [FLIP_ALL.stream(ROWS, seed, X=wandering(ROWS, 3, 0.9, seed)) for seed in SEEDS]
    assert sum(delay(findings(stream)) < 600 for stream in streams) >= 9


@pytest.mark.parametrize(
    ("name", "least"), list(zip(REGIONS, [0.7, 0.85, 0.8, 0.8, 0.9], strict=True))
)
def test_regions_hold_the_rows_whose_labels_changed(name, least):
    assert np.mean([located_f1(REGIONS[name], seed) for seed in SEEDS]) >= least
    assert np.median([live_f1(REGIONS[name], seed) for seed in SEEDS[:5]]) >= least - 0.1


def test_a_local_flip_is_described_by_its_feature():
    drift = Drift(lambda X: X[:, 1] > 2, flipped(lambda X: X[:, 1] > 2, lambda X: X[:, 0] > 0.8))
    X, y = drift.stream(ROWS, seed=3)
    region = findings((X, y)).regions[-1]
    (box,) = region.boxes
    assert region.columns == (0,)
    assert box.bounds == ((0, pytest.approx(0.8, abs=0.02), np.inf, False),)
    assert (np.argmax(box.before.labels), np.argmax(box.after.labels)) == (0, 1)
    assert box.after.traffic == pytest.approx(0.2, abs=0.05)
    assert len(region.conflicts) > 70
    assert (y[region.conflicts] == 1).all()
