"""Labels that come after their records: in any batches, and when their record is not there."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift import DriftPipeline
from tests.input.driver import SMALL, Driver, orders, records
from tests.input.test_input_properties import quick

seeds = st.integers(0, 999)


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


@settings(quick, max_examples=15)
@given(seeds, st.sampled_from(["committee", "committee", "tree"]))
def test_the_processor_gives_the_same_outputs_in_the_same_order(seed, learner):
    messages = list(with_late_labels(random.Random(seed)))
    whole, singly = (Driver(max_waiting=9, max_classes=4, learner=learner) for _ in range(2))
    whole.send(messages)
    for message in messages:
        singly.send([message])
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


def test_a_field_that_is_taken_up_in_mid_batch_lets_a_record_with_no_other_wait():
    rows = orders(300)
    for row in rows[100:]:
        row["extra"] = row["price"] % 7
    late = [{"id": "q", "created_at": 1_800_000_000, "extra": None}, {"id": "q", "label": "keep"}]
    assert Driver().send(rows[:100]).send(rows[100:] + late).counts == (302, 0, 0)


def pairs(count, delay, extras):
    """Each record, and then the label of the one `delay` before it."""
    rows = orders(count + delay)
    for row, earlier in zip(rows[delay:], rows, strict=False):
        yield {name: value for name, value in row.items() if name != "label"}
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
    assert driver.status().position - 600 in (0, 1, 2)  # The first two cannot be told yet.
    assert driver.causes.count("orphan_label") == 298
    assert driver.status().accuracy > 0.9
    assert not driver.events
    learnt = driver.status().position
    driver.restart().send(messages[-399::2])
    assert driver.processor.counts.repeats == 200
    driver.send([label | {"label": "corrected"} for label in messages[-399::2]])
    assert (driver.status().position, driver.causes.count("orphan_label")) == (learnt, 498)


def test_a_stream_that_begins_with_a_run_of_stray_labels_heals():
    strays = [{"id": at, "label": "keep", "reviewer": "ab"[at % 2]} for at in range(200)]
    messages = strays + list(pairs(1500, 30, LABEL_EXTRAS["an author"]))
    driver = Driver().send(messages[:230]).restart().send(messages[230:])
    assert driver.schema()["price"] == "number"
    assert driver.status().accuracy > 0.9
    assert driver.counts[1] == 31 + 2 * 99  # up to the first label, and until the fields are known
    assert driver.messages() == Driver().send(messages).messages()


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
