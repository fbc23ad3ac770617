"""Labels that come after their records: in any batches, and when their record is not there."""

import random
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift import DriftPipeline
from cmdrift_worker.processing.spool import DiskSpool
from tests.input.driver import SMALL, Driver, orders, records
from tests.input.test_input_properties import quick

seeds = st.integers(0, 999)


def without_label(row):
    return {name: value for name, value in row.items() if name != "label"}


def unruly_orders(rng):
    """They drift, gain a field, categories and classes, and some are bad."""
    growth, fault_rate = rng.choice([20, 60, 120]), rng.choice([0, 0.02, 0.2])
    for at, row in enumerate(orders(400, rng.random(), flip_at=250)):
        if at > growth:
            row["extra"] = "text" if rng.random() < fault_rate else rng.random()
            if rng.random() < 0.05:
                row[rng.choice(["colour", "label"])] = rng.choice("abcde")
        if rng.random() < fault_rate:
            row |= rng.choice([{"price": "abc"}, {"id": f"o{rng.randrange(at + 1)}"}])
        yield row


def with_late_labels(rng):
    late_share, labels = rng.choice([0.2, 0.7, 1]), []
    for row in unruly_orders(rng):
        if rng.random() < late_share:
            labels.append({"id": row["id"], "label": row.pop("label"), "prediction": "keep"})
        yield row
        while labels and rng.random() < 0.5:
            yield labels.pop(rng.randrange(len(labels)))


CHOICES = [
    {"max_waiting": 9},
    {"learner": "tree"},
    {"time": "created_at", "label_wait": "5m"},
    {"time": "created_at", "label_wait": "5m", "default_label": "keep"},
]


@pytest.mark.parametrize("chosen", CHOICES, ids=str)
@settings(quick, max_examples=4)
@given(seeds)
def test_the_processor_gives_the_same_outputs_in_the_same_order(chosen, seed):
    messages = list(with_late_labels(random.Random(seed)))
    whole, singly = (Driver(max_classes=4, **chosen) for _ in range(2))
    whole.send(messages)
    for at, message in enumerate(messages):
        (singly if at % 150 else singly.restart()).send([message])
    assert any(row.position is None and row.prediction for row in whole.rows)
    assert whole.rows == singly.rows
    assert whole.messages() == singly.messages()
    assert list(whole.processor.snapshot()) == list(singly.processor.snapshot())


@pytest.mark.filterwarnings("ignore::cmdrift.InputWarning")
@settings(quick, max_examples=15)
@given(seeds)
def test_the_pipeline_gives_the_same_results(seed):
    rng = random.Random(seed)
    X = list(unruly_orders(rng))
    y = [label if rng.random() < 0.7 else None for label in (x.pop("label") for x in X)]
    whole, singly = (DriftPipeline(max_classes=4, **SMALL) for _ in range(2))
    result, results = whole.process(X, y), list(map(singly.process_one, X, y))
    assert list(result.predictions) == [each.predictions[0] for each in results]
    assert result.rejected == [row for each in results for row in each.rejected]
    assert whole.to_bytes() == singly.to_bytes()


def pairs(count, delay, extras):
    """Each record, and then the label of the one `delay` before it."""
    rows = orders(count + delay)
    for row, earlier in zip(rows[delay:], rows, strict=False):
        yield without_label(row)
        yield {"id": earlier["id"], "label": earlier["label"]} | extras(row)


LABEL_EXTRAS = {
    "an author": lambda row: {"reviewer": row["colour"]},
    "a time, as records have": lambda row: {"created_at": row["created_at"], "by": row["colour"]},
    "empty cells": lambda row: {"price": None, "colour": "", "labelled_at": row["created_at"]},
    "Protobuf's zeros": lambda row: dict.fromkeys(["created_at", "price", "weight", "items"], 0),
}


@pytest.mark.parametrize("extras", LABEL_EXTRAS.values(), ids=LABEL_EXTRAS)
def test_labels_of_unseen_records_and_repeated_labels_are_not_learnt(extras):
    messages = list(pairs(900, 300, extras))
    driver = Driver().send(messages[:301]).restart().send(messages[301:])
    assert driver.counts == (1200, 0, 600)  # A label's record may yet come.
    assert driver.status().accuracy > 0.9
    assert not driver.events
    driver.restart().send(messages[-399::2])
    assert driver.processor.counts.repeats == 200
    driver.send([label | {"label": "corrected"} for label in messages[-399::2]])
    assert (driver.status().position, driver.processor.counts.left_out) == (
        600,
        {"late_label": 200},
    )
    assert driver.finish().causes == ["orphan_label"] * 300


@pytest.mark.parametrize("extras", LABEL_EXTRAS.values(), ids=LABEL_EXTRAS)
def test_when_a_topic_begins_with_labels_of_older_records_only_those_are_orphans(extras):
    strays = [
        {"id": f"old{at}", "label": "keep"} | extras(row) for at, row in enumerate(orders(60))
    ]
    driver = Driver(warmup=100).send(strays + list(pairs(800, 0, extras))).finish()
    assert [(each.offset, each.cause) for each in driver.dead_letters] == [
        (at, "orphan_label") for at in range(60)
    ]
    assert driver.counts == (1600, 60, 0)
    assert driver.schema().keys() == orders(1)[0].keys() - {"id", "label"}


