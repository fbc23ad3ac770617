"""Everything that it takes to predict. A model update is a lean copy of this."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from cmdrift.config.learner import OWN_LEARNERS, unfitted
from cmdrift.config.method import Config
from cmdrift.learners import scikit
from cmdrift.learners.committee import Committee
from cmdrift.learners.forecast import PredictorView, forecast, prepared
from cmdrift.learners.forest import LONG_MEMORY, regrow
from cmdrift.learners.knn import MEDIUM_MEMORY
from cmdrift.learners.lateness import NO_HINDSIGHT, Hindsight
from cmdrift.learners.network import rescale
from cmdrift.learners.sample import Sample
from cmdrift.learners.tracker import Tracker
from cmdrift.numeric.arrays import Floats, Ints, Rows, Singles, State, grown
from cmdrift.numeric.compiled import Packed, pack
from cmdrift.numeric.history import History, HistoryView
from cmdrift.numeric.neighbors import LARGEST, Points, Space, space_of
from cmdrift.numeric.scaling import Scaling, scaling_of
from cmdrift.numeric.windows import origin_of
from cmdrift.state.storage import copy_of, restored

ROWS_AT_ONCE = 1024
SHORTEST_CONCEPT = 50
TRAINING_ROWS = 1000  # of the scaling
# These stand in where there is none, so that the kernels are compiled for one type.
_NO_COMMITTEE = Committee.untrained(Scaling.unit(0))
_NO_TRACKER = Tracker.untrained(Scaling.unit(0), 0)


def checked(X: Floats, features: int) -> Floats:
    """A copy in the one layout that the kernels are compiled for."""
    if X.shape[1:] != (features,):
        raise ValueError(f"expected rows of {features} features, not shape {X.shape}")
    return np.array(X, np.float64, order="C")


def _rehearsals(config: Config) -> int:
    """Only the paper's detectors and the committee have a use for the tracker."""
    return 2 if config.is_paper else int(config.learner == "committee")


