"""The compiled path from raw rows to class probabilities."""

from typing import NamedTuple

import numpy as np

from cmdrift.learners.committee import FOREST, LINEAR, LINEAR_RATE, NETWORKS, Committee, count_votes
from cmdrift.learners.forest import forest_scores
from cmdrift.learners.knn import latest_neighbors, plain_vote
from cmdrift.learners.lateness import late_weights, note
from cmdrift.learners.network import activations_for, score_then_learn
from cmdrift.learners.sample import Standing, query_sample
from cmdrift.learners.stacking import Stack, combine
from cmdrift.learners.tracker import Tracker, track
from cmdrift.numeric.arrays import Floats, Ints, MiniBatch, Singles
from cmdrift.numeric.compiled import Packed, kernel
from cmdrift.numeric.history import HistoryView
from cmdrift.numeric.neighbors import LARGEST, MANHATTAN, Points, Space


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
    rehearsals: int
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
def sample_vote(view: PredictorView, batch: MiniBatch) -> Floats:
    """Class probabilities without a committee. Any labels are learnt afterwards."""
    shape = len(batch.values), len(view.class_weights)
    if view.rehearsals and len(batch.labels):
        unused = np.empty((1, *shape), np.float32)
        track(view.tracker, batch, view.past, view.rehearsals, unused)
    votes, shares = np.zeros(shape, np.float32), np.empty(shape)
    plain_vote(query_sample(view.sample, view.standing, batch, view.space, view.voters), votes)
    for i in range(len(votes)):
        total = 0.0
        for label in range(shape[1]):
            total += votes[i, label] + 1e-9
        for label in range(shape[1]):
            shares[i, label] = (votes[i, label] + 1e-9) / total
    return shares


@kernel
def member_scores(view: PredictorView, batch: MiniBatch) -> Singles:
    """As (members, rows, classes), each made before the row's label, if any, is learnt."""
    forest, linear, mixes = view.committee[:3]
    scores = np.zeros((LINEAR + 1, len(batch.values), mixes.shape[1]), np.float32)
    # One wild feature outweighs the others less in this metric.
    space = Space(view.space.weights, view.space.used, MANHATTAN)
    sampled = query_sample(view.sample, view.standing, batch, space, view.voters)
    count_votes(batch, latest_neighbors(view.past, batch, space), sampled, mixes, scores)
    track(view.tracker, batch, view.past, view.rehearsals, scores[NETWORKS:FOREST])
    forest_scores(forest, batch.values, scores[FOREST])
    score_then_learn(linear, batch, LINEAR_RATE, activations_for(linear), scores[LINEAR])
    return scores


@kernel
def forecast(
    packed: Packed[PredictorView],
    values: Floats,
    position: int,
    late: Floats,
    tags: Ints,
    noted: Singles,
) -> Floats:
    """Class probabilities of rows that come at `position`. Nothing is learnt.

    The last three arguments are a `Hindsight`.
    """
    view = packed.contents
    batch = MiniBatch(prepared(values, view.origin, view.center), np.empty(0, np.int64), position)
    if not view.by_committee:
        return sample_vote(view, batch)
    scores, committee = member_scores(view, batch), view.committee
    stack = committee.stale if committee.by_stale else committee.prompt
    weights = late_weights(late, stack.weights) if len(late) else stack.weights
    probabilities = combine(Stack(weights, stack.covariance, 0.0), scores, batch.labels)
    if len(tags):
        note(tags, noted, values, position, scores, probabilities, stack.weights)
    return probabilities