@pytest.mark.parametrize("ahead", [0, 5])
@pytest.mark.parametrize("extras", [lambda row: {}, *LABEL_EXTRAS.values()])
def test_a_label_that_comes_just_before_its_record_is_joined(extras, ahead):
    both = list(pairs(400, 0, extras))
    unlabelled, labels = both[::2], both[1::2]
    alternating = zip(labels[ahead:], unlabelled, strict=False)
    messages = [*labels[:ahead], *chain.from_iterable(alternating), *unlabelled[400 - ahead :]]
    driver = Driver().send(messages)
    assert driver.counts == (800, 0, 0)
    assert driver.status().accuracy > 0.9


def test_a_label_that_repeats_its_features_with_one_rounded_is_joined_by_its_id():
    rows = orders(300)
    sent = ((without_label(row), row | {"price": round(row["price"])}) for row in rows)
    driver = Driver().send(chain.from_iterable(sent))
    assert (driver.counts, driver.status().position) == ((600, 0, 0), 300)
    assert driver.models[-1].data == Driver().send(rows).models[-1].data


def test_labels_that_are_over_ten_thousand_records_late_are_joined():
    rows = records(11_000)
    driver = Driver().send(map(without_label, rows)).restart()
    driver.send({"id": row["id"], "label": row["label"]} for row in rows[:1000])
    assert driver.counts == (2000, 0, 10_000)


def test_waiting_rows_past_64_mib_leave_memory_and_are_joined():
    rows, spool = records(700), DiskSpool()
    driver = Driver(spool)
    driver.send(without_label(row) | {"note": f"{at:07}" * 15_000} for at, row in enumerate(rows))
    assert len(spool.sizes) == 700 // 256
    driver.restart().send({"id": row["id"], "label": row["label"]} for row in rows)
    assert driver.counts == (1400, 0, 0)


def test_the_latest_label_stands_until_its_row_is_learnt():
    a, b, c, *later = (without_label(row) | {"at": 10 * n} for n, row in enumerate(records(400)))
    driver = Driver(time="at", label_wait="60s", default_label="NONE").send([a, b, c])
    driver.send([{"id": "r1", "label": label} for label in ("UP", "UP", "DOWN")]).restart()
    assert (driver.counts, driver.processor.counts.repeats) == ((0, 0, 4), 1)
    driver.send(later).send([{"id": "r0", "label": "UP"}, {"id": "r1", "label": "LEFT"}]).finish()
    learnt = {row.id: row.label for row in driver.rows if row.position is not None}
    assert (learnt["r0"], learnt["r1"], len(learnt)) == ("NONE", "DOWN", 394)
    assert driver.processor.counts.left_out == {"corrected_label": 1, "late_label": 2}
    assert (driver.counts, driver.processor.counts.defaulted) == ((395, 0, 6), 393)


def test_without_a_default_label_a_record_that_waited_too_long_is_dead_lettered():
    rows = [row | {"at": 1000 + n} for n, row in enumerate(records(300))]
    driver = Driver(time="at", label_wait="1m").send([without_label(rows[0]), *rows[1:]])
    assert (driver.causes, driver.counts) == (["label_expired"], (299, 1, 0))
    assert driver.send([{"id": "r0", "label": "UP"}]).causes[1:] == ["orphan_label"]


def test_a_stray_time_from_the_future_neither_ends_nor_prolongs_any_wait():
    rows = [without_label(row) | {"at": 1_700_000_000 + n} for n, row in enumerate(records(500))]
    rows[200]["at"], rows[300]["at"] = "2999-01-01", "yesterday"
    driver = Driver(time="at", label_wait="100s", default_label=False).send(rows[:250])
    assert driver.counts[2] in (101, 102)
    assert driver.send(rows[250:]).counts[2] in (101, 102)
    assert [(each.cause, each.field) for each in driver.dead_letters] == [("bad_time", "at")]


@pytest.mark.parametrize("omit_zeros", [False, True])
def test_nearly_empty_rows_among_unlabelled_ones_are_not_taken_for_labels(omit_zeros):
    rng, messages = random.Random(0), []
    for at in range(600):
        words = {f"w{word}": int(rng.random() < 1 / (2 + word)) for word in range(30)}
        words = {name: count for name, count in words.items() if count or not omit_zeros}
        messages += [words | {"label": at % 2 if at % 3 == 2 else None}] if words else []
    assert "orphan_label" not in Driver().send(messages).causes


def test_heartbeats_do_not_make_labels_of_the_instances_between_them():
    beats = ({"kind": "heartbeat", "node": at % 3} for at in range(200))
    messages = [each for pair in zip(beats, records(200), strict=True) for each in pair]
    assert Driver().send(messages).status().position == 200


def test_a_bad_label_that_came_before_any_record_is_dead_lettered_once_records_come():
    rows = [{"id": at, "x1": at % 7, "x2": 1 + at} for at in range(9)]
    labels = [{"id": 0, "ts": 1, "label": label} for label in ("UP", "x" * 300)]
    driver = Driver().send([*labels, *rows])
    assert (driver.causes, driver.processor.counts.joined) == (["bad_label"], 1)
