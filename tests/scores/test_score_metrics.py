"""The figures of the user's model agree with scikit-learn's, and its score gets the right class."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift import DriftPipeline, InputWarning
from cmdrift.performance.meaning import Meaning
from cmdrift.performance.metrics import measured
from cmdrift.performance.totals import ScoreTotals
from tests.scores.samples import QUICK, binary, check, expected, expected_of_three, three

OF_ONE = Meaning(["1"], [1], [], ["0", "1"])


def rows_of(y, p, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    columns = range(len(y)), p.tolist(), y.tolist(), [None] * len(y), weights
    return OF_ONE.read(list(zip(*columns, strict=True)))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([0, 1, 6]), st.floats(-3, 3), st.booleans())
def test_figures_are_scikit_learns_with_ties_certainties_and_weights(seed, digits, level, weighs):
    _, y, p = binary(400, seed, level, digits)
    weights = np.where(y, 1.0, 20.0) if weighs else None
    check(measured(rows_of(y, p, weights), [1]), expected(y, p, weights))


def test_totals_are_bounded_close_and_the_same_in_any_batches():
    _, y, p = binary(60_000, level=-5, digits=12)
    rows, found = rows_of(y, p), []
    for size in (700, 60_000):
        totals = ScoreTotals([1], 4096)
        for start in range(0, len(y), size):
            totals.add(rows.take(slice(start, start + size)))
        found.append(totals.metrics())
        assert totals._parts[0][0].table.shape[1] <= 4096
    assert found[0] == found[1]
    check(found[0], expected(y, p), 3e-4)


@pytest.mark.parametrize("shape", ["matrix", "frame", "dicts"])
def test_a_probability_for_each_class(shape):
    X, y, p = three(600)
    frame = pd.DataFrame(p, columns=["cat", "cow", "dog"])[["dog", "cat", "cow"]]
    scores = {"matrix": p, "frame": frame, "dicts": frame.to_dict("records")}[shape]
    found = DriftPipeline(**QUICK).process(X, y, scores=scores).user_metrics
    check(found, expected_of_three(y, p))
    assert (found.label, found.positives) == (None, np.unique_counts(y).counts.min())


@pytest.mark.parametrize("names", [(0, 1), (False, True), ("honest", "fraud"), (2, 1)])
@pytest.mark.parametrize("columns", [1, 2])
def test_the_class_of_a_probability_is_found_and_no_row_is_lost_meanwhile(names, columns):
    X, y, p = binary(1500, level=-5)
    scores = p if columns == 1 else np.column_stack([1 - p, p])
    found = DriftPipeline(**QUICK).process(X, [names[c] for c in y], scores=scores).user_metrics
    assert found.label == names[1]
    check(found, expected(y, p))


def test_a_class_that_cannot_be_told_is_asked_for():
    X, y, _ = binary(1300)
    labels, noise = np.array(["DOWN", "UP"])[y], np.random.default_rng(1).random(len(y))
    with pytest.warns(InputWarning, match="which of .* --score-classes"):
        assert DriftPipeline(**QUICK).process(X, labels, scores=noise).user_metrics is None
    result = DriftPipeline(score_classes="DOWN", **QUICK).process(X, labels, scores=noise)
    check(result.user_metrics, expected(1 - y, noise))


@pytest.mark.parametrize(
    ("scores", "words"),
    [(lambda p: p[:, 0], "there are 3 classes"), (lambda p: p[:, [1, 0, 2]], "their order")],
)
def test_three_classes_are_not_guessed(scores, words):
    X, y, p = three(1300)
    with pytest.warns(InputWarning, match=words):
        assert DriftPipeline(**QUICK).process(X, y, scores=scores(p)).user_metrics is None
    named = DriftPipeline(score_classes=("cow", "cat", "dog"), **QUICK)
    check(named.process(X, y, scores=p[:, [1, 0, 2]]).user_metrics, expected_of_three(y, p))


def test_a_score_of_class_0_or_a_confidence_is_questioned():
    X, y, p = binary(1300)
    with pytest.warns(InputWarning, match="lower than others"):
        DriftPipeline(**QUICK).process(X, y, scores=1 - p)
    with pytest.warns(InputWarning, match="confidence"):
        result = DriftPipeline(**QUICK).process(X, y, None, p > 0.5, scores=np.maximum(p, 1 - p))
    assert result.user_metrics is None


def test_bad_scores_cost_no_row_and_logits_are_not_taken_for_probabilities():
    X, y, p = binary(900)
    scores, pipeline = p.tolist(), DriftPipeline(**QUICK)
    scores[5::10] = [None, "high", 1.5, float("nan"), [0.5, "x"], {"a": []}, -1, [], 10**400] * 10
    with pytest.warns(InputWarning, match="'high' is no probability"):
        result = pipeline.process(X, y, scores=scores)
    good = np.arange(900) % 10 != 5
    assert pipeline.position == 900
    check(result.user_metrics, expected(y[good], p[good]))
    with pytest.warns(InputWarning, match="no probability"):
        assert DriftPipeline(**QUICK).process(X, y, scores=2 * X[:, 0]).user_metrics is None


def test_precision_and_recall_are_of_the_users_own_predictions():
    X, y, p = binary(500)
    result = DriftPipeline(**QUICK).process(X, y, user_predictions=p > 0.2, scores=p)
    check(result.user_metrics, expected(y, p, predicted=p > 0.2))


@pytest.mark.parametrize(("level", "rows"), [(0, [2000]), (-5, range(5000, 8000))])
def test_the_latest_span_is_long_enough_for_a_rare_class(level, rows):
    X, y, p = binary(9000, level=level)
    pipeline = DriftPipeline(**QUICK)
    pipeline.process(X, y, scores=p)
    found = pipeline.user_metrics
    assert found.rows in rows and found.positives >= 200
    check(found, expected(y[-found.rows :], p[-found.rows :]))


def test_events_and_regions_say_what_the_model_lost_in_any_batches():
    X, y, p = binary(5000)
    y = np.where((np.arange(5000) >= 3500) & (X[:, 1] > 0.5), 1 - y, y)
    whole, pipeline, events = DriftPipeline(), DriftPipeline(), []
    result = whole.process(X, y, scores=p)
    for start in range(0, 5000, 777):
        part = slice(start, start + 777)
        events += pipeline.process(X[part], y[part], scores=p[part]).events
        pipeline = DriftPipeline.from_bytes(pipeline.to_bytes())
    assert events == result.events and pipeline.to_bytes() == whole.to_bytes()
    event = next(e for e in events if (e.kind, e.status) == ("change", "confirmed"))
    region = next(r for r in result.regions if r.id == f"{event.episode}-revised")
    theirs, since = event.user_metrics, slice(event.onset, event.position + 1)
    assert theirs == region.user_metrics and "ROC AUC 0." in theirs.text
    assert theirs.inside.roc_auc < 0.3 and theirs.inside_before.roc_auc > 0.8
    check(theirs.inside, expected(y[region.current_ids], p[region.current_ids]))
    check(theirs.overall, expected(y[since], p[since]))
    assert result.to_frame().user_metrics.str.startswith("your model").any()
