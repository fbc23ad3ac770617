"""No decision about a schema is for ever, and changing one costs no record and raises no alarm."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift import DriftPipeline, Model, RegionFilter
from tests.input.driver import Driver, records, replay
from tests.input.junk import JUNK, clean, debug_fields, with_burst
from tests.input.writers import as_csv, write

pytestmark = pytest.mark.filterwarnings("ignore::cmdrift.InputWarning")

ROWS, LABELS = clean(12_000)


class Run:
    """A pipeline that has met some rows, and what came of them."""

    def __init__(self, rows, labels=None, **chosen):
        self.pipeline, self.labels = DriftPipeline(**chosen), labels or LABELS[: len(rows)]
        self.result = self.pipeline.process(rows, self.labels)
        self.fields = {field.name: field for field in self.pipeline.schema}
        self.warnings = [notice.code for notice in self.result.notices if notice.level != "info"]
        self.changes = [e for e in self.result.events if e.kind == "change" and e.confirmed]
        self.width = sum(len(field.columns) for field in self.fields.values())

    def accuracy(self, last=1000):
        return np.mean(self.result.predictions[-last:] == np.array(self.labels[-last:], object))


def edited(count, where, **makers):
    """The first clean rows, in some of which fields are made anew from the row and a generator."""
    rng, rows = random.Random(0), ROWS[:count]
    for at in where:
        rows[at] = rows[at] | {name: make(rows[at], rng) for name, make in makers.items()}
    return rows


@settings(max_examples=8, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(sorted(JUNK)), min_size=1, max_size=3),
    st.one_of(st.integers(0, 99), st.integers(0, 4000)),
    st.integers(1, 900),
    st.integers(0, 1000),
)
def test_a_stream_recovers_from_any_burst_of_junk(kinds, start, length, seed):
    def mixed(row, label, rng):
        return JUNK[rng.choice(kinds)](row, label, rng)

    assert_recovers(mixed, start, length, seed)


@pytest.mark.parametrize(
    "kind",
    [
        "IDs as labels",
        "sixty debug fields",
        "lists",
        "IDs everywhere",
        "huge numbers everywhere",
        "the largest number",
        "numbers for a category",
    ],
)
def test_a_stream_recovers_from_a_warm_up_full_of_junk(kind):
    assert_recovers(JUNK[kind], 20, 300, 0)


USUAL = {}


def assert_recovers(junk, start, length, seed):
    """5,000 clean rows later. The clean run has as many rows, since a young state still grows."""
    end = start + 5000

    def measured(rows, labels):
        pipeline = Run(rows, labels).pipeline
        size, later = len(pipeline.to_bytes()), LABELS[end : end + 1000]
        return size, np.mean(pipeline.process(ROWS[end : end + 1000], later).predictions == later)

    if (end, length) not in USUAL:
        harmless = with_burst(ROWS[:end], LABELS[:end], lambda *pair: pair[:2], start, length)
        USUAL[end, length] = measured(*harmless)
    size, accuracy = measured(*with_burst(ROWS[:end], LABELS[:end], junk, start, length, seed))
    assert accuracy > USUAL[end, length][1] - 0.02
    assert size < 1.2 * USUAL[end, length][0]


@pytest.mark.parametrize(
    ("profile", "kinds"),
    [
        ("default", ["IDs as labels", "IDs for a count", "sixty debug fields"]),
        ("default", ["one word everywhere", "lists", "ever new keys", "the largest number"]),
        ("paper", ["forty other labels", "IDs for a count", "a text field"]),
    ],
)
def test_healing_is_the_same_in_any_batches_and_across_saves(profile, kinds):
    rng, (rows, labels) = random.Random(0), (ROWS[:3600], LABELS[:3600])
    for number, kind in enumerate(kinds):
        rows, labels = with_burst(rows, labels, JUNK[kind], 150 + 250 * number, 130)
    labels = [None if rng.random() < 0.02 else label for label in labels]

    def outputs(edges):
        pipeline = DriftPipeline(profile=profile, window=100, stride=100, sample_size=200)
        found = [[], [], [], []]
        for start, end in zip([0, *edges], [*edges, len(rows)], strict=True):
            result = pipeline.process(rows[start:end], labels[start:end])
            parts = result.predictions, result.events, result.notices, result.rejected
            for kept, part in zip(found, parts, strict=True):
                kept += list(part)
            pipeline = DriftPipeline.from_bytes(pipeline.to_bytes())
        return found, pipeline.to_bytes()

    whole = outputs([])
    assert "made_room" in {notice.code for notice in whole[0][2]}
    assert outputs(sorted({*rng.sample(range(1, len(rows)), 5), *range(1018, 1022)})) == whole


@pytest.mark.parametrize("word", ["unknown", "-", "NA", "pending"])
def test_a_number_that_begins_as_a_word_becomes_a_number(word):
    run = Run(edited(2000, range(150), price=lambda row, rng: word))
    assert run.fields["price"].kind == "number" and run.accuracy() > 0.96
    assert (run.warnings, run.result.rejected, run.changes) == (["kind_changed"], [], [])
    model = Model(run.result.model_updates[-1])
    assert np.mean(model.predict(ROWS[2000:2500]) == LABELS[2000:2500]) > 0.95
    assert model.predict([ROWS[0] | {"price": word}])[0] in model.labels


def test_a_count_that_begins_as_a_word_becomes_a_number_and_keeps_its_past():
    rows = edited(2500, range(150), items=lambda row, rng: "unknown")
    run = Run(rows)
    assert run.fields["items"].kind == "number" and not run.changes
    for name, row, _ in run.pipeline.sample():
        assert row["items"] == (
            pytest.approx(rows[name]["items"], abs=1e-4) if name >= 150 else None
        )


@pytest.mark.parametrize("where", [[3], [99], [100], [700, 2900], range(400, 3000, 9)])
def test_a_word_among_a_few_numbers_is_one_more_category(where):
    rows = edited(3000, where, items=lambda row, rng: "more")
    run = Run(rows)
    assert (run.result.rejected, run.changes, run.pipeline.position) == ([], [], 3000)
    assert all(row["items"] in (rows[at]["items"], None) for at, row, _ in run.pipeline.sample())
    assert len(run.warnings) <= 1 and run.accuracy() > 0.94


def test_a_number_that_turns_into_bands_becomes_a_category():
    run = Run(edited(5000, range(1500, 5000), weight=lambda r, _: "ab"[r["weight"] > 0]))
    assert sorted(run.fields["weight"].categories) == ["a", "b"]
    assert run.fields["weight"].kind == "category" and not run.changes
    assert len(run.result.rejected) == 2 * 19


def test_a_category_that_turns_into_ids_is_left_out():
    rows = [row | {"note": "none" if at < 500 else f"n{at}"} for at, row in enumerate(ROWS[:3000])]
    run = Run(rows)
    assert (run.fields["note"].kind, run.width, run.changes) == ("left_out", 7, [])


def test_a_field_that_only_began_like_a_counter_is_taken_up():
    rows = ROWS[:4000]
    for at in range(150):
        rows[at] = rows[at] | {"price": at / 150}
    run = Run(rows)
    assert run.fields["price"].kind == "number" and run.accuracy() > 0.96 and not run.changes


def test_a_file_with_dates_as_numbers_and_a_late_word_loses_no_row(tmp_path):
    rows = [
        {"day": 20250101 + at // 17, "rooms": "more" if at in (160, 300) else row["items"]}
        | {"price": row["price"], "label": label}
        for at, (row, label) in enumerate(zip(ROWS[:400], LABELS, strict=False))
    ]
    found = replay(write(tmp_path / "rooms.csv", as_csv(rows)), tmp_path / "out")
    kinds = {field["name"]: field["kind"] for field in found.summary["streams"][0]["schema"]}
    assert kinds == {"day": "left_out", "price": "number", "rooms": "category"}
    assert (found.summary["applied"], found.dead_letters) == (400, [])


def test_true_times_and_counters_stay_out():
    def stamped(at):
        return {"seq": at % 700, "day": 45658 + at // 900, "at": f"2025-03-01T10:{at % 60:02}:00"}

    run = Run([row | stamped(at) for at, row in enumerate(ROWS[:4000])])
    assert {run.fields[name].kind for name in stamped(0)} == {"left_out"} and not run.warnings


@pytest.mark.parametrize("whole", [False, True])
def test_a_file_sorted_by_a_feature_keeps_it_and_shows_no_change(whole):
    rng = random.Random(0)
    amounts = sorted(round(rng.uniform(10, 2500), 0 if whole else 2) for _ in range(1500))
    rows = [{"amount": amount, "score": rng.gauss(0, 1)} for amount in amounts]
    run = Run(rows, [row["amount"] > 1200 + 300 * row["score"] for row in rows])
    assert run.fields["amount"].kind == "number" and not run.changes


def test_lists_that_grow_for_good_are_taken_up_and_the_old_length_still_is():
    rows = [[row["price"], row["items"], row["weight"]] for row in ROWS[:900]]
    run = Run([row if 300 <= at < 800 else row[:2] for at, row in enumerate(rows)])
    assert [each.id for each in run.result.rejected] == list(range(300, 399))
    assert run.fields["x3"].kind == "number"


@pytest.mark.parametrize(("later", "most_lost"), [(100, 2), (4000, 0)])
def test_ids_as_labels_leave_room_for_a_true_class(later, most_lost):
    rows, labels = with_burst(ROWS[:7000], LABELS[:7000], JUNK["IDs as labels"], 1000, 300)
    for at in range(1300 + later, len(rows)):
        labels[at] = "heavy" if rows[at]["weight"] > 1 else labels[at]
    run = Run(rows, labels)
    assert sum(each.id >= 1300 for each in run.result.rejected) == most_lost
    assert sorted(run.pipeline.labels) == ["heavy", "keep", "return"] and run.accuracy() > 0.93
    assert run.warnings == ["made_room"]
    assert all(label == labels[at] for at, _, label in run.pipeline.sample())


def test_classes_that_are_all_renamed_at_the_limit_are_learnt():
    labels = LABELS[:500] + [f"{label}ed" for label in LABELS[500:7000]]
    run = Run(ROWS[:7000], labels, max_classes=2)
    assert sorted(run.pipeline.labels) == ["keeped", "returned"] and run.accuracy() > 0.96


def test_a_rare_class_and_a_season_are_not_forgotten():
    rows = [row | {"season": f"s{at // 400}"} for at, row in enumerate(ROWS[:8000])]
    labels = ["fraud" if at == 500 else label for at, label in enumerate(LABELS[:8000])]
    run = Run(rows, labels, categorical=["season"])
    assert "fraud" in run.pipeline.labels and len(run.fields["season"].categories) == 20


def test_old_categories_make_room_for_new_ones():
    rows = [r | {"colour": f"{r['colour']}{at // 1000}"} for at, r in enumerate(ROWS[:3000])]
    run = Run(rows + ROWS[3000:8000], max_categories=9)
    assert {"red", "teal", "grey"} <= set(run.fields["colour"].categories)
    assert run.accuracy() > 0.96


@pytest.mark.parametrize("drop", [(), ("tags",)])
def test_a_renamed_field_is_taken_up_beside_a_map_of_ever_new_keys(drop):
    rows = [
        row | {"tags": {f"k{at}-{n}": 1 for n in range(25)}} for at, row in enumerate(ROWS[:2000])
    ]
    for row in rows[500:]:
        row["cost"] = row.pop("price")
    run = Run(rows, drop=drop, max_features=100)
    assert run.fields["cost"].kind == "number" and run.accuracy(500) > 0.94
    assert run.warnings.count("schema_changed") == 1
    assert run.warnings.count("rare_fields") == (0 if drop else 1)


def test_a_short_burst_of_very_many_fields_never_gets_columns():
    run = Run(*with_burst(ROWS[:3000], LABELS[:3000], debug_fields(1990), 500, 100))
    assert (run.width, run.result.rejected) == (7, [])
    assert len(run.pipeline.to_bytes()) < 1.1 * len(Run(ROWS[:3100]).pipeline.to_bytes())


def test_a_field_that_stops_leaves_and_loses_no_record_when_it_returns():
    others = [{f"other_{name}": value for name, value in row.items()} for row in ROWS[900:4500]]
    run = Run(ROWS[:900] + others + ROWS[4500:5000])
    assert run.warnings.count("made_room") == 1 and run.fields["price"].kind == "number"
    assert max(each.id for each in run.result.rejected) < 1000


def test_a_warm_up_of_stray_labels_costs_few_records_and_is_forgotten():
    strays = [{"author": "abc"[at % 3], "took": at * 37 % 50} for at in range(120)]
    run = Run(strays + ROWS[120:4000])
    assert [each.id for each in run.result.rejected] == list(range(120, 219))
    assert not (run.fields["author"].used or run.changes) and run.accuracy() > 0.96


def test_of_a_maps_many_keys_only_those_that_tell_are_used():
    rng, rows, labels = random.Random(0), [], LABELS[:12_000]
    for at, row in enumerate(ROWS):
        keys = rng.sample(range(1000), 12)
        rows.append(row | {f"tags.{key}": 1 for key in keys})
        labels[at] = "keep" if 7 in keys else labels[at]
    run = Run(rows, labels)
    assert [name for name in run.fields if name.startswith("tags.")] == ["tags.7"]
    assert (run.warnings, run.changes) == (["rare_fields", "schema_changed"], [])


def test_dozens_of_sparse_fields_give_a_few_notices():
    rng = random.Random(0)
    run = Run([row | {f"flag{rng.randrange(60)}": 1} for row in ROWS[:7000]])
    assert len(run.fields) > 55 and len(run.warnings) <= 6 and not run.changes


def test_counts_that_are_sent_only_when_set_are_learnt():
    rng = random.Random(0)
    rows = [
        {"w": row["weight"]} | {name: rng.randint(1, 5) for name in "abc" if rng.random() < 0.3}
        for row in ROWS[:2000]
    ]
    assert Run(rows, ["a" in row or {"b", "c"} <= row.keys() for row in rows]).accuracy() > 0.99


@pytest.mark.parametrize("revised_at", [3030, 3400, 2900])
def test_a_revision_neither_hides_a_change_nor_spoils_its_region(revised_at):
    rows, flip = (
        edited(4500, [revised_at], items=lambda *_: "more"),
        {"keep": "return", "return": "keep"},
    )
    is_teal = np.array([row["colour"] == "teal" for row in rows])
    labels = [flip[y] if at >= 3000 and is_teal[at] else y for at, y in enumerate(LABELS[:4500])]
    run = Run(rows, labels)
    assert len({event.episode for event in run.changes}) == 1 and run.changes[0].position < 3400
    [region] = (r for r in run.result.regions if r.final and r.episode == run.changes[0].episode)
    assert np.mean(RegionFilter(region).contains(rows) == is_teal) > 0.95


def predicting(make):
    rng = random.Random(0)
    return Driver().send([m | {"prediction": make(m["label"], rng)} for m in records(400)])


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda label, rng: str(rng.gauss(0, 3)), "probability"),
        (lambda label, rng: label == "UP", "none of the labels"),
    ],
)
def test_a_prediction_that_is_no_label_gets_one_message_and_no_accuracy(make, word):
    driver = predicting(make)
    assert [(alert.code, word in alert.text) for alert in driver.alerts] == [
        ("bad_prediction", True)
    ]
    assert (driver.status().user_accuracy, driver.counts) == (None, (400, 0, 0))


def test_probabilities_of_exactly_0_or_1_are_not_taken_for_labels():
    y = [int(label == "keep") for label in LABELS[:400]]
    theirs = [0.8 if at % 30 == 29 else float(label) for at, label in enumerate(y)]
    assert (
        "your model"
        not in repr(DriftPipeline().process(ROWS[:400], y, None, theirs)).split("\n")[0]
    )


def test_a_stray_prediction_among_labels_counts_as_wrong():
    driver = predicting(lambda label, rng: "FLAT" if rng.random() < 0.2 else label)
    assert 0.7 < driver.status().user_accuracy < 0.9 and not driver.alerts
