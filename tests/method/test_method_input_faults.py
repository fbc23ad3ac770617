"""Faults of the inputs are named as their records arrive, with no label."""

import copy
import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from benchmarks.input_faults import FAULTS, watch
from benchmarks.payments import payments
from cmdrift import DriftPipeline, RegionFilter
from cmdrift.inputs.cells import Cells
from cmdrift.inputs.columns import Column
from cmdrift.inputs.kernels import ridge

ONSET = 36_000  # in the fourth day


@pytest.fixture(scope="module")
def seasoned():
    frame, pipeline = payments(ONSET + 3000, seed=50), DriftPipeline(task="unlabelled")
    watch(pipeline, frame[:ONSET])
    return pipeline, frame[ONSET:]


def plain(rows, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"price": rng.lognormal(3, 1, rows), "age": rng.normal(40, 9, rows)}
    return pd.DataFrame(columns | {"shop": rng.choice(list("abcde"), rows)})


def found(frame, **settings):
    return DriftPipeline(task="unlabelled", **settings).process(frame, None)


def openings(result):
    return [(r.features[0], r.onset) for r in result.regions if r.id.endswith("-provisional")]


def near(*expected):
    return [(name, pytest.approx(onset, abs=60)) for name, onset in expected]


WORDS = {
    "amount times 100": r"amount: was about [23]\d, now about [23],\d00 ",
    "device_days always null": r"device_days: was missing in 1\d% of records, now in 100%$",
    "km frozen": r"km: is stuck at [\d.]+ in 100% of records, against ",
    "NG from 6% to 34%": r"country = NG: was [\d.]+% of records, now 3\d%$",
    "score's odds times 3": r"score: was about 0\.00\d+, now about 0\.0",
}


@pytest.mark.parametrize("name", WORDS)
def test_a_fault_amid_seasons_is_named_in_words_with_its_records(seasoned, name):
    (pipeline, rows), (field, faulty) = seasoned, FAULTS[name]
    rows = rows.assign(**{field: faulty(rows, np.random.default_rng(0))})
    result = watch(copy.deepcopy(pipeline), rows)
    assert [event.status for event in result.events] == ["opened", "confirmed", "closed"]
    event, region = result.events[0], result.regions[-1]
    assert (event.kind, event.basis, event.episode[:-1]) == ("extension", "arrivals", "g1-p0-o0-a")
    assert ONSET <= event.position < ONSET + 500 and abs(event.onset - ONSET) < 100
    assert event.record_id == f"p{event.position}"
    assert [each.features for each in result.regions] == [[field]] * 3
    assert re.match(WORDS[name], region.rules[0].text)
    assert [(e.rule, e.share) for e in result.events] == [
        (r.rules[0], r.share) for r in result.regions
    ]
    since = rows.loc[max(event.onset, ONSET) : region.position]
    inside = list(since.id[RegionFilter(region).contains(since)])
    assert len(inside) > 400 and region.current_ids[-len(inside) :] == inside


def test_a_score_that_follows_a_faulty_field_comes_second(seasoned):
    pipeline, rows = seasoned
    rows = rows.assign(amount=rows.amount * 100, score=rows.score * 100 / (1 + 99 * rows.score))
    result = watch(copy.deepcopy(pipeline), rows)
    assert {tuple(region.features) for region in result.regions} == {("amount", "score")}
    event = result.events[1]
    assert event.mean_score == pytest.approx(rows.score.loc[: event.position].mean(), rel=0.1)
    assert event.mean_score > 5 * event.mean_score_before > 0


def test_nights_and_the_first_weekend_open_nothing(seasoned):
    assert watch(DriftPipeline(task="unlabelled"), payments(75_000, seed=51)).events == []


def test_a_season_is_told_once_and_a_breakage_twice():
    frame, starts = plain(30_000), range(4000, 30_000, 6000)
    for start in starts:
        frame.loc[start : start + 600 : 2, "shop"] = "c"
        frame.loc[start + 3000 : start + 3600, "age"] = None
    assert openings(found(frame)) == near(("shop", 4000), ("age", 7000), ("age", 13_000))


def test_a_lasting_fault_is_told_once_and_again_if_it_returns():
    frame = plain(34_000)
    frame.loc[4000:15_000, "price"] *= 100
    frame.loc[9000:9500, "age"] = 0
    frame.loc[22_000:, "price"] *= 100
    frame.loc[30_000:, "price"] = None
    expected = ("price", 4000), ("age", 9000), ("price", 22_000), ("price", 30_000)
    assert openings(found(frame)) == near(*expected)


