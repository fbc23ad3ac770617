"""A stream's state goes on under other settings."""

import random
from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift import Config, Model
from cmdrift.config.features import FeatureConfig
from cmdrift.features.encoder import Encoder
from tests.input.driver import Driver, orders, records

CHOICES = {
    "task": ["auto", "classification"],
    "score_classes": [(), ("UP",)],
    "warmup": [20, 50, 100],
    "stride": [30, 100],
    "false_alarm_interval": [100, 10**5, 10**9],
    "detectors": [(), ("aadd",), ("cmdd",), ("sequential", "cmdd", "aadd")],
    "solve": ["nearest_enemy", "neighbors"],
    "metric": ["euclidean", "manhattan"],
    "scale": [True, False],
    "region": ["contrast", "cmdrdi"],
    "learner": ["committee", "knn", "tree"],
    "neighbors": [1, 5],
    "sample_size": [20, 200],
    "publish_every": [40, 10**4],
    "seed": [0, 1],
    "features": [(), ("price", "colour"), ("weight",), ("c*", "items")],
    "drop": [(), ("price",), ("colour", "member")],
    "keep": [(), ("created_at",)],
    "categorical": [(), ("items",)],
    "max_features": [10, 2000],
    "max_categories": [2, 100],
    "max_classes": [2, 256],
    "max_waiting": [3, 100],
}
ANY_SETTINGS = st.fixed_dictionaries(
    {}, optional={name: st.sampled_from(values) for name, values in CHOICES.items()}
)


def retuned(driver, **chosen):
    driver.settings = Driver(**chosen).settings
    return driver.restart()


def with_late_labels(rows):
    """Every fifth label comes 20 records after its record."""
    timed = []
    for at, row in enumerate(rows):
        if at % 5 == 0:
            timed.append((at + 20.5, {"id": row["id"], "label": row.pop("label")}))
        timed.append((at, row))
    return [message for _, message in sorted(timed, key=lambda pair: pair[0])]


def with_leak(messages):
    for message in messages:
        message["features"]["leak"] = float(message["label"] == "UP")
    return messages


def model_of(driver):
    return Model(driver.processor.streams["0"].learner.final_model())


def used(model):
    return sorted(field.name for field in model.schema if field.used)


def test_every_setting_is_tried_here_or_needs_a_reset():
    declared = fields(Config) + fields(FeatureConfig)
    free = {each.name for each in declared if not each.metadata.get("needs_reset")}
    assert free - CHOICES.keys() == {"learner_params"}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(old=ANY_SETTINGS, new=ANY_SETTINGS, cut=st.integers(1, 550), seed=st.integers(0, 99))
def test_any_change_is_deterministic_and_loses_no_record(old, new, cut, seed):
    rows = orders(600, seed, flip_at=300)
    rows[7]["price"] = "a bad warm-up row"
    messages, rng = with_late_labels(rows), random.Random(seed)
    whole, pieces = (retuned(Driver(**old).send(messages[:cut]), **new) for _ in range(2))
    whole.send(messages[cut:])  # The driver checks the accounts.
    while cut < len(messages):
        pieces.send(messages[cut : (cut := cut + rng.choice([1, 7, 150]))])
        if rng.random() < 0.3:
            pieces.restart()
    assert pieces.rows == whole.rows
    assert (pieces.events, pieces.regions) == (whole.events, whole.regions)
    assert pieces.models == whole.models
    assert sorted(pieces.dead_letters, key=repr) == sorted(whole.dead_letters, key=repr)
    assert list(pieces.processor.snapshot()) == list(whole.processor.snapshot())
    for outputs in (whole.events, whole.regions, whole.models):
        assert len({each.id for each in outputs}) == len(outputs)


@pytest.mark.parametrize(
    "change",
    [
        {"false_alarm_interval": 10**9},
        {"detectors": ()},
        {"publish_every": 50},
        {"learner": "knn"},
        {"drop": ("x2",)},
        {"features": ("x1",)},
    ],
    ids=str,
)
def test_an_open_episode_is_confirmed_and_closed_and_the_model_stays(change):
    messages = records(1000, flip_at=600)
    driver = Driver().send(messages[:630])
    before = driver.status()
    assert [event.status for event in driver.events] == ["opened"]
    assert retuned(driver, **change).status() == before
    driver.send(messages[630:])
    assert [event.status for event in driver.events] == ["opened", "confirmed", "closed"]
    assert len({event.episode for event in driver.events}) == 1
    assert len(driver.regions[-1].previous_ids) > 80
    assert driver.accuracy(200) > 0.9


def test_settings_of_the_alarms_leave_the_predictions_as_they_were():
    messages = records(900)
    driver = Driver().send(messages[:450])
    retuned(driver, false_alarm_interval=10**9, detectors=("aadd",), publish_every=10)
    assert driver.send(messages[450:]).rows == Driver().send(messages).rows


