"""The scikit-learn estimators."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import estimator_checks_generator

from cmdrift import AADDClassifier, CMDriftClassifier
from cmdrift.generators import sea

CHECKS = [
    pytest.param(estimator, check, id=f"{type(estimator).__name__}-{check.func.__name__}")
    for model in (CMDriftClassifier(), AADDClassifier())
    for estimator, check in estimator_checks_generator(model)
    # Only for estimators that take GPU arrays and the like, and only with a SciPy flag set.
    if check.func.__name__ != "check_array_api_input"
]


@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [CMDriftClassifier, AADDClassifier])
def test_partial_fits_add_up_to_one_fit(kind):
    X, codes = sea(2000, thresholds=(6, 11))
    y, model = np.array(["up", "down"])[codes], kind()
    for rows in np.split(np.arange(len(y)), [1, 40, 99, 101, 777]):
        model.partial_fit(X[rows], y[rows], classes=["up", "down", "never"])
    probabilities = model.predict_proba(X)
    assert model.classes_.tolist() == ["down", "never", "up"]
    assert (probabilities[:, [0, 2]] == kind().fit(X, y).predict_proba(X)).all()


@pytest.mark.parametrize("learner", ["knn", "nb", "tree", "svm", LogisticRegression(C=5)])
def test_every_base_learner_follows_a_change(learner):
    X, y = sea(3000, thresholds=(6, 11))
    later, truth = sea(1000, thresholds=(11,), noise=0, seed=1)
    model = CMDriftClassifier(learner=learner).fit(X, y)
    assert model.score(later, truth) > 0.87
    assert "change" in {event.kind for event in model.transitions_}


def test_bad_parameters_are_named():
    with pytest.raises(ValueError, match="window must be a whole number"):
        CMDriftClassifier(window=3).fit(*sea(50))
    with pytest.raises(ValueError, match="learner must be"):
        CMDriftClassifier(learner="os.system").fit(*sea(50))


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_made_in_mid_stream_goes_its_own_way(copied):
    X, y = sea(2000, thresholds=(6, 11))
    model = CMDriftClassifier().fit(X[:777], y[:777])
    before = model.predict_proba(X)
    other = copied(model).partial_fit(X[777:], y[777:])
    assert (model.predict_proba(X) == before).all()
    assert (other.predict_proba(X) == CMDriftClassifier().fit(X, y).predict_proba(X)).all()


@pytest.mark.parametrize("kind", [CMDriftClassifier, AADDClassifier])
def test_single_rows_add_up_to_one_fit_and_are_still_checked(kind):
    (X, y), model = sea(560), kind()
    y[300:] += y[300:]  # a third class
    for row in range(len(y)):
        model.partial_fit(X[[row]] if row % 2 else [X[row].tolist()], [y[row]])
        if row in (40, 99, 559):
            fitted = kind().fit(X[: row + 1], y[: row + 1])
            assert (model.predict_proba(X) == fitted.predict_proba(X)).all()
    for rows, labels, text in [
        (X[:1] * np.inf, [0], "infinity"),
        (X[:1, :2], [0], "features"),
        (X[:2], [0], "inconsistent"),
        (X[:1], [0.5], "label type"),
    ]:
        with pytest.raises(ValueError, match=text):
            model.partial_fit(rows, labels)
