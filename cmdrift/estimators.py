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
from cmdrift.features.rows import Features
from cmdrift.features.strict import encode_strictly
from cmdrift.features.tables import to_features
from cmdrift.features.text_frames import encoder_for, growing
from cmdrift.learners.bayes import absorb, posterior
from cmdrift.numeric.arrays import Floats, Ints, grown
from cmdrift.numeric.neighbors import Points, as_columns, subset
from cmdrift.state.storage import copy_of


def _listed(values: Any, otherwise: Any = None) -> Any:
    """The items of a list, an array, a series or an index."""
    if hasattr(values, "tolist"):
        return values.tolist() if getattr(values, "ndim", 0) == 1 else otherwise
    return values if isinstance(values, list | tuple | range) else otherwise


class _StreamClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Checks input, and numbers the classes in the order that they first appear.

    A frame's text columns become one column for each category.
    """

    _allows_nan = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allows_nan
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Forget everything, and learn the rows in order."""
        if hasattr(self, "classes_"):
            delattr(self, "classes_")
        return self.partial_fit(X, y)

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Learn the stream's next rows. New classes may appear at any time."""
        is_first = not hasattr(self, "classes_")
        codes = None if is_first else self._known_codes(y, classes)
        if codes and (values := self._as_numbers(X)) is not None and len(values) == len(codes):
            self._learn(values, np.array(codes, np.int64))
            return self
        if is_first:
            self._encoder: Encoder | None = encoder_for(X)
        features = to_features(X, MOST_FEATURES) if self._encoder else None
        values, labels = self._checked(X, features, y=y, reset=is_first)
        if is_first:
            self._codes: dict[Any, int] = {}
        if not codes:
            check_classification_targets(labels)
            if is_first:
                self._start(values.shape[1])
            codes = self._new_codes(labels, classes)
        start = 0
        for part in growing(self._encoder, features) if self._encoder and features else [values]:
            self._learn(part, np.array(codes[start : (start := start + len(part))], np.int64))
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Class probabilities, in the order of `classes_`."""
        if not hasattr(self, "classes_"):
            check_is_fitted(self, "classes_")
        if (values := self._as_numbers(X)) is None:
            features = to_features(X, MOST_FEATURES) if self._encoder else None
            values = self._checked(X, features, reset=False)
        by_code = self._probabilities(values)
        if by_code.shape[1] < len(self.classes_):  # some were only announced
            by_code = grown(by_code, len(by_code), by_code.shape[1] + 1)
        return by_code.take(self._columns, axis=1)

    def predict(self, X: ArrayLike) -> Any:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def __setstate__(self, state: Any) -> None:
        """joblib may load arrays read-only, and the kernels write to theirs."""
        super().__setstate__(deepcopy(state))

    # scikit-learn's checks take ten times as long as a row does. The next two methods pass what
    # plainly needs none, and return None for all else.

    def _known_codes(self, y: Any, classes: Any) -> list[int] | None:
        try:
            if classes is None or self._announced.issuperset(_listed(classes)):
                return [self._codes[label] for label in _listed(y)]
        except (KeyError, TypeError):
            pass
        return None

    def _as_numbers(self, X: Any) -> Floats | None:
        if (names := getattr(self, "feature_names_in_", None)) is not None:
            if self._encoder or _listed(getattr(X, "columns", None), ()) != names.tolist():
                return None
        elif self._encoder or type(X) not in (np.ndarray, list):
            return None
        try:
            values = np.asarray(X)
        except ValueError:
            return None
        if values.shape[1:] != (self.n_features_in_,) or values.dtype.kind not in "fiub":
            return None
        unusual = np.isinf(values) if self._allows_nan else ~np.isfinite(values)
        if not len(values) or np.count_nonzero(unusual):
            return None
        return values.astype(np.float64, copy=False)

    def _new_codes(self, labels: Any, classes: ArrayLike | None) -> list[int]:
        known = [getattr(self, "classes_", None), classes, labels]
        self.classes_: Any = unique_labels(*(some for some in known if some is not None))
        codes = [self._codes.setdefault(label, len(self._codes)) for label in labels.tolist()]
        self._announced = set(self.classes_.tolist())
        self._columns = np.array([self._codes.get(label, -1) for label in self.classes_.tolist()])
        return codes

    def _checked(self, X: ArrayLike, features: Features | None, **options: Any) -> Any:
        finite = "allow-nan" if self._allows_nan else True
        if self._encoder is None or features is None:
            return validate_data(self, X, dtype=np.float64, ensure_all_finite=finite, **options)
        validate_data(self, X, skip_check_array=True, **options)  # the columns' names
        values = encode_strictly(self._encoder, features)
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

    _allows_nan = True

    def _start(self, features: int) -> None:
        settings = self.get_params(deep=False)
        if isinstance(self.learner, BaseEstimator) and is_classifier(self.learner):
            settings["learner"] = type(self.learner).__name__
            settings["learner_params"] = self.learner.get_params(deep=False)
        self._config = Config.of(**settings)
        self._early_rows = np.empty((0, features)), np.empty(0, np.int64)

    def _learn(self, values: Floats, codes: Ints) -> None:
        config, seen = self._config, len(self._early_rows[1])
        if seen < config.warmup:
            early = grown(self._early_rows[0], seen, values.shape[1])
            rows = np.vstack([early, values]), np.append(self._early_rows[1], codes)
            self._early_rows = rows[0][: config.warmup].copy(), rows[1][: config.warmup].copy()
            # Until the warm-up is complete, the model starts over on the rows so far.
            if (warmup := self._warmup_at(len(rows[1]))) > self._warmup_at(seen):
                self._engine = Engine(replace(config, warmup=warmup), rows[0][:warmup])
                self.transitions_: list[Transition] = []
                values, codes = rows
        self.transitions_ += self._engine.learn(values, codes).transitions

    def _warmup_at(self, rows: int) -> int:
        """The committee learns from each later row too, so it starts over only as they double."""
        if rows >= self._config.warmup or self._config.learner != "committee":
            return min(rows, self._config.warmup)
        return (1 << rows.bit_length()) // 2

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
        self._learner = copy_of(self._aadd.learner)  # it has learnt the waiting rows too
        self._waiting: list[Points] = []  # for a whole batch
        self._rows = 0
        self.verdicts_: list[str] = []
        self.conflicts_: list[int] = []

    def _learn(self, values: Floats, codes: Ints) -> None:
        width, classes, size = values.shape[1], len(self._codes), self.batch_size
        self._origin = values[0].copy() if self._origin is None else self._origin
        if self._learner.means.shape != (classes, width):
            self._aadd.widen(width, classes)
            self._learner = self._learner.widened(width, classes)
            self._origin = grown(self._origin, width)
            self._waiting = [Points(grown(old, width), labels) for old, labels in self._waiting]
        self._waiting.append(rows := Points(as_columns(values - self._origin), codes))
        self._rows += len(codes)
        if self._rows >= size:
            columns, labels = zip(*self._waiting, strict=True)
            rows = self._analyse(Points(np.hstack(columns), np.concatenate(labels)))
            self._waiting, self._rows = [rows], len(rows.labels)
            self._learner = copy_of(self._aadd.learner)
        absorb(self._learner, rows)

    def _analyse(self, rows: Points) -> Points:
        """Judge and learn the whole batches, and return the rest."""
        size, whole = self.batch_size, len(rows.labels) // self.batch_size * self.batch_size
        guard = guard_for(size / self.false_alarm_interval) if self.guard is None else self.guard
        for start in range(0, whole, size):
            batch = subset(rows, np.arange(start, start + size))
            analysis = self._aadd.analyse(batch, guard, self.theta)
            conflicts = len(self.verdicts_) * size + np.flatnonzero(analysis.conflicts)
            self.conflicts_ += conflicts.tolist()
            self.verdicts_.append(analysis.verdict)
        return subset(rows, np.arange(whole, len(rows.labels)))

    def _probabilities(self, values: Floats) -> Floats:
        assert self._origin is not None
        return posterior(self._learner, as_columns(values - self._origin)).T
