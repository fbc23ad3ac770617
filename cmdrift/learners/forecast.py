"""The compiled path from raw rows to class probabilities."""

from typing import NamedTuple

import numpy as np

from cmdrift.learners.committee import Committee, committee_probabilities
from cmdrift.learners.knn import Neighbors, latest_neighbors, plain_vote
from cmdrift.learners.sample import Standing, query_sample
from cmdrift.learners.tracker import Tracker, track
from cmdrift.numeric.arrays import Floats, MiniBatch, Singles
from cmdrift.numeric.compiled import Packed, kernel
from cmdrift.numeric.history import HistoryView
from cmdrift.numeric.neighbors import LARGEST, Points, Space


class PredictorView(NamedTuple):
    """A predictor as the kernels take it. It shares the predictor's arrays."""

    origin: Floats
    center: Singles
    space: Space
    past: HistoryView
    sample: Points
    standing: Standing
    voters: int  # rows of the sample that are consulted
    tracker: Tracker
    committee: Committee
    by_committee: bool  # or else by the sample's vote
    class_weights: Floats


@kernel
def prepared(values: Floats, origin: Floats, center: Singles) -> Singles:
    """Rows as the kernels take them. A missing value becomes the feature's recent mean."""
    rows = np.empty(values.shape, np.float32)
    for i in range(len(values)):
        for feature in range(len(origin)):
            value = values[i, feature]
            known = min(max(value - origin[feature], -LARGEST), LARGEST)
            rows[i, feature] = known if np.isfinite(value) else center[feature]
    return rows


@kernel
def _shares(sampled: Neighbors, classes: int) -> Floats:
    votes = np.zeros((len(sampled.labels), classes), np.float32)
    plain_vote(sampled, (0, sampled.labels.shape[1]), votes)
    shares = np.empty(votes.shape)
    for i in range(len(votes)):
        total = 0.0
        for label in range(classes):
            total += votes[i, label] + 1e-9
        for label in range(classes):
            shares[i, label] = (votes[i, label] + 1e-9) / total
    return shares


@kernel
def probabilities(view: PredictorView, batch: MiniBatch, latest: Neighbors) -> Floats:
    """Class probabilities, each made before the row's label, if any, is learnt."""
    _, _, space, past, sample, standing, voters, tracker, committee, by_committee, _ = view
    sampled = query_sample(sample, standing, batch, space, voters)
    tracked = track(tracker, batch, past)  # the detectors need it, whoever predicts
    if by_committee:
        return committee_probabilities(committee, batch, (latest, sampled), tracked)
    return _shares(sampled, tracked.shape[1])


@kernel
def forecast(packed: Packed[PredictorView], values: Floats, position: int) -> Floats:
    """Class probabilities of rows that come at `position`. Nothing is learnt."""
    view = packed.contents
    rows = prepared(values, view.origin, view.center)
    batch = MiniBatch(rows, np.empty(0, np.int64), position)
    return probabilities(view, batch, latest_neighbors(view.past, batch, view.space))
