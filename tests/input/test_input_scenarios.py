"""Awkward input on a topic. The driver checks after every batch that no record is unaccounted."""

import base64
import hashlib
import json

import pytest

from cmdrift import Model
from cmdrift_worker.processing.messages import MAX_BYTES, to_json, to_messages
from cmdrift_worker.processing.outputs import Outputs
from tests.input.driver import Driver, orders, records


def changed(messages, start, change):
    for message in messages[start:]:
        change(message["features"])
    return messages


def test_identical_vectors_of_one_class_raise_no_alarm():
    driver = Driver().send([{"features": [1, 2, 3], "label": "a"}] * 500)
    assert (driver.counts, driver.events, driver.accuracy(400)) == ((500, 0, 0), [], 1)


def test_a_new_class_and_a_new_category_are_learnt():
    messages = records(2600)
    for row, message in enumerate(messages):
        is_teal = row >= 2000 and row % 3 == 0
        message["features"]["colour"] = "teal" if is_teal else "red"
        message["label"] = "FLAT" if is_teal else message["label"]
    driver = Driver().send(messages)
    assert driver.counts == (2600, 0, 0)
    assert {row.prediction for row in driver.rows[-200:] if row.label == "FLAT"} == {"FLAT"}
    assert driver.accuracy(200) > 0.9


def test_a_feature_that_is_null_for_a_window_is_visible_and_costs_no_row():
    messages = changed(records(500), 300, lambda features: features.update(x2=None))
    driver = Driver().send(messages)
    assert driver.counts == (500, 0, 0)
    assert (driver.status().missing_values, driver.status().absent_fields) == (200, ["x2"])
    assert [(alert.code, "x2" in alert.text) for alert in driver.alerts] == [("field_absent", True)]
    assert driver.send(records(1, seed=1)).status().absent_fields == []


def test_a_feature_that_is_null_throughout_the_warm_up_is_taken_up_later():
    messages = records(900)
    changed(messages[:100], 0, lambda features: features.update(x1=None))
    driver = Driver().send(messages[:100])
    assert driver.schema() == {"x1": "unseen", "x2": "number"}
    assert driver.send(messages[100:]).schema()["x1"] == "number"
    assert driver.accuracy(200) > 0.9


@pytest.mark.parametrize("row", [3, 300])
@pytest.mark.parametrize("value", ["1e300", "NaN", "-Infinity", "1e999", "9" * 400])
def test_one_wild_value_poisons_nothing(value, row):
    messages = records(600)
    messages[row] = b'{"features": {"x1": %s, "x2": 0.5}, "label": "UP"}' % value.encode()
    driver = Driver().send(messages[:20]).restart().send(messages[20:])
    assert driver.counts == (600, 0, 0)
    assert driver.accuracy(200) > 0.9


def test_late_labels_are_joined_in_bounded_memory_and_the_unmatched_are_counted():
    full, messages = records(1500), []
    for row in range(1800):
        if row < 1500:
            messages.append({"id": full[row]["id"], "features": full[row]["features"]})
        if row >= 300 and row % 10:
            messages.append({"id": full[row - 300]["id"], "label": full[row - 300]["label"]})
    driver = Driver(max_waiting=350).send(messages[:1000]).restart().send(messages[1000:])
    applied, dead, waiting = driver.counts
    assert (applied, dead + waiting) == (2 * 1350, 150)
    assert set(driver.causes) == {"label_expired"}
    asked = {row.id: row.prediction for row in driver.rows if row.label is None}
    answered = [row for row in driver.rows if row.label is not None]
    assert len(asked) == 1500
    assert all(row.prediction == asked[row.id] for row in answered)
    assert driver.accuracy(200) > 0.9


def test_of_two_waiting_records_with_one_id_the_first_is_dead_lettered():
    question = {"id": 7, "features": {"x1": 0.9, "x2": 0.1}}
    answer = {"id": "7", "label": "UP", "labelled_by": "review"}
    driver = Driver().send(
        [*records(100), question | {"prediction": "UP"}, question, answer, {"id": 7, "label": "UP"}]
    )
    assert [(d.offset, d.cause) for d in driver.dead_letters] == [
        (100, "duplicate_id"),
    ]
    assert (driver.counts, driver.processor.counts.left_out) == ((102, 1, 0), {"late_label": 1})


