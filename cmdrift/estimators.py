"""The method as scikit-learn classifiers. Rows are taken in order, as a stream."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from cmdrift.config.features import MOST_FEATURES
from cmdrift.config.method import Config, Metric, Profile
from cmdrift.detectors.aadd import AADD, THETA, guard_for
from cmdrift.engine.loop import Engine
from cmdrift.engine.output import Transition
from cmdrift.features.encoder import Encoder
from cmdrift.features.strict import encode_strictly
from cmdrift.features.tables import to_features
from cmdrift.features.text_frames import encoder_for, growing
from cmdrift.learners.bayes import absorb, posterior
from cmdrift.numeric.arrays import Floats, Ints, grown
from cmdrift.numeric.neighbors import Points, as_columns, pooled, subset
from cmdrift.state.storage import copy_of


class _StreamClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Checks input, and numbers the classes in the order that they first appear.

    A frame's text columns become one column for each category.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Forget everything, and learn the rows in order."""
        if hasattr(self, "classes_"):
            delattr(self, "classes_")
        return self.partial_fit(X, y)

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Learn the stream's next rows. New classes may appear at any time."""
        is_first = not hasattr(self, "classes_")
        if is_first:
            self._encoder: Encoder | None = encoder_for(X)
        values, labels = self._checked(X, y=y, reset=is_first)
        check_classification_targets(labels)
        if is_first:
            self._start(values.shape[1])
            self._codes: dict[Any, int] = {}
        known = [getattr(self, "classes_", None), classes, labels]
        self.classes_: Any = unique_labels(*(some for some in known if some is not None))
        codes = [self._codes.setdefault(label, len(self._codes)) for label in labels.tolist()]
        parts = growing(self._encoder, to_features(X, MOST_FEATURES)) if self._encoder else [values]
        start = 0
        for part in parts:
            self._learn(part, np.array(codes[start : (start := start + len(part))], np.int64))
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Class probabilities, in the order of `classes_`."""
        check_is_fitted(self, "classes_")
        by_code = self._probabilities(self._checked(X, reset=False))
        probabilities = np.zeros((len(by_code), len(self.classes_)))
        probabilities[:, np.searchsorted(self.classes_, list(self._codes))] = by_code
        return probabilities

    def predict(self, X: ArrayLike) -> Any:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def __setstate__(self, state: Any) -> None:
        """joblib may load arrays read-only, and the kernels write to theirs."""
        super().__setstate__(deepcopy(state))

    def _checked(self, X: ArrayLike, **options: Any) -> Any:
        finite = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        if self._encoder is None:
            return validate_data(self, X, dtype=np.float64, ensure_all_finite=finite, **options)
        validate_data(self, X, skip_check_array=True, **options)  # the columns' names
        values = encode_strictly(self._encoder, to_features(X, MOST_FEATURES))
        if "y" in options:
            return check_X_y(values, options["y"], ensure_all_finite=finite, estimator=self)
        return check_array(values, ensure_all_finite=finite, estimator=self)

    def _start(self, features: int) -> None:
        raise NotImplementedError

    def _learn(self, values: Floats, codes: Ints) -> None:
        raise NotImplementedError

    def _probabilities(self, values: Floats) -> Floats:
        raise NotImplementedError


@dataclass(repr=False, eq=False)
class CMDriftClassifier(_StreamClassifier):
    """Detects drift, finds its region and repairs its training sample as it learns.

    The parameters are settings of `Config`, and None leaves one to the profile. `learner` may
    also be a scikit-learn classifier. `transitions_` lists the episodes' events so far.

    >>> from cmdrift.generators import sea
    >>> X, y = sea(4000, thresholds=(7, 9.5))
    >>> model = CMDriftClassifier().fit(X[:3500], y[:3500])
    >>> model.transitions_[0].kind, model.score(X[3500:], y[3500:]) > 0.85
    ('change', True)
    """

    profile: Profile = "default"
    window: int | None = None
    learner: Any = None
    neighbors: int | None = None
    metric: Metric | None = None
    false_alarm_interval: int | None = None
    sample_size: int | None = None
    seed: int = 0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _start(self, features: int) -> None:
        settings = self.get_params(deep=False)
        if isinstance(self.learner, BaseEstimator) and is_classifier(self.learner):
            settings["learner"] = type(self.learner).__name__
            settings["learner_params"] = self.learner.get_params(deep=False)
        self._config = Config.of(**settings)
        self._early_rows = np.empty((0, features)), np.empty(0, np.int64)

    def _learn(self, values: Floats, codes: Ints) -> None:
        if len(self._early_rows[1]) < self._config.warmup:
            # Until the warm-up is complete, each call starts over with the rows so far.
            early = grown(self._early_rows[0], len(self._early_rows[1]), values.shape[1])
            values = np.vstack([early, values])
            codes = np.append(self._early_rows[1], codes)
            warmup = min(self._config.warmup, len(codes))
            self._early_rows = values[:warmup].copy(), codes[:warmup].copy()
            self._engine = Engine(replace(self._config, warmup=warmup), values[:warmup])
            self.transitions_: list[Transition] = []
        self.transitions_ += self._engine.learn(values, codes).transitions

    def _probabilities(self, values: Floats) -> Floats:
        return self._engine.parts.predictor.predict_proba(values)  # which notes nothing


@dataclass(repr=False, eq=False)
class AADDClassifier(_StreamClassifier):
    """Naive Bayes that AADD replaces whenever a batch conflicts with it.

    `guard` is how many standard errors accuracy must fall by. None derives it from
    `false_alarm_interval`, and 0 is the paper's method. `verdicts_` has one entry per batch, and
    `conflicts_` the rows, counted from 0, that conflicted.

    >>> from cmdrift.generators import sea
    >>> AADDClassifier().fit(*sea(5000, thresholds=(6, 11))).verdicts_[9:12]
    ['noise', 'change', 'noise']
    """

    batch_size: int = 250
    theta: float = THETA
    guard: float | None = None
    false_alarm_interval: int = Config.false_alarm_interval

    def _start(self, features: int) -> None:
        Config(false_alarm_interval=self.false_alarm_interval)
        if self.batch_size < 1 or self.theta < 0 or (self.guard or 0) < 0:
            raise ValueError("batch_size must be at least 1, and theta and guard at least 0")
        self._aadd = AADD.untrained(features, 1)
        self._origin: Floats | None = None
        self._waiting = Points(np.empty((features, 0), np.float32), np.empty(0, np.int64))
        self.verdicts_: list[str] = []
        self.conflicts_: list[int] = []

    def _learn(self, values: Floats, codes: Ints) -> None:
        width = values.shape[1]
        self._origin = values[0].copy() if self._origin is None else grown(self._origin, width)
        self._aadd.widen(width, len(self._codes))
        waiting = self._waiting._replace(columns=grown(self._waiting.columns, width))
        rows = pooled(waiting, Points(as_columns(values - self._origin), codes))
        size, whole = self.batch_size, len(rows.labels) // self.batch_size * self.batch_size
        guard = guard_for(size / self.false_alarm_interval) if self.guard is None else self.guard
        for start in range(0, whole, size):
            batch = subset(rows, np.arange(start, start + size))
            analysis = self._aadd.analyse(batch, guard, self.theta)
            conflicts = len(self.verdicts_) * size + np.flatnonzero(analysis.conflicts)
            self.conflicts_ += conflicts.tolist()
            self.verdicts_.append(analysis.verdict)
        self._waiting = subset(rows, np.arange(whole, len(rows.labels)))

    def _probabilities(self, values: Floats) -> Floats:
        assert self._origin is not None
        learner = copy_of(self._aadd.learner)
        absorb(learner, self._waiting)
        return posterior(learner, as_columns(values - self._origin)).T
