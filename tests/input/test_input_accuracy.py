"""Balanced accuracy agrees with scikit-learn's, wherever it is shown."""

import json
import random

import pytest
from sklearn.metrics import balanced_accuracy_score

from tests.input.driver import Driver, orders, replay
from tests.input.writers import as_jsonl, write

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes", "ignore:A single label")


def skewed():
    """A rare third class. The user's model skips some rows, and has a class of its own."""
    rng, rows = random.Random(0), orders(2500, flip_at=1500)
    for row in rows:
        guess = "keep" if row["price"] > 1000 else "return"
        row["prediction"] = rng.choices([guess, None, "unsure"], [8, 1, 1])[0]
        row["label"] = "fraud" if rng.random() < 0.02 else row["label"]
    return rows


def expected(rows, ours):
    """For our model and for the user's."""
    for guesses in ([ours[row["id"]] for row in rows], [row["prediction"] for row in rows]):
        pairs = [(row["label"], guess) for row, guess in zip(rows, guesses, strict=True) if guess]
        yield pytest.approx(balanced_accuracy_score(*zip(*pairs, strict=True)))


def test_in_a_streams_status_and_its_regions():
    rows = skewed()
    driver = Driver(window=500).send(rows[:1600]).restart().send(rows[1600:])
    ours, status = {row.id: row.prediction for row in driver.rows}, driver.status()
    assert [status.balanced_accuracy, status.user_balanced_accuracy] == [
        *expected(rows[-500:], ours)
    ]
    assert status.balanced_accuracy < status.accuracy - 0.1
    assert driver.regions
    for region in driver.regions:
        inside = [rows[int(name[1:])] for name in region.current_ids]
        assert [region.balanced_accuracy, region.user_balanced_accuracy] == [
            *expected(inside, ours)
        ]


def test_in_a_replay_of_several_streams(tmp_path):
    rows, out = skewed(), tmp_path / "out"
    flags = "--stream-column", "member", "--compare", "seed=1"
    done = replay(write(tmp_path / "data", as_jsonl(rows)), out, *flags)
    ours = {row["id"]: row["prediction"] for row in done.predictions}
    members = [row for row in rows if row["member"]]
    for found, part in ((done.summary, rows), (done.summary["streams"][1], members)):
        assert [found["balanced_accuracy"], found["user_balanced_accuracy"]] == [
            *expected(part, ours)
        ]
    for name in ("balanced_accuracy", "user_balanced_accuracy"):
        words = f"({done.summary[name]:.1%} balanced)"
        assert words in done.text and words in (out / "report.html").read_text()
    first, _ = json.loads((out / "comparison.json").read_text())
    assert first["balanced_accuracy"] == done.summary["balanced_accuracy"]
