"""Rows with and without labels that share a batch get what they would get one at a time."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift import DriftPipeline
from tests.input.driver import SMALL, Driver, orders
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
