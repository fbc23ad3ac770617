"""The schema's inference, and the pipeline and the model as Python objects."""

import random
import uuid
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

from cmdrift import DriftPipeline, InputWarning, Model
from cmdrift.config.features import FeatureConfig
from cmdrift.features.infer import Field, infer_field
from cmdrift.generators import sea
from cmdrift.region.rules import Bound, Box, Tally
from cmdrift.stream.output import RegionView
from cmdrift.stream.rules import column_owners, to_rule
from tests.input.driver import SMALL

rng = random.Random(0)
FIELDS = [
    ("when", lambda n: f"2024-03-{n // 9 + 1:02}T10:00:00Z", "left_out"),
    ("day", lambda n: "1/2/1998", "left_out"),
    ("seen", lambda n: "Tue, 5 Mar 2024", "left_out"),
    ("t", lambda n: 1.7e12 + 1000 * n + rng.randrange(1500), "left_out"),
    ("signupTime", lambda n: rng.randrange(1_500_000_000, 1_700_000_000), "left_out"),
    ("date", lambda n: n // 48 / 1000, "left_out"),
    ("date", lambda n: 20240301, "left_out"),
    ("day", lambda n: 20250101 + n // 17, "left_out"),
    ("shipped", lambda n: 20240000 + 100 * rng.randrange(1, 13) + rng.randrange(1, 29), "left_out"),
    ("hour", lambda n: 2025010100 + n // 9, "left_out"),
    ("period", lambda n: 202503, "left_out"),
    ("day", lambda n: 45658, "left_out"),
    ("x7", lambda n: 45658 + n // 40, "left_out"),
    ("x7", lambda n: 45658.25 + n / 24, "left_out"),
    ("month", lambda n: "2025-03", "left_out"),
    ("x7", lambda n: rng.choice(["2025-W10", "2025Q1", "Mar 2025", "03/2025"]), "left_out"),
    ("salary", lambda n: rng.randrange(35_000, 50_000), "number"),
    ("limit", lambda n: 50_000, "number"),
    ("plan", lambda n: rng.choice(["Office 2019", "2000-3000", "Market 2"]), "category"),
    ("rooms", lambda n: "more" if n == 70 else rng.randrange(1, 4), "category"),
    ("depth", lambda n: "abc" if n == 70 else rng.random(), "number"),
    ("sequence", lambda n: 500 + n, "left_out"),
    ("offset", lambda n: n ^ 1, "left_out"),
    ("odometer", lambda n: n * 1.5 + rng.random(), "left_out"),
    ("token", lambda n: str(uuid.UUID(int=rng.getrandbits(128))), "left_out"),
    ("customerId", lambda n: rng.randrange(10**6), "left_out"),
    ("store_id", lambda n: rng.randrange(5), "category"),
    ("rooms", lambda n: rng.choice(["1", "2", "3+"]), "category"),
    ("size", lambda n: rng.choice(["none", "some"]), "category"),
    ("paid", lambda n: rng.choice(["TRUE", False]), "boolean"),
    ("hour", lambda n: n % 24, "number"),
    ("weekday", lambda n: n // 48, "number"),
    ("response_time", lambda n: rng.random(), "number"),
    ("at5", lambda n: 0, "number"),
    ("valid", lambda n: rng.random(), "number"),
    ("revenue", lambda n: rng.uniform(1e9, 2e9), "number"),
    ("depth", lambda n: "unknown" if n % 3 else str(rng.random()), "number"),
]


@pytest.mark.parametrize(("name", "value", "kind"), FIELDS)
def test_a_field_is_inferred_and_the_user_can_overrule_it(name, value, kind):
    rng.seed(0)
    values = list(map(value, range(100)))
    assert infer_field(name, values, FeatureConfig()).kind == kind
    assert infer_field(name, values, FeatureConfig(keep=(name.upper(),))).used
    assert infer_field(name, values, FeatureConfig(features=(name,))).used
    assert infer_field(name, values, FeatureConfig(categorical=("*",))).kind == "category"
    assert not infer_field(name, values, FeatureConfig(drop=(name,))).used


def test_a_rule_uses_the_users_names_and_units():
    fields = [
        Field("hPa", "number", columns=[0], center=1000, spread=10),
        Field("wet", "boolean", columns=[1]),
        Field("sky", "category", columns=[2, 3], categories=["grey", "blue"]),
    ]
    values = np.array([[-1, 0, 1, 0], [3, 1, 0, 1]], dtype=float)
    bounds = Bound(0, 0.123456, 1.9643), Bound(1, 0.5, np.inf), Bound(2, -np.inf, 0.5)
    box = Box(bounds, None, Tally([912, 88], 88, 0.2), Tally([12, 88], 88, 0.19))
    located = SimpleNamespace(
        kind="change", previous=SimpleNamespace(labels=np.array([0, 1])), share=lambda *_: 0.5
    )
    view = RegionView(located, column_owners(fields), ["A", "B"], [], [])
    assert to_rule(box, view, values).text == (
        "1001.2 < hPa <= 1019.6 and wet = true and sky = blue: "
        "was mostly A (91%), now mostly B (88%), 19% of traffic"
    )


def test_one_row_at_a_time_with_saves_equals_one_call():
    X, y = sea(700, thresholds=(6, 13), noise=0)
    whole, single = DriftPipeline(**SMALL), DriftPipeline(**SMALL)
    expected, results = whole.process(X, y), []
    for row, (values, label) in enumerate(zip(X, y, strict=True)):
        results.append(single.process_one(values if row % 2 else list(values), label))
        if row % 90 == 20:
            single = DriftPipeline.from_bytes(single.to_bytes())
    assert [result.predictions[0] for result in results] == list(expected.predictions)
    assert [region for result in results for region in result.regions] == expected.regions != []
    assert single.to_bytes() == whole.to_bytes()


@pytest.mark.parametrize("learner", ["committee", "knn", "tree"])
def test_a_model_predicts_as_the_pipeline_did_at_that_version(learner):
    X, y = sea(500, thresholds=(8,))
    rows = [{"a": a, "b": {"c": b}, "side": "left" if c < 5 else "right"} for a, b, c in X]
    pipeline = DriftPipeline(**SMALL | {"warmup": 100}, publish_every=100, learner=learner)
    update = pipeline.process(rows[:300], y[:300] > 0).model_updates[-1]
    model = Model.from_update(update)
    assert update.position == 299
    assert list(model.predict(rows[300:])) == list(pipeline.predict(rows[300:]))
    assert model.predict_proba(rows[300:]).shape == (200, 2)
    assert set(map(type, model.labels)) == {bool}
    assert model.sample_ids == [name for name, _, _ in pipeline.sample()]
    name, features, _ = pipeline.sample()[0]
    assert (features["a"], features["side"]) == (
        pytest.approx(X[name, 0], abs=1e-5),
        rows[name]["side"],
    )


def test_bad_rows_are_reported_and_unlabelled_ones_only_predicted():
    X, y = sea(200)
    rows, labels = X.tolist(), y.tolist()
    rows[3][0], rows[150][1], labels[160] = "abc", "def", float("nan")
    pipeline = DriftPipeline(**SMALL)
    assert pipeline.process(rows[:10], labels[:10]).rejected == []
    with pytest.warns(InputWarning, match="2 rows were rejected. Row 3: 'x1'"):
        result = pipeline.process(rows[10:], labels[10:])
    assert [(bad.id, bad.field) for bad in result.rejected] == [(3, "x1"), (150, "x2")]
    unanswered = [row for row, guess in enumerate(result.predictions, 10) if guess is None]
    assert unanswered == [*range(10, 51), 150]
    assert pipeline.position == 197


def test_left_out_fields_mistyped_settings_and_two_spellings_are_warned_of():
    X, y = sea(100)
    with pytest.warns(InputWarning, match=r"x4 \(looks like a counter\)"):
        DriftPipeline().process(np.column_stack([X, np.arange(100)]), y)
    with pytest.warns(InputWarning, match="name x9, but"):
        DriftPipeline(drop=["x9"]).process(X, y)
    with pytest.warns(InputWarning, match="both 'up' and 'UP'"):
        DriftPipeline().process(X, ["up", "down"] * 49 + ["UP", "DOWN"])


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        (sea(100)[0], [f"r{n}" for n in range(100)], "like an ID"),
        (np.ones((3, 2)), [0, 1], "X has 3 rows, but y has 2"),
        (np.ones(3), [0, 1, 0], "reshape"),
        ({"a": 1}, [0], "put a single row in a list"),
        (np.ones((2, 2)), np.ones((2, 2)), "one value for each row"),
        (np.ones((2, 2)), [[0], [1]], "one value for each row"),
    ],
)
def test_input_of_the_wrong_kind_raises(X, y, cause):
    with pytest.raises(ValueError, match=cause):
        DriftPipeline().process(X, y)


def test_the_callers_arrays_are_not_kept():
    X, y = sea(60)
    reused, fresh, buffer = DriftPipeline(**SMALL), DriftPipeline(**SMALL), np.empty((1, 3))
    for row in range(60):
        buffer[:] = X[row]
        reused.process(buffer, y[row : row + 1])
    fresh.process(X, y)
    assert reused.to_bytes() == fresh.to_bytes()


def test_predicting_warns_of_a_misspelt_feature_in_any_row():
    rows = [{"amount": at % 50, "items": at % 7} for at in range(120)]
    pipeline = DriftPipeline()
    result = pipeline.process(rows, [row["amount"] > 20 for row in rows])
    asked = [{"amount": 45, "items": 2, "note": 1}, {"items": 2}, {"Amount": 45, "items": 2}]
    for model in (pipeline, Model.from_update(result.model_updates[-1])):
        with pytest.warns(InputWarning, match="Row 2 lacks amount, and has the unknown Amount"):
            model.predict(asked)


def _order(number, random):
    """Fields go missing, come late and change their spelling, and the concept flips."""
    size, shop = random.random(), f"shop {random.integers(2 + number // 300)}"
    row = {"size": size, "count": int(random.integers(9)), "shop": shop, "is_new": size > 0.3}
    if random.random() < 0.03 or 1150 < number < 1300:
        row["count"] = None
    if number > 700:
        row["late"] = random.random()
    if number % 211 == 0:
        row["size"] = ["0.5", "heavy", 10**400, float("inf")][number // 211 % 4]
    label = ["low", "high"][(size > 0.5) ^ (number > 1400)]
    return row, {450: "rare", 460: None}.get(number % 900, label)


@pytest.mark.parametrize("settings", [{}, {"profile": "paper", "stride": 20}])
def test_rows_that_come_singly_give_the_results_and_state_of_one_call(settings):
    random = np.random.default_rng(0)
    rows, labels = map(list, zip(*(_order(number, random) for number in range(2100)), strict=False))
    whole, single = (DriftPipeline(window=100, **settings) for _ in range(2))
    with warnings.catch_warnings(action="ignore"):
        expected, results, reused = whole.process(rows, labels), [], {}
        for number, (row, label) in enumerate(zip(rows, labels, strict=False)):
            reused.clear()
            reused.update(row)
            results.append(single.process_one(reused, label))
            if number % 487 == 0:
                single = DriftPipeline.from_bytes(single.to_bytes())
    assert single.position == whole.position
    assert {"field_absent", "schema_changed"} <= {notice.code for notice in expected.notices}
    assert expected.events
    assert expected.rejected
    for name in ("predictions", "events", "regions", "notices", "rejected", "readings"):
        assert [item for r in results for item in getattr(r, name)] == [*getattr(expected, name)]
    frames = (result.to_frame("predictions", "pyarrow").to_pylist() for result in results[500:600])
    table = expected.to_frame("predictions", "pyarrow").to_pylist()
    assert [frame[0] for frame in frames] == [row for row in table if 500 <= row["id"] < 600]
    assert sum(result.applied for result in results) == expected.applied
    assert single.to_bytes() == whole.to_bytes()
