"""The estimate of the user's model's figures, before labels come."""

import numpy as np

from cmdrift import DriftPipeline
from tests.scores.samples import QUICK, binary, expected, expected_of_three, three


def calibrated_on(X, y, scores):
    pipeline = DriftPipeline(**QUICK)
    pipeline.process(X, y, scores=scores)
    return pipeline


def test_it_follows_harder_inputs_though_the_scores_are_not_calibrated():
    X, y, p = binary(12_000)
    pipeline, (X, y, p) = calibrated_on(X, y, p**3), binary(12_000, seed=1)
    assert pipeline.estimate() is None
    hard = np.flatnonzero(abs(X[:, 0]) < 0.5)[:2000]
    pipeline.process(X[hard], None, scores=p[hard] ** 3)
    found, truth = pipeline.estimate(), expected(y[hard], p[hard] ** 3)
    assert pipeline.user_metrics.roc_auc > 0.84 and found.roc_auc.high < 0.7
    for name in ("roc_auc", "average_precision", "log_loss", "accuracy"):
        assert abs(getattr(found, name).value - truth[name]) < 0.035
    assert found == pipeline.estimate(p[hard] ** 3) and "change of concept" in found.note
    assert found == DriftPipeline.from_bytes(pipeline.to_bytes()).estimate()


def test_its_intervals_cover_about_nine_in_ten():
    for make, figures in ((binary, expected), (three, expected_of_three)):
        pipeline, covered = calibrated_on(*make(8000)), []
        for seed in range(1, 21):
            _, y, p = make(500, seed)
            found, truth = pipeline.estimate(p), figures(y, p)
            for name in ("roc_auc", "log_loss", "accuracy", "f1"):
                covered.append(getattr(found, name).low <= truth[name] <= getattr(found, name).high)
        assert 0.8 <= np.mean(covered) < 0.99


def test_a_release_with_another_scale_is_calibrated_afresh():
    X, y, p = binary(16_000)
    pipeline = calibrated_on(X[:10_000], y[:10_000], p[:10_000])
    result = pipeline.process(X[10_000:14_000], y[10_000:14_000], scores=p[10_000:14_000] / 5)
    assert [notice.code for notice in result.notices] == ["recalibrated"]
    found = pipeline.estimate(p[14_000:] / 5)
    assert abs(found.positives - y[14_000:].sum()) < 70 and found.calibration_rows <= 4000
