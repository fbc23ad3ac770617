"""AADD against its Inequality 2, its pseudocode and its Table 1."""

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from cmdrift.detectors.aadd import AADD, guard_for
from cmdrift.generators import sea
from cmdrift.learners.bayes import posterior
from cmdrift.numeric.neighbors import Points, as_columns
from tests.method import oracle

BATCH = 250
GUARD = guard_for(BATCH / 100_000)


def batches(X, y):
    return [
        Points(as_columns(X[start : start + BATCH]), y[start : start + BATCH])
        for start in range(0, len(y), BATCH)
    ]


def trained(seed):
    """AADD after ten batches of one concept, and the mean of its later analyses."""
    aadd = AADD.untrained(3, 2)
    analyses = [aadd.analyse(batch, GUARD) for batch in batches(*sea(2500, [8], seed=seed))]
    accuracy, similarity = np.mean([(a.accuracy, a.similarity) for a in analyses[1:]], axis=0)
    return aadd, accuracy, similarity


@pytest.mark.parametrize("theta", [0, 0.05, 0.3])
def test_with_no_guard_a_change_is_inequality_2(theta):
    aadd, accuracies, verdicts = AADD.untrained(3, 2), [], []
    first, *later = batches(*sea(120 * BATCH, (8, 9, 6, 10)))
    aadd.analyse(first, 0, theta)
    for batch in later:
        accuracy = (posterior(aadd.learner, batch.columns).argmax(axis=0) == batch.labels).mean()
        similarity = aadd.similarities(batch.columns).mean()
        stable = np.mean(accuracies) if accuracies else 0  # unknown until the second batch
        is_conflict = oracle.conflicts(accuracy, similarity, round(stable, 12), theta)
        verdicts.append(aadd.analyse(batch, 0, theta).verdict)
        assert verdicts[-1] == ("change" if is_conflict else "noise")
        accuracies = [] if is_conflict else [*accuracies, accuracy]
    assert {"change", "noise"} == set(verdicts)


def test_the_learner_and_the_similarity_function_are_naive_bayes():
    X, y = sea(10 * BATCH, [8])
    aadd, is_right = AADD.untrained(3, 2), []
    for batch in batches(X, y):
        assert aadd.analyse(batch, GUARD).verdict == "noise"
        is_right += list(posterior(aadd.learner, batch.columns).argmax(axis=0) == batch.labels)
    columns = as_columns(X)
    for ours, labels in [
        (posterior(aadd.learner, columns)[1], y),
        (aadd.similarities(columns), is_right),
    ]:
        assert ours == pytest.approx(GaussianNB().fit(X, labels).predict_proba(X)[:, 1], abs=0.005)


@pytest.mark.parametrize("seed", range(3))
def test_noise_leaves_similarity_alone_and_is_learnt(seed):
    aadd, _, similarity = trained(seed)
    analysis = aadd.analyse(*batches(*sea(BATCH, [8], seed=seed + 10)), GUARD)
    assert analysis.verdict == "noise"
    assert analysis.similarity == pytest.approx(similarity, abs=0.03)
    assert not analysis.conflicts.any()
    assert aadd.learner.counts.sum() == 11 * BATCH


@pytest.mark.parametrize("seed", range(3))
def test_an_extension_lowers_similarity_and_accuracy_and_is_learnt(seed):
    aadd, accuracy, similarity = trained(seed)
    X, y = sea(BATCH, [8], seed=seed + 10)
    X[::2, 0] += 12  # new ground, where the old boundary is a poor guide
    analysis = aadd.analyse(*batches(X, y), GUARD)
    assert analysis.verdict == "extension"
    assert analysis.similarity < similarity - 0.3
    assert analysis.accuracy < accuracy
    assert not analysis.conflicts.any()
    assert aadd.learner.counts.sum() == 11 * BATCH


@pytest.mark.parametrize("seed", range(3))
def test_a_change_lowers_only_accuracy_and_starts_a_new_learner(seed):
    aadd, accuracy, similarity = trained(seed)
    X, y = sea(BATCH, [11], noise=0, seed=seed + 10)
    analysis = aadd.analyse(*batches(X, y), GUARD)
    assert analysis.verdict == "change"
    assert analysis.similarity == pytest.approx(similarity, abs=0.03)
    assert analysis.accuracy < accuracy - 0.1
    assert aadd.learner.counts.sum() == aadd.correctness.counts.sum() == BATCH
    is_relabelled = y != (X[:, :2].sum(axis=1) <= 8)
    assert analysis.conflicts[is_relabelled].mean() > 0.8
    assert is_relabelled[analysis.conflicts].mean() > 0.8