def test_a_bad_record_without_a_label_is_told_at_once_and_dead_lettered_with_its_label():
    driver = Driver().send([*records(100), {"id": "a", "features": {"x1": "abc"}}])
    assert ([alert.code for alert in driver.alerts], driver.counts) == (
        ["unpredicted"],
        (100, 0, 1),
    )
    assert driver.send([{"id": "a", "label": "UP"}]).causes == ["bad_feature"] * 2


def test_a_mistyped_label_path_is_said_loudly():
    driver = Driver(label="lable").send(orders(1000))
    assert [alert.level for alert in driver.alerts] == ["warning", "error"]
    assert all("'lable'" in alert.text and "label, member" in alert.text for alert in driver.alerts)


def test_warm_up_is_visible_and_survives_a_restart():
    messages, settings = records(200), {"window": 500, "warmup": 100}
    driver = Driver(**settings).send(messages[:40]).restart()
    assert (driver.status().warmup, driver.counts) == (0.4, (0, 0, 40))
    assert driver.send(messages[40:]).messages() == Driver(**settings).send(messages).messages()


def test_of_two_keys_only_the_drifting_one_alarms_across_a_restart():
    pairs = zip(records(900, seed=1), records(900, seed=2, flip_at=500), strict=True)
    messages, keys = [message for pair in pairs for message in pair], [b"calm", b"wild"] * 450
    driver = Driver(stream_by="key").send(messages[:900], keys).restart().send(messages[900:], keys)
    assert {event.stream for event in driver.events} == {"wild"}
    event = driver.events[0]
    assert (event.offset, event.timestamp) == (2 * event.position + 1, 1000 + event.offset)
    assert event.record_id == f"r{event.position}"


def test_the_longest_idle_stream_is_evicted_and_returns_under_new_ids():
    driver = Driver(stream_by="key", max_streams=2)
    for key, count in [(b"a", 60), (b"b", 10), (b"a", 1), (b"c", 60), (b"b", 1), (b"a", 60)]:
        driver.send(records(count), [key] * count)
    assert driver.evicted == ["b", "a", "c"]
    assert driver.causes == ["evicted"] * 10
    assert len({model.id for model in driver.models if model.stream == "a"}) == 2
    assert driver.obsolete[0] == f"a/{driver.models[0].id}".encode()


