"""Whatever comes, the processor does not raise, loses nothing, and ignores how it is batched."""

import json
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cmdrift_worker.decode.files import open_file
from cmdrift_worker.errors import UserError
from cmdrift_worker.processing.messages import to_messages
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings
from tests.input.driver import Driver, orders, records
from tests.input.writers import as_arff, as_csv, as_jsonl, as_parquet, enveloped, write

quick = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(10**30), 10**30),
    st.floats(),
    st.text(st.characters(), max_size=5),
    st.sampled_from(["UP", "r1", "1", "NA", "true", "1e999", "2024-01-01"]),
)
names = st.sampled_from(["x1", "x2", "id", "label", "features", "prediction", "a.b", "a", ""])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names | st.text(max_size=3), inner),
    max_leaves=8,
)
near_misses = st.fixed_dictionaries(
    {"features": st.dictionaries(names, scalars) | st.lists(scalars, max_size=3)},
    optional={"label": scalars, "id": scalars, "prediction": values},
)
anything = st.one_of(st.none(), st.binary(), values, near_misses, st.dictionaries(names, values))


@settings(quick, max_examples=150)
@given(st.lists(anything, max_size=25), st.sampled_from([0, 3, 30]))
def test_arbitrary_input_never_raises_and_survives_a_restart(junk, good):
    driver = Driver(warmup=4, max_waiting=3, max_classes=5).send(records(good)).send(junk)
    before = list(driver.processor.snapshot())
    assert list(driver.restart().processor.snapshot()) == before
    for message in driver.send(junk).messages():
        json.loads(message.value or "null")


@settings(quick, max_examples=60)
@given(st.lists(st.tuples(st.integers(50, 120), anything), max_size=10))
def test_records_that_are_dead_lettered_leave_no_trace_in_the_stream(junk):
    messages = records(120)
    for at, message in junk:
        messages.insert(at, message)
    driver = Driver().send(messages)
    # A tombstone keeps the offsets, and so the default IDs, as they were.
    for letter in driver.dead_letters:
        messages[letter.offset] = None
    clean = Driver().send(messages)
    learnt = [[row for row in side.rows if row.label is not None] for side in (driver, clean)]
    assert (learnt[0], driver.models) == (learnt[1], clean.models)
    assert [part[:3] for part in driver.processor.snapshot()] == [
        part[:3] for part in clean.processor.snapshot()
    ]


def eventful(seed):
    """Keys and messages with drift, late labels, bad values, new classes and a changing schema."""
    rng, found = random.Random(seed), []
    for row, order in enumerate(orders(1500, seed, flip_at=700)):
        key = b"rare%d" % rng.randrange(3) if rng.random() < 0.02 else b"ab"[row % 5 == 0 :]
        if row > 500:
            order["mass"] = order.pop("weight")
        if row > 900 and rng.random() < 0.1:
            order |= {"colour": f"shade {rng.randrange(9)}", "label": f"new {rng.randrange(4)}"}
        if rng.random() < 0.03 or 1200 < row < 1350:
            order[rng.choice(["items", "price"])] = "many"
        if rng.random() < 0.1:
            answer = {"id": order["id"], "label": order.pop("label")}
            found.append((row + rng.uniform(0, 120), key, answer))
        found.append((row, key, order))
    return [part[1:] for part in sorted(found, key=lambda part: part[0])]


@settings(quick, max_examples=8)
@given(st.integers(0, 99), st.lists(st.tuples(st.integers(1, 1600), st.booleans()), min_size=4))
def test_any_batches_and_restarts_give_the_same_outputs_and_state(seed, cuts):
    chosen = {"stream_by": "key", "max_streams": 3, "max_waiting": 6}
    chosen |= {"max_classes": 4, "max_categories": 6}
    keys, messages = zip(*eventful(seed), strict=True)
    whole, split, start = Driver(**chosen).send(messages, keys), Driver(**chosen), 0
    single_rows = [(at, False) for at in range(10 * seed, 10 * seed + 40)]
    for stop, restart in sorted([*cuts, *single_rows, (len(keys), False)]):
        split.send(messages[start:stop], keys[start:stop])
        start = stop
        if restart:
            split.restart()
    assert {"label_expired", "too_many_classes", "bad_feature", "evicted"} <= set(whole.causes)
    assert split.messages() == whole.messages()
    assert sorted(map(repr, split.notices)) == sorted(map(repr, whole.notices))
    assert list(split.processor.snapshot()) == list(whole.processor.snapshot())


SAMPLES = [write_as(orders(12)) for write_as in (as_csv, as_jsonl, as_arff, as_parquet)]
SAMPLES += [as_arff(orders(12), sparse=True), as_parquet(list(map(enveloped, orders(12))))]
splinters = st.binary(max_size=3) | st.text("\"',;\t\n {}[]%\\?.0-e", max_size=4).map(str.encode)


@settings(quick, max_examples=200)
@given(
    st.sampled_from(range(len(SAMPLES))),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 60), splinters), max_size=6),
)
def test_a_damaged_file_is_refused_or_accounted_for(tmp_path, sample, edits):
    content = bytearray(write(tmp_path / "data", SAMPLES[sample]).read_bytes())
    for place, length, splinter in edits:
        start = int(place * len(content))
        content[start : start + (len(splinter) if b"PAR1" in content else length)] = splinter
    path = write(tmp_path / "data", bytes(content))
    with suppress(UserError), open_file(path, Settings(), FileSettings()) as source:
        processor = Processor(source.settings)
        for outputs in [*map(processor.apply, source.chunks()), processor.finish()]:
            to_messages(outputs, predictions=True)
        assert processor.counts.read == processor.offset + 1
        assert processor.counts.waiting == sum(
            s.awaiting_label for s in processor.status().values()
        )


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_input_past_each_limit_is_refused_under_a_memory_cap():
    command = [sys.executable, "-m", "tests.input.limits"]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, timeout=300
    )
    assert result.returncode == 0, result.stderr.decode()[-3000:]
