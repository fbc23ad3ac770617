"""An exact repeat of a recent record is counted, and not learnt."""

import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift import DriftPipeline
from cmdrift.generators import sea
from cmdrift.stream.records import Records
from cmdrift.stream.repeats import REMEMBERED, RecentRecords
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from tests.input.driver import SMALL, Driver, orders, records, replay
from tests.input.test_input_late_labels import pairs
from tests.input.test_input_properties import quick
from tests.input.writers import as_arff, as_csv, as_jsonl, as_parquet, write


def resent(messages, seed=0):
    """A third of the messages come again, at once or up to 300 later."""
    rng = random.Random(seed)
    again = [(at + rng.choice([0, 3, 300]) + 0.5, m) for at, m in enumerate(messages)]
    both = [*enumerate(messages), *rng.sample(again, len(messages) // 3)]
    return [message for _, message in sorted(both, key=lambda pair: pair[0])]


def outcome(driver):
    rows = [(row.position, row.id, row.label, row.prediction) for row in driver.rows]
    return rows, [(e.id, e.position) for e in driver.events], driver.models, driver.counts


@pytest.mark.parametrize("late", [False, True])
@settings(quick, max_examples=5)
@given(st.integers(0, 99))
def test_repeats_change_nothing_in_any_batches_and_across_restarts(late, seed):
    clean = list(pairs(400, 20, lambda row: {}))[40:] if late else orders(700, flip_at=350)
    messages, rng, split, start = resent(clean, seed), random.Random(seed), Driver(), 0
    while start < len(messages):
        split.send(messages[start : (start := start + rng.choice([1, 7, 90]))])
        if rng.random() < 0.2:
            split.restart()
    whole = Driver().send(messages)
    assert whole.processor.counts.repeats == len(messages) - len(clean)
    assert outcome(split) == outcome(whole) == outcome(Driver().send(clean))
    assert list(split.processor.snapshot()) == list(whole.processor.snapshot())


def test_every_format_and_python_find_the_same_repeats(tmp_path):
    clean = orders(300)
    rows = resent(clean)
    frame = pd.DataFrame(rows)
    X, y = frame.drop(columns=["id", "label", "created_at"]), frame.label
    result = DriftPipeline(**SMALL).process(X, y, frame.id)
    is_repeat = frame.duplicated()
    assert result.repeats == list(frame.id[is_repeat])
    assert set(result.predictions[-100:]) == {"keep", "return"}
    for number, write_as in enumerate((as_csv, as_jsonl, as_arff, as_parquet)):
        done = replay(write(tmp_path / f"data{number}", write_as(rows)), tmp_path / "out")
        assert (done.summary["applied"], done.summary["repeats"]) == (300, 100)
        predictions = [row["prediction"] or None for row in done.predictions]
        assert predictions == list(result.predictions[~is_repeat])
    assert "400 read, 300 applied, 100 repeats" in done.text
    assert "25% of the records were exact repeats" in (tmp_path / "out/report.html").read_text()


FIRST = {"id": 7, "x1": 1, "x2": 0.0, "note": "gift", "label": "UP"}


@pytest.mark.parametrize(
    ("second", "is_repeat"),
    [
        (dict(reversed(FIRST.items())), True),
        (FIRST | {"id": "7", "x1": "1.0", "x2": -0.0, "x3": None, "x4": "NA"}, True),
        (FIRST | {"id": 8}, False),
        (FIRST | {"label": "DOWN"}, False),
        (FIRST | {"label": None}, False),
        (FIRST | {"prediction": "UP"}, False),
        (FIRST | {"x1": 0, "x2": 1}, False),
        (FIRST | {"x1": 1 + 1e-15}, False),
        (FIRST | {"x2": None}, False),
        (FIRST | {"x2": 10**400}, False),
        (FIRST | {"note": "Gift"}, False),
    ],
)
def test_only_the_same_id_and_content_make_a_repeat(second, is_repeat):
    assert Driver().send([FIRST, second]).processor.counts.repeats == is_repeat


@pytest.mark.parametrize("change", [{"id": "one for all"}, {"id": None}])
def test_records_that_share_only_an_id_or_only_their_content_are_all_learnt(change):
    messages = [message | change for message in records(100)]
    assert Driver().send(messages * 2).counts[0] == (100 if change["id"] else 200)


def test_python_rows_without_ids_are_never_repeats_and_nothing_is_kept_of_them():
    X, y = sea(100, thresholds=(8,))
    pipeline = DriftPipeline(**SMALL)
    for ids in (None, None, [None] * 100, [np.nan] * 100, [np.nan] * 100):
        assert not pipeline.process(X, y, ids).repeats
    assert (pipeline.position, len(pipeline.state()["recent"])) == (500, 0)


def test_a_saved_pipeline_predicts_a_repeat_as_it_stands():
    X, y = sea(200, thresholds=(8,))
    pipeline = DriftPipeline(**SMALL)
    pipeline.process(X, y, range(200))
    pipeline = DriftPipeline.from_bytes(pipeline.to_bytes())
    result = pipeline.process(X.tolist(), y, np.arange(200.0))
    assert (len(result.repeats), pipeline.position) == (200, 200)
    assert list(result.predictions) == list(pipeline.predict(X))


def test_the_paper_profile_learns_every_record():
    assert Driver(profile="paper", stride=50).send(records(60) * 2).counts == (120, 0, 0)


def test_an_id_that_is_used_again_gets_its_label_again():
    first, second = ({"id": "a", "features": each["features"]} for each in records(2, seed=1))
    label = {"id": "a", "label": "UP"}
    driver = Driver().send([*records(100), first, label, label, second, label, label])
    assert (driver.counts, driver.processor.counts.repeats) == ((104, 0, 0), 2)


def test_dead_letters_can_be_sent_again_once_the_cause_is_gone():
    third = records(101)[-1] | {"label": "FLAT"}
    driver = Driver(max_classes=2).send([*records(100), third])
    driver.settings = build(Settings, SMALL | {"max_classes": 3})
    assert driver.restart().send([third]).counts == (101, 1, 0)


def test_exactly_the_last_ten_thousand_records_are_remembered():
    rng, numbers = random.Random(0), []
    for at in range(45_000):
        back = rng.choice([1, 5000, REMEMBERED, REMEMBERED + 1]) if rng.random() < 0.2 else at + 1
        numbers.append(numbers[at - back] if back <= at else at)
    last, expected = {}, set()
    for at, number in enumerate(numbers):
        if at - last.get(number, -np.inf) <= REMEMBERED:
            expected.add(at)
        last[number] = at
    ids, count = list(map(str, numbers)), len(numbers)
    stream = Records(range(count), ids, [[0.5]] * count, [1] * count, None, [], own_ids=ids)
    recent, found = RecentRecords(True, None), set()
    for start in range(0, count, 7001):
        part = stream.take(range(start, min(start + 7001, count)))
        found |= {start + at for at in recent.repeats(part)}
        state, recent = recent.state(), RecentRecords(True, None)
        recent.restore(state)
    assert found == expected
    assert state.nbytes == 80_000
