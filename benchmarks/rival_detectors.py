"""River's and MOA's detectors, which watch a learner's errors."""

import numpy as np
from river.drift import ADWIN
from river.drift.binary import DDM, HDDMW

# From the most sensitive setting to the least.
RIVALS = {
    "ADWIN": (
        lambda delta: ADWIN(delta=delta, clock=8),
        [1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.005, 0.001],
    ),
    "DDM": (lambda level: DDM(drift_threshold=level), [2, 2.25, 2.5, 2.75, 3, 3.5, 4, 5, 7, 10]),
    "HDDM-W": (
        lambda risk: HDDMW(drift_confidence=risk, warning_confidence=risk),
        [0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 0.0001],
    ),
}
# The bounds of ADWIN and SEED grow with the root of -log(delta), so that takes even steps.
DELTAS = [float(f"{delta:.1e}") for delta in 10 ** -(np.linspace(0, 15.5, 127) ** 2)]
# STEPD's p-value is 1 less a probability, so none lies between 0 and 1e-16.
ALPHAS = [float(f"{alpha:.1e}") for alpha in np.logspace(-1, -16, 31)]


class MoaDetector:
    """One of MOA's detectors, used like River's. capymoa's wrapper would keep every value."""

    def __init__(self, name, **settings):
        from capymoa.drift import detectors

        self._detector = getattr(detectors, name)(**settings).moa_detector
        self.update = self._detector.input

    @property
    def drift_detected(self):
        return self._detector.getChange()


def _stepd(window):
    return lambda alpha: MoaDetector("STEPD", window_size=window, alpha_drift=alpha), ALPHAS


# For real streams, whose error rates wander: each rival's variants, with far wider sweeps.
SWEEPS = {
    "ADWIN": {"delta": (RIVALS["ADWIN"][0], DELTAS)},
    "SEED": {"delta": (lambda delta: MoaDetector("SEED", delta=delta), DELTAS)},
    "STEPD": {f"window {window}, alpha": _stepd(window) for window in (30, 100, 300, 1000)},
}


def bayes_errors(X, y):
    """Whether Gaussian naive Bayes, trained on all earlier rows, misses each row."""
    odds = []
    for label in range(y.max() + 1):
        own = (y == label)[:, None] * 1.0
        count, total, squares = (np.cumsum(own * X**p, axis=0) - own * X**p for p in range(3))
        mean = total / np.maximum(count, 1)
        variance = squares / np.maximum(count, 1) - mean**2 + 1e-3
        surprise = ((X - mean) ** 2 / variance + np.log(variance)).sum(axis=1) / 2
        odds.append(np.log(count[:, 0] + 1e-9) - surprise)
    return (np.argmax(odds, axis=0) != y).astype(int).tolist()


def alarms(detector, errors, warmup=100):
    for position in range(warmup, len(errors)):
        detector.update(errors[position])
        if detector.drift_detected:
            yield position


def swept_alarms(name, variant, level, errors):
    """The rows at which one of `SWEEPS` alarms. Errors are NaN until there is a model."""
    detector = SWEEPS[name][variant][0](level)
    return list(alarms(detector, errors.tolist(), warmup=int(np.isnan(errors).sum())))


def tuned(name, stable_errors, allowed):
    """The most sensitive setting with at most `allowed` false alarms, and how many it has.

    DDM alarms at any setting on its first error after a flawless start. Where no setting keeps
    to the allowance, the alarms that the least sensitive one raises are not held against it.
    """
    make, settings = RIVALS[name]

    def count(setting):
        return sum(len(list(alarms(make(setting), errors))) for errors in stable_errors)

    best = settings[-1], count(settings[-1])
    allowed += best[1] if best[1] > allowed else 0
    for setting in reversed(settings[:-1]):
        if (found := count(setting)) > allowed:
            break
        best = setting, found
    return best