def test_a_short_fault_closes_when_it_ends_and_lists_just_its_records():
    frame = plain(6000)
    frame.loc[4000:4299, "shop"] = None
    region = found(frame).regions[-1]
    assert region.final and region.position < 4600
    assert (region.previous_ids, region.current_ids) == ([], list(range(4000, 4300)))
    assert RegionFilter(region).contains([{"shop": "a"}, {"age": 3}]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("field", "faulty", "words"),
    [
        ("shop", lambda rows: rows.shop.replace("a", "A"), "shop = A: was 0% of records, now "),
        ("shop", lambda rows: rows.shop.replace("a", "b"), "shop: a was "),
        ("price", lambda rows: rows.price.map("{:.2f} EUR".format), "price: was missing in 0% "),
        ("price", lambda rows: rows.price / 1000, "price: was about 2"),
        ("age", lambda rows: rows.age.mask(rows.shop == "a", -9999), "age = -9999: was 0% "),
    ],
)
def test_other_faults(field, faulty, words):
    frame = plain(5000)
    later = frame[4000:].assign(**{field: faulty(frame[4000:])})
    result = found([*frame[:4000].to_dict("records"), *later.to_dict("records")])
    assert result.regions[-1].rules[0].text.startswith(words)
    assert len(openings(result)) == 1 and not result.rejected


def test_cmdd_sees_fields_that_stop_fitting_each_other():
    frame = plain(13_000)
    frame["cost"] = frame.price * 0.8
    frame.loc[10_000:, "cost"] = frame.cost[10_000:].to_numpy()[::-1]
    result = found(frame)
    assert [(e.detector, e.status) for e in result.events] == [
        ("cmdd", "opened"),
        ("cmdd", "confirmed"),
    ]
    assert set(result.regions[0].features) == {"price", "cost"}
    assert abs(result.events[0].onset - 10_000) < 100
    assert found(frame, detectors=("aadd",)).events == []


def test_a_new_field_is_taken_up():
    frame = plain(42_000).assign(tax=np.random.default_rng(1).random(42_000))
    frame.loc[:5000, "tax"] = frame.loc[40_000:, "tax"] = None
    assert openings(found(frame)) == near(("tax", 40_000))


def test_calls_and_restarts_change_nothing(seasoned):
    frame, rng = payments(12_000, seed=52), np.random.default_rng(0)
    frame.loc[5000:8000, "amount"] *= 100
    frame.loc[6000:6400, "country"] = "XX"
    frame.loc[10_000:, "score"] = 0.5
    whole, pipeline = DriftPipeline(task="unlabelled"), DriftPipeline(task="unlabelled")
    expected, regions = watch(whole, frame), []
    edges = sorted({0, 1, 50, 128, len(frame), *rng.integers(0, len(frame), 25).tolist()})
    for start, stop in pairwise(edges):
        regions += watch(pipeline, frame[start:stop]).regions
        pipeline = DriftPipeline.from_bytes(pipeline.to_bytes())
    assert len(openings(expected)) == 3 and regions == expected.regions
    assert pipeline.to_bytes() == whole.to_bytes()


def test_a_full_memory_is_restored_exactly_and_does_not_grow(seasoned):
    pipeline, rows = copy.deepcopy(seasoned[0]), seasoned[1]
    saved = pipeline.to_bytes()
    restored = DriftPipeline.from_bytes(saved)
    watch(pipeline, rows), watch(restored, rows)
    assert restored.to_bytes() == pipeline.to_bytes()
    assert len(pipeline.to_bytes()) < 1.02 * len(saved)


def test_the_cells_count_as_plain_numpy_does():
    rng = np.random.default_rng(0)
    past, values = (rng.integers(0, n, (2, 640)).astype(np.float32) for n in (5, 8))
    values[rng.random(values.shape) < 0.1] = np.nan
    columns = [Column("size", "number"), Column("shop", "category")]
    counts = Cells.of(columns, list(past.reshape(2, 10, 64))).counts(values, 4)
    gaps, steps = np.isnan(values).sum(axis=1), np.arange(5)[:, None]
    mixes = [*(values[0] <= steps).sum(axis=1), *(values[1] == steps).sum(axis=1)]
    repeats = (values == np.roll(values, 4, axis=1)).sum(axis=1)
    assert counts[0].tolist() == [*mixes, *(values > 4).sum(axis=1), *repeats, *gaps]
    assert counts[1, [0, 5, -1]].tolist() == [*(640 - gaps), 640]


def test_ridge_agrees_with_scikit_learn():
    from sklearn.linear_model import Ridge

    rng = np.random.default_rng(0)
    flags, targets = rng.random((9, 300)) < 0.3, rng.normal(size=(2, 300))
    products = (targets - targets.mean(axis=1, keepdims=True)) @ flags.T
    assert ridge(flags, products, 4.0) == pytest.approx(Ridge(4).fit(flags.T, targets.T).coef_)
