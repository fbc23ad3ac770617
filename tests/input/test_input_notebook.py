"""Results as frames and summaries, and the classifiers of scikit-learn and River on real tables."""

import pickle
from html.parser import HTMLParser

import narwhals as nw
import numpy as np
import pytest
from sklearn.model_selection import cross_val_score

from cmdrift import AADDClassifier, CMDriftClassifier, DriftPipeline, InputWarning
from tests.input.junk import clean

ROWS, LABELS = clean(2500)
SHADY = "<script>$\x1b[2J"
BACKENDS = ["pandas", "polars", "pyarrow"]


@pytest.fixture(scope="module")
def result():
    """The labels of one colour flip, and one row is bad."""
    rows = [row | {"colour": row["colour"].replace("teal", SHADY)} for row in ROWS]
    rows[300]["price"] = "abc"
    flips = [at >= 1500 and row["colour"] == SHADY for at, row in enumerate(rows)]
    y = [
        "keep" if (label == "keep") ^ flip else 0 for label, flip in zip(LABELS, flips, strict=True)
    ]
    with pytest.warns(InputWarning):
        return DriftPipeline().process(rows, y)


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_table_becomes_a_frame(result, backend):
    pytest.importorskip(backend)

    def table(name, source=result):
        return nw.from_native(source.to_frame(name, backend))

    assert table("events")["status"].to_list() == [event.status for event in result.events]
    assert table("rules")["text"].to_list()[-1] == result.regions[-1].rules[-1].text
    assert table("rejected").rows()[0][:3] == (300, "bad_feature", "price")
    assert len(table("readings")) == len(result.readings) and len(table("notices")) == 1
    predictions = table("predictions")
    assert predictions["row"].to_list() == [at for at in range(2500) if at != 300]
    assert predictions["prediction"][-1] == str(result.predictions[-1])
    nothing = table("events", DriftPipeline().process(ROWS[:5], LABELS[:5]))
    assert (len(nothing), nothing.columns) == (0, table("events").columns)
    with pytest.raises(ValueError, match="table must be one of events"):
        table("regions")


def test_the_summary_names_the_drift_and_keeps_the_users_text_as_text(result):
    headline, episode, *remarks = repr(result).splitlines()
    assert headline.startswith("2,500 rows, 1 episode of drift, accuracy ")
    assert "change, confirmed" in episode and r"colour = <script>$\x1b[2J" in episode
    assert remarks[0] == "1 row rejected as bad_feature."

    tags, texts, page = set(), [], HTMLParser()
    page.handle_starttag, page.handle_data = lambda tag, _: tags.add(tag), texts.append
    page.feed(result._repr_html_())
    assert tags == {"div", "p", "b", "table", "tr", "th", "td"}
    assert any(f"colour = {SHADY}" in text for text in texts)


def frame_of(rows, backend):
    pytest.importorskip(backend)
    return nw.from_dicts(rows, backend=backend).to_native()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", [CMDriftClassifier, AADDClassifier])
def test_estimators_take_text_columns_and_later_categories(kind, backend):
    rows = [
        row | {"colour": "pink"} if at > 600 and at % 4 == 0 else row for at, row in enumerate(ROWS)
    ]
    y = np.array([row["colour"] in ("teal", "pink") for row in rows])
    X, parts = frame_of(rows, backend), kind()
    whole = kind().fit(X[:1200], y[:1200])
    for start, end in [(0, 1), (1, 70), (70, 700), (700, 1200)]:
        parts = pickle.loads(pickle.dumps(parts.partial_fit(X[start:end], y[start:end])))
    assert (parts.predict_proba(X) == whole.predict_proba(X)).all()
    assert whole.score(X[1200:], y[1200:]) > 0.98
    assert whole.n_features_in_ == 5
    assert len(whole.predict(frame_of([rows[0] | {"colour": "unheard of"}], backend))) == 1


def test_an_estimator_says_which_text_it_leaves_out_and_works_in_cross_validation():
    X = frame_of([row | {"note": f"order {at}"} for at, row in enumerate(ROWS[:900])], "pandas")
    with pytest.warns(InputWarning, match="note looks like an ID"):
        assert cross_val_score(CMDriftClassifier(), X, LABELS[:900], cv=2).min() > 0.9
        model = CMDriftClassifier().fit(X, LABELS[:900])
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(X.rename(columns={"price": "cost"}))


@pytest.fixture
def river_classifier():
    pytest.importorskip("river")
    from cmdrift.river import RiverClassifier

    return RiverClassifier


@pytest.mark.filterwarnings("ignore::cmdrift.InputWarning")
def test_rivers_checks(river_classifier):
    from river.checks import check_estimator

    check_estimator(river_classifier())
    assert river_classifier(window=200).clone().pipeline.config.window == 200


def test_rivers_evaluator_scores_what_the_pipeline_predicts(river_classifier):
    from river import evaluate, metrics

    rows, labels, model = ROWS[:800], LABELS[:800], river_classifier()
    list(
        evaluate.iter_progressive_val_score(
            zip(rows[:100], labels, strict=False), model, metrics.Accuracy()
        )
    )
    later = zip(rows[100:], labels[100:], strict=True)
    accuracy = evaluate.progressive_val_score(later, model, metrics.Accuracy()).get()
    ours = DriftPipeline().process(rows, labels).predictions
    assert accuracy == pytest.approx(np.mean(ours[100:] == labels[100:]))
    assert model.predict_one(rows[0] | {"price": "abc"}) is None