@dataclass
class Predictor:
    learner: str
    learner_params: dict[str, Any]
    neighbors: int
    is_scaled: bool
    seed: int
    origin: Floats
    scaling: Scaling
    space: Space
    history: History
    sample: Sample
    tracker: Tracker
    rehearsals: int  # earlier rows that the tracker learns again for each new one; at 0 it is idle
    committee: Committee | None
    classes: int = 1
    concept_start: int = 0
    _weights: Floats = field(default_factory=lambda: np.empty(0), init=False)
    _fitted: list[Any] = field(default_factory=list, init=False)  # a scikit-learn learner, lazily
    _packed: Packed[PredictorView] | None = field(default=None, init=False)

    @classmethod
    def untrained(cls, config: Config, warmup_values: Floats) -> Self:
        rows, features = warmup_values.shape
        origin = origin_of(warmup_values)
        gap = np.full(features, 0 if config.is_paper else np.nan, np.float32)
        points = Points(prepared(warmup_values, origin, gap).T.copy(), np.zeros(rows, np.int64))
        scaling = scaling_of(points, trims=not config.is_paper)
        history = History(Points(np.empty((features, 0), np.float32), np.empty(0, np.int64)))
        return cls(
            config.learner,
            config.learner_params,
            config.neighbors,
            config.scale,
            config.seed,
            origin,
            scaling,
            space_of(scaling.by_relevance() if config.scale else np.ones(features), config.metric),
            history,
            Sample.of(history.latest(0), np.empty(0, np.int64)),
            Tracker.untrained(scaling, config.seed),
            _rehearsals(config),
            Committee.untrained(scaling) if config.learner == "committee" else None,
        )

    @classmethod
    def from_state(cls, state: State) -> Self:
        return restored(cls, state)

    def configure(self, config: Config) -> None:
        """Go on under settings that may be new. The history and the sample suit any of them."""
        self.learner, self.learner_params = config.learner, config.learner_params
        self.neighbors, self.seed = config.neighbors, config.seed
        self.rehearsals = _rehearsals(config)
        weights = self.space.weights
        if config.scale != self.is_scaled:
            weights = self.scaling.by_relevance() if config.scale else np.ones_like(weights)
        self.is_scaled, self.space = config.scale, space_of(weights, config.metric)
        if config.learner != "committee":
            self.committee = None
        elif not self.committee:
            self.committee = Committee.untrained(self.scaling).widened(len(weights), self.classes)

    @property
    def is_scikit(self) -> bool:
        return self.learner not in OWN_LEARNERS

    @property
    def class_weights(self) -> Floats:
        """How many rows of the unsampled stream a row of each class stands for."""
        return grown(self._weights[: self.classes], self.classes, fill=1)

    def weigh(self, weights: list[float]) -> None:
        """By class code. They are not part of the state, as they belong to the labels."""
        if weights != self._weights.tolist():
            self._weights, self._packed = np.array(weights, np.float64), None

    def published(self) -> Self:
        """A copy for a client, which gets no labels: only what it uses."""
        end, latest = self.history.end, self.history.latest(MEDIUM_MEMORY if self.committee else 0)
        latest.columns[self.space.weights == 0] = 0  # they count for nothing, and now take no room
        return replace(
            self,
            history=History(latest, end - len(latest.labels), end),
            sample=Sample.of(*self.sample.enabled()),
            tracker=copy_of(self.tracker if self.committee else _NO_TRACKER),
            committee=self.committee and copy_of(self.committee.for_clients()),
        )

    @property
    def size(self) -> int:
        """About how many numbers it holds."""
        rows = len(self.history.buffer.labels) + len(self.sample.points.labels)
        weights = sum(network.hidden.size + network.output.size for network in self.tracker)
        nodes = self.committee.forest.threshold.size if self.committee else 0
        return rows * (len(self.origin) + 1) + weights + nodes

    def predict_proba(self, X: Floats, hindsight: Hindsight = NO_HINDSIGHT) -> Floats:
        """Class probabilities, as (rows, classes). Nothing is learnt."""
        if len(X) > ROWS_AT_ONCE:
            parts = np.array_split(X, len(X) // ROWS_AT_ONCE + 1)
            return np.concatenate([self.predict_proba(part, hindsight) for part in parts])
        return self._probabilities(checked(X, len(self.origin)), hindsight)

    def _probabilities(self, values: Floats, hindsight: Hindsight) -> Floats:
        if self.is_scikit and (probabilities := self.scikit_probabilities(values)) is not None:
            return probabilities
        return self._weighted(forecast(self.packed(), values, self.history.end, *hindsight))

    def scikit_probabilities(self, values: Floats) -> Floats | None:
        """None where the learner cannot be fitted. The sample's vote then stands in."""
        if not len(values) or (learner := self._scikit_learner()) is None:
            return None
        rows = prepared(values, self.origin, self.scaling.center)
        inputs = self._inputs(rows.T).T
        return self._weighted(scikit.probabilities_of(learner, inputs, self.classes))

    def rows_of(self, points: Points, positions: Ints) -> Rows:
        """The reverse of `prepared`, to single precision."""
        return Rows(positions, points.columns.T + self.origin, points.labels)

    def packed(self) -> Packed[PredictorView]:
        """The predictor for the kernels. A changed sample shows there only after `retrain`."""
        if self._packed is None:
            past = HistoryView(self.history.buffer, self.history.first, self.concept_start)
            self._packed = pack(
                PredictorView(
                    self.origin,
                    self.scaling.center,
                    self.space,
                    past,
                    self.sample.points,
                    self.sample.standing,
                    self.neighbors,
                    self.tracker,
                    self.rehearsals,
                    self.committee or _NO_COMMITTEE,
                    self.committee is not None,
                    self.class_weights,
                )
            )
        return self._packed

    def forget_before(self, first: int) -> None:
        self.history.forget_before(first)
        self._packed = None

    def start_concept(self, onset: int) -> None:
        """After a change, long memories stop at its onset. `rescale` should follow."""
        self.concept_start = max(min(onset, self.history.end - SHORTEST_CONCEPT), 0)

    @property
    def rows_to_measure(self) -> int:
        """How many of the latest rows `rescale` wants: those of the present concept."""
        return min(max(self.history.end - self.concept_start, TRAINING_ROWS // 4), TRAINING_ROWS)

    def rescale(self, latest: Points, trims: bool) -> None:
        """Measure the features again; with `trims`, less their outliers."""
        self.scaling = scaling_of(latest, self.scaling, trims)
        self._packed = None
        if self.is_scaled:
            self.space = self.space.reweighted(self.scaling.by_relevance())

    def retrain(self) -> None:
        """Bring the learners up to date with the sample and the scaling."""
        self._fitted, self._packed = [], None
        self.tracker.rescale(self.scaling)
        if self.committee:
            rescale(self.committee.linear, self.scaling.center, self.scaling.evenly())
            rows = min(self.history.end - self.concept_start, LONG_MEMORY)
            seed = (self.seed + self.history.end) * 0x9E3779B1 % 2**31
            regrow(self.committee.forest, self.history.latest(rows), self.scaling, seed)

    def widen(self, features: int, classes: int) -> None:
        self.origin, self.classes = grown(self.origin, features), classes
        self.scaling = self.scaling.widened(features)
        self.space = self.space.reweighted(grown(self.space.weights, features, fill=1))
        self.history.widen(features)
        self.sample.widen(features)
        self.tracker = self.tracker.widened(features, classes)
        self._fitted, self._packed = [], None
        if self.committee:
            self.committee = self.committee.widened(features, classes)

    def _weighted(self, probabilities: Floats) -> Floats:
        if not len(self._weights):
            return probabilities
        odds = probabilities * self.class_weights
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def _inputs(self, columns: Singles) -> Singles:
        if self.is_scaled:
            return self.scaling.standardised(columns)
        return columns + self.origin[:, None].clip(-LARGEST, LARGEST).astype(np.float32)

    def _scikit_learner(self) -> Any:
        if not self._fitted:
            columns, labels = self.sample.enabled()[0]
            learner = unfitted(self.learner, self.learner_params, self.seed)
            self._fitted.append(scikit.fitted(learner, Points(self._inputs(columns), labels)))
        return self._fitted[0]