@pytest.mark.parametrize(
    ("message", "cause", "field"),
    [
        (b'{"features": {"x1": 1, "x2": "abc"}, "label": "UP"}', "bad_feature", "x2"),
        (b'{"features": "abc", "label": "UP"}', "bad_feature", "features"),
        (b'{"features": {"other": 1}, "label": "UP"}', "no_features", None),
        (b'{"features": {"x1": 1}, "label": ["UP"]}', "bad_label", "label"),
        (b'{"features": {"x1": 1}, "label": "%s"}' % (b"u" * 300), "bad_label", "label"),
        (b'{"features": {"x1": 1}, "label": "UP", "id": {}}', "bad_id", "id"),
        (b'{"features": {"x1": 1}, "label": "\\ud800"}', "undecodable", None),
        (b"\xff\xfe not JSON", "undecodable", None),
        (b"[1, 2]", "undecodable", None),
        (b"", "undecodable", None),
        (b"{}", "no_features", None),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_record_is_dead_lettered_and_the_next_is_processed(message, cause, field):
    good = records(109)
    driver = Driver().send(good[:100]).send([*good[100:104], message, *good[105:]])
    [letter] = driver.dead_letters
    assert (letter.cause, letter.field, letter.original) == (cause, field, message)
    assert (letter.source, letter.partition, letter.offset) == ("orders", 0, 104)
    assert driver.counts == (108, 1, 0)


@pytest.mark.parametrize(
    "first",
    [
        b"{oops",
        {"features": {"x1": "abc", "x2": "def"}, "label": "UP"},
        {"features": {"debug": True}, "label": "UP"},
        {"features": {"x1": 0.7, "trace": "abc", "retries": 2}, "label": "UP"},
    ],
)
def test_an_odd_first_record_does_not_fix_the_schema(first):
    driver = Driver().send([first, *records(300)])
    assert driver.schema() == {"x1": "number", "x2": "number"}
    assert {letter.offset for letter in driver.dead_letters} <= {0}
    assert driver.accuracy(100) > 0.9


def test_a_list_of_another_length_is_refused_even_when_it_comes_first():
    rows = [{"features": [*m["features"].values()], "label": m["label"]} for m in records(100)]
    driver = Driver().send([{"features": [1, 2, 3], "label": "UP"}, *rows])
    driver.send([{"features": [1], "label": "UP"}])
    assert [letter.offset for letter in driver.dead_letters] == [0, 101]
    assert "has 1 values, but this stream's rows have 2" in driver.dead_letters[1].detail


def test_an_added_field_gives_one_signal():
    messages = changed(records(900), 300, lambda features: features.update(x3=features["x2"] * 9))
    driver = Driver().send(messages)
    assert [(alert.code, "x3" in alert.text) for alert in driver.alerts] == [
        ("schema_changed", True)
    ]
    assert driver.counts == (900, 0, 0)


def test_a_renamed_field_gives_one_signal_and_is_learnt_again_in_its_own_units():
    def rename(features):
        features["celsius"] = 1000 + 100 * features.pop("x1")

    driver = Driver().send(changed(records(2000, flip_at=1500), 300, rename))
    [alert] = driver.alerts
    assert "celsius" in alert.text and "x1 stopped coming" in alert.text
    assert driver.counts == (2000, 0, 0)
    assert driver.accuracy(200) > 0.9
    model = Model(driver.processor.streams["0"].learner.final_model())
    values = [row["celsius"] for _, row, _ in model.sample() if row["celsius"] is not None]
    assert 1000 <= min(values) < 1010 and 1090 < max(values) <= 1100


def test_renaming_every_field_costs_a_few_records_and_then_heals():
    def rename(features):
        features.update(a=features.pop("x1"), b=features.pop("x2"))

    driver = Driver().send(changed(records(900), 300, rename))
    assert driver.counts == (801, 99, 0)
    assert driver.alerts[0].code == "schema_changed"


def test_a_flood_of_dead_letters_is_not_silent():
    def with_a_comma(features):
        features["x2"] = str(features["x2"]).replace(".", ",")

    driver = Driver().send(changed(records(900), 300, with_a_comma))
    assert [(alert.level, "'x2'" in alert.text) for alert in driver.alerts] == [("error", True)]


def test_a_drift_in_one_category_is_caught_and_its_rule_names_it():
    driver = Driver(window=500).send(orders(3500, flip_at=2000))
    assert driver.events[0].kind == "change" and 2000 <= driver.events[0].position < 2200
    region = next(region for region in driver.regions if region.final)
    assert "colour = teal" in region.rules[0].text
    assert "colour" in region.features


def test_the_users_own_model_is_scored_overall_and_in_the_region():
    messages = orders(3500, flip_at=2000)
    for message in messages:
        message["prediction"] = "keep" if message["price"] > 1000 else "return"
    driver = Driver(window=500).send(messages)
    assert "prediction" not in driver.schema()
    stale = sum(message["colour"] != "teal" for message in messages[-500:]) / 500
    assert driver.status().user_accuracy == stale < driver.status().accuracy
    region = next(region for region in driver.regions if region.final)
    inside = [messages[int(name[1:])] for name in region.current_ids]
    right = sum(message["prediction"] == message["label"] for message in inside)
    assert region.user_accuracy == right / len(inside) < 0.5


@pytest.mark.parametrize("labels", [(True, False), (1, 0), (1.5, 2.5), ("1", "NA")])
def test_labels_come_back_as_they_came(labels):
    messages = [m | {"label": labels[m["label"] == "UP"]} for m in records(100)]
    predictions = {to_json(row.prediction) for row in Driver().send(messages).rows[50:]}
    assert predictions == {json.dumps(label).encode() for label in labels}


def test_paths_choose_the_parts_of_a_nested_message():
    def nested(message):
        x1, x2 = message["features"].values()
        body = {"sensor": {"level": x1, "history": [x2, 0.5]}, "debug": {"cpu": x2}}
        return {
            "meta": {"order": message["id"], "host": "a"},
            "body": body,
            "truth": {"y": message["label"]},
        }

    driver = Driver(label="truth.y", id="meta.order", features=("body",), drop=("*.debug.*",))
    driver.send(map(nested, records(100)))
    used = [name for name, kind in driver.schema().items() if kind == "number"]
    assert used == ["body.sensor.history.0", "body.sensor.history.1", "body.sensor.level"]
    assert driver.rows[7].id == "r7"


def test_a_record_without_an_id_is_named_by_its_offset_and_tombstones_are_counted():
    messages = [{"features": m["features"], "label": m["label"]} for m in records(60)]
    driver = Driver().send([None, *messages])
    assert (driver.rows[0].id, driver.processor.counts.tombstones) == ("0:1", 1)


def test_a_continuous_target_is_named_once_and_the_stream_can_still_recover():
    driver = Driver(task="classification")
    driver.send([m | {"label": m["features"]["x1"]} for m in records(150)])
    assert set(driver.causes) == {"continuous_target"}
    assert [(a.level, "continuous" in a.text) for a in driver.alerts] == [("error", True)]
    assert driver.send(records(100)).counts == (100, 150, 0)


def test_a_listed_record_is_skipped():
    assert Driver(skip_records=("0:3", "1:4")).send(records(9)).dead_letters[0].offset == 3


def test_an_oversized_dead_letter_keeps_a_prefix_a_hash_and_its_offset():
    huge = b"\x00\xff" * 2**20
    [message] = to_messages(Driver().send([huge]).outputs)
    letter = json.loads(message.value)
    assert (letter["cause"], letter["size"], letter["offset"]) == ("too_large", len(huge), 0)
    assert letter["sha256"] == hashlib.sha256(huge).hexdigest()
    assert letter["truncated"] and huge.startswith(base64.b64decode(letter["original"]))


def test_a_definition_larger_than_a_message_is_spread_over_its_parts():
    region = Driver().send(records(600, flip_at=300)).regions[0]
    region.definition = bytes(range(256)) * 20_000
    sent = [message.value for message in to_messages(Outputs(1, 0, regions=[region]))]
    assert max(map(len, sent)) <= MAX_BYTES
    parts = [base64.b64decode(json.loads(value)["definition"]) for value in sent]
    assert b"".join(parts) == region.definition


def test_an_evicted_stream_closes_its_episode_in_any_batches():
    messages = records(600, flip_at=300)
    opened = Driver().send(messages).events[0].position
    messages, keys = messages[: opened + 9], [b"a"] * (opened + 5) + [b"b"] * 4
    whole, split = (Driver(stream_by="key", max_streams=1) for _ in range(2))
    whole.send(messages, keys)
    split.send(messages[:-4], keys[:-4]).restart().send(messages[-4:], keys[-4:])
    assert [(e.status, e.position, e.offset) for e in whole.events] == [
        ("opened", opened, opened),
        ("closed", opened + 4, opened + 5),
    ]
    assert whole.regions[-1].final
    assert split.messages() == whole.messages()


def test_a_model_and_a_region_larger_than_a_message_are_sent_in_parts():
    messages = [m | {"id": m["id"].ljust(250, "\x01")} for m in records(4000, flip_at=2500)]
    driver = Driver(window=1000, sample_size=2000).send(messages)
    sent = to_messages(driver.outputs)
    assert max(len(message.value or b"") for message in sent) <= MAX_BYTES
    whole = max(driver.regions, key=lambda region: len(to_json(region)))
    parts = [
        json.loads(m.value) for m in sent if m.kind == "regions" and whole.id.encode() in m.value
    ]
    assert len({part["id"] for part in parts}) == parts[0]["parts"] > 1
    assert [name for part in parts for name in part["previous_ids"]] == whole.previous_ids
    assert [bool(part["definition"]) for part in parts] == [True] + [False] * (len(parts) - 1)
    update = max(driver.models, key=lambda part: part.parts)
    parts = [to_json(part) for part in driver.models if part.version == update.version]
    assert len(parts) > 1
    assert len(Model.from_update(parts[::-1] * 2).predict([[0.9, 0.5]])) == 1
    with pytest.raises(ValueError, match="incomplete"):
        Model.from_update(parts[1:])
    compacted = {m.key: m.value for m in sent if m.kind == "models"}
    left = {json.loads(value)["version"] for value in compacted.values() if value}
    assert left == {driver.status().version}