def test_a_detector_that_is_turned_on_finds_the_next_drift():
    messages = records(1200, flip_at=900)
    for name in Config.detectors:
        driver = retuned(Driver(detectors=()).send(messages[:500]), detectors=(name,))
        first = driver.send(messages[500:]).events[0]
        assert (first.detector, first.position >= 900) == (name, True)


def test_a_lower_publish_every_takes_effect_at_the_next_row():
    messages = records(800)
    driver = retuned(Driver().send(messages[:700]), publish_every=40).send(messages[700:])
    assert [update.position for update in driver.models if update.position >= 700] == [
        700,
        740,
        780,
    ]


def test_a_leak_is_dropped_without_an_alarm_and_leaves_the_published_model_at_once():
    messages = with_leak(records(1400))
    driver = retuned(Driver().send(messages[:800]), drop=("leak",)).send(messages[800:801])
    model = Model.from_update(driver.models[-1])
    assert (model.update.position, used(model)) == (800, ["x1", "x2"])
    assert driver.send(messages[801:900]).accuracy(100) > 0.93
    assert not driver.send(messages[900:]).events
    by_id = {message["id"]: message["features"] for message in messages}
    for name, features, _ in model.sample():
        assert features == pytest.approx({x: by_id[name][x] for x in ("x1", "x2")}, abs=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "name", "kind"),
    [
        ({"drop": ("weight",)}, {}, "weight", "number"),
        ({}, {"keep": ("created_at",)}, "created_at", "number"),
        ({"keep": ("created_at",)}, {}, "created_at", "left_out"),
        ({}, {"categorical": ("items",)}, "items", "category"),
        ({"categorical": ("items",)}, {}, "items", "number"),
    ],
)
def test_a_field_becomes_what_a_new_stream_would_make_it(old, new, name, kind):
    messages = orders(600)
    driver = Driver(**old).send(messages[:400])
    assert driver.schema()[name] != kind
    retuned(driver, **new).send(messages[400:])
    assert driver.schema() == Driver(**new).send(messages).schema()
    assert (driver.schema()[name], driver.counts) == (kind, (600, 0, 0))
    assert driver.accuracy(200) > 0.9


def test_naming_the_fields_that_are_used_anyway_changes_nothing():
    messages, names = orders(600), ("price", "weight", "items", "colour", "member")
    driver = retuned(Driver().send(messages[:200]), features=names).send(messages[200:400])
    assert retuned(driver).send(messages[400:]).rows == Driver().send(messages).rows


def test_a_stream_that_keeps_no_feature_begins_again_with_its_waiting_records():
    messages = with_late_labels(records(600))
    driver = Driver(features=("x2",)).send(messages[:300])
    old = driver.models[-1]
    retuned(driver, features=("x1",)).send(messages[300:])
    assert driver.counts == (len(messages), 0, 0)
    assert driver.models[-1].rank > old.rank
    assert used(model_of(driver)) == ["x1"]
    assert any(key.endswith(old.id.encode()) for key in driver.obsolete)


def test_a_stream_that_begins_again_closes_its_episode_once():
    messages = records(600, flip_at=300)
    stop = Driver(features=("x1",)).send(messages).events[0].position + 1
    driver = retuned(Driver(features=("x1",)).send(messages[:stop]), features=("x2",))
    driver.restart().send(messages[stop : stop + 5]).restart().send(messages[stop + 5 : stop + 9])
    opened, closed = driver.events
    assert (closed.id, closed.offset) == (f"{opened.episode}-closed", stop)


def test_lowered_limits_dead_letter_the_excess_and_raised_ones_make_room():
    waiting = [{"id": f"w{n}", "features": {"x1": 0.1, "x2": 0.2}} for n in range(12)]
    driver = retuned(Driver().send(records(100) + waiting[:10]), max_waiting=4, max_classes=2)
    third = [{"features": {"x1": 0.1, "x2": 0.2}, "label": "FLAT"}]
    driver.send(waiting[10:11] + third)
    assert driver.causes == ["label_expired"] * 8 + ["too_many_classes"]  # That row had to queue.
    retuned(driver).send(waiting[11:] + third)
    assert (driver.counts, model_of(driver).labels[-1]) == ((101, 9, 4), "FLAT")


def test_a_lowered_max_streams_evicts_the_longest_idle():
    driver = Driver(stream_by="key").send(records(5), [b"a", b"b", b"c", b"d", b"a"])
    retuned(driver, stream_by="key", max_streams=2).send(records(1), [b"d"])
    assert (driver.evicted, list(driver.processor.streams)) == (["b", "c"], ["a", "d"])


def test_a_record_is_encoded_once_when_it_comes_and_once_with_its_label(monkeypatch):
    driver, counts, encode = Driver().send(records(100)), [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda *a: counts.append(len(a[1])) or encode(*a))
    driver.send(with_late_labels(records(100, seed=1)))
    assert sum(counts) == 20 + 100
