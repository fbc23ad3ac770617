"""A batch of one shape is decoded another way, which must not show."""

import json
import random
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift.features.rows import Block, canonical
from cmdrift.stream.blocks import as_rows
from cmdrift_worker.decode import decoder
from cmdrift_worker.decode.batch import Batch
from tests.input.driver import Driver, orders, records
from tests.input.registry import Registry, decode, decoder_for
from tests.input.test_input_properties import anything, quick, scalars

ROWS = 70


def nested(order):
    who = {"colour": order["colour"], "member": order["member"]}
    return {"meta": {"n": order["id"]}, "at": [order["price"], order["items"]], "who": who} | {
        "truth": {"y": order["label"], "guess": "keep"}
    }


SHAPES = {
    "envelope": (records, {}),
    "flat": (orders, {}),
    "list": (
        lambda count: [
            {"id": at, "features": [*row["features"].values(), at % 3], "label": at % 2, "v": "1"}
            for at, row in enumerate(records(count))
        ],
        {},
    ),
    "one text feature": (
        lambda count: [{"colour": o["colour"], "label": o["member"]} for o in orders(count)],
        {"stream_by": "key"},
    ),
    "nested": (
        lambda count: list(map(nested, orders(count))),
        {"id": "meta.n", "label": "truth.y", "prediction": "truth.guess"},
    ),
}


def outcome(messages, chosen):
    """All outputs, and the state both during the warm-up and after it."""
    driver, states = Driver(**chosen), []
    for part in (messages[:35], messages[35:]):
        driver.send(part, [b"ab"[at % 9 == 0 :] for at in range(len(part))])
        states += driver.processor.snapshot()
    return driver.messages(), sorted(map(repr, driver.notices)), states


def assert_same_either_way(messages, chosen):
    found = outcome(messages, chosen)
    with patch.object(decoder, "WORTH_A_SHAPE", 10 * ROWS):
        assert found == outcome(messages, chosen)


@pytest.mark.parametrize("shape", SHAPES)
def test_usual_shapes_are_read_by_column_in_any_order_of_fields(shape):
    make, chosen = SHAPES[shape]
    rng = random.Random(0)
    messages = [dict(rng.sample(list(each.items()), len(each))) for each in make(ROWS)]
    batch = Batch(range(ROWS), [None] * ROWS, [json.dumps(m).encode() for m in messages], [])
    decoded = decoder.Decoder(Driver(**chosen).settings, 0).decode(batch)
    assert isinstance(decoded.records.features, Block)
    assert_same_either_way(messages, chosen)


def leaves(part):
    for key, value in part.items() if isinstance(part, dict) else enumerate(part):
        yield from leaves(value) if isinstance(value, dict | list) else [(part, key)]


@settings(quick, max_examples=200)
@given(
    st.sampled_from(list(SHAPES)),
    st.lists(st.tuples(st.integers(0, ROWS), st.integers(0, 7), scalars), max_size=3),
    st.lists(st.tuples(st.integers(0, ROWS - 1), anything), max_size=1),
)
def test_odd_values_and_messages_give_the_same_outputs_and_state(shape, edits, strangers):
    make, chosen = SHAPES[shape]
    messages = make(ROWS)
    for row, place, value in edits:
        for message in messages[row : row + 1] or messages:
            found = list(leaves(message))
            part, key = found[place % len(found)]
            part[key] = value
    for row, stranger in strangers:
        messages[row] = stranger
    assert_same_either_way(messages, chosen)


@settings(quick, max_examples=60)
@given(st.sampled_from(list(SHAPES)), st.integers(0, 99), st.integers(0, 3))
def test_omitted_fields_and_labels_of_their_own_give_the_same_outputs_and_state(shape, seed, late):
    """The few messages of a shape are read alone, and the many by column."""
    make, chosen = SHAPES[shape]
    rng, messages = random.Random(seed), []
    for message in make(ROWS):
        if rng.random() < 0.5:
            part, key = rng.choice(list(leaves(message)))
            del part[key]
        if late and {"id", "label"} <= message.keys():
            messages.append({"id": message["id"], "label": message.pop("label")})
        messages.insert(max(len(messages) - late, 0), message)
    with patch.object(decoder, "WORTH_A_SHAPE", 3):
        assert_same_either_way(messages, chosen)


@pytest.mark.parametrize("kind", ["avro", "protobuf", "json-schema"])
def test_framed_messages_are_read_by_column_around_a_damaged_one(kind):
    with Registry() as registry:
        values = registry.serialize(kind, orders(300))
        values[7], values[280] = values[7][:-9], b'{"price": 1, "label": "keep"}'
        reader = decoder_for(registry)
        together, alone = decode(reader, values), [decode(reader, [value]) for value in values]
    assert isinstance(together.records.features, Block)
    assert [problem for _, problem in together.refused] == [alone[7].refused[0][1]]
    rows = [canonical(row) for each in alone for row in each.records.features]
    assert list(map(canonical, as_rows(together.records.features))) == rows


def test_a_name_that_no_type_can_have_is_still_read():
    messages = [{'a "b"\\': at % 7, "label": at % 2} for at in range(ROWS)]
    assert Driver().send(messages).schema() == {'a "b"\\': "number"}


@pytest.mark.parametrize("field", ["id", "x1"])
@pytest.mark.parametrize("number", [2**63, 10**305, 10**400], ids=["2^63", "1e305", "1e400"])
def test_huge_integers_give_the_same_outputs_and_state(field, number):
    messages = [{"id": at, "x1": at % 7, "label": at % 2} for at in range(ROWS)]
    messages[3][field] = number
    assert_same_either_way(messages, {})


def test_a_label_that_repeats_a_feature_of_64_bits_completes_its_record():
    rows = [{"id": at, "x1": at % 7, "ts": 1_700_000_000_123_456_789 + at} for at in range(ROWS)]
    driver = Driver().send(rows).send([row | {"label": row["id"] % 2} for row in rows])
    assert driver.counts == (2 * ROWS, 0, 0)


def test_a_stream_that_is_named_by_a_list_keeps_its_name():
    values = [json.dumps({"x1": 1, "site": [at % 2], "label": 1}).encode() for at in range(ROWS)]
    batch = Batch(range(ROWS), [None] * ROWS, values, [])
    assert decoder.Decoder(Driver().settings, None, "site").decode(batch).records.streams[:2] == [
        "[0]",
        "[1]",
    ]
