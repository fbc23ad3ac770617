"""Regions by contrast: a shallow tree finds the rows on which two windows differ.

For a change, the tree finds where the old concept's model now fails. Beside the features it may
split on what that model and a retrained one say, so slanted and curved regions need few splits.
"""

from typing import NamedTuple

import numpy as np

from cmdrift.learners.network import LearningRate, Network, fit, logits_of, rescale, top_classes
from cmdrift.learners.tracker import HIDDEN_UNITS
from cmdrift.learners.tree import TreeParams, Trees, grow, leaves_of
from cmdrift.numeric.arrays import Flags, Ints, Singles
from cmdrift.numeric.neighbors import Points, pooled
from cmdrift.numeric.scaling import Scaling, scaling_of
from cmdrift.state.storage import copy_of

DEPTH = 4
NODES = 2 ** (DEPTH + 1) - 1
SIGNIFICANCE = 14.0
RATE = 0.1
DOUBT = 0.3
OPINION_SCALE = 8.0  # logits further than six times this from 0 are all alike


class Contrast(NamedTuple):
    tree: Trees
    inside: Flags  # by leaf
    models: tuple[Network, Network] | None  # of the old and the new concept
    marked: Flags  # the rows of the two windows that lie inside
    expected: Ints | None = None  # for each of those rows, the old model's class

    def contains(self, columns: Singles) -> Flags:
        described = _described(columns, *self.models)[0] if self.models else columns
        return self.inside[_leaves(self.tree, described)]


def _leaves(tree: Trees, columns: Singles) -> Ints:
    return leaves_of(tree, columns.T.copy())[:, 0]


def _described(columns: Singles, old: Network, new: Network) -> tuple[Singles, Ints]:
    """The features, the old model's class and lead, and the new model's dissent from that class."""
    values = columns.T.copy()
    best, margins = top_classes(logits_of(old, values))
    logits = logits_of(new, values)
    new_best, new_margins = top_classes(logits)
    dissent = np.where(new_best == best, -new_margins, -logits[np.arange(len(best)), best])
    opinions = np.array([best, margins, dissent], np.float32)
    return np.vstack([columns, opinions]), best


def _grown(points: Points, scaling: Scaling) -> Trees:
    tree, rows = Trees.empty(1, NODES), len(points.labels)
    params = TreeParams(2, DEPTH, 4, 96, 0, SIGNIFICANCE)
    grow(tree, 0, points, np.arange(rows), scaling, params)
    return tree


def fitted_models(previous: Points, current: Points, seed: int) -> tuple[Network, Network]:
    """A model of each window's concept, for when no stream has trained them."""
    classes = int(max(previous.labels.max(), current.labels.max())) + 1
    scaling = scaling_of(previous)
    gain = scaling.relevance**3 / scaling.scale  # one window is too little to unlearn dull features
    old = Network.untrained(scaling.center, gain, HIDDEN_UNITS, seed).widened(len(gain), classes)
    fit(old, previous, 4000, LearningRate(RATE), seed)
    fit(old, previous, 12_000, LearningRate(RATE, DOUBT), seed + 4000)
    new, scaling = copy_of(old), scaling_of(current)
    rescale(new, scaling.center, scaling.relevance**3 / scaling.scale)
    fit(new, current, 4000, LearningRate(RATE), seed)
    fit(new, current, 8000, LearningRate(RATE, DOUBT), seed + 4000)
    return old, new


def changed_region(
    previous: Points, current: Points, models: tuple[Network, Network], scaling: Scaling
) -> Contrast:
    """Where the old model misses clearly more of the current window than of the previous one."""
    points, old_rows = pooled(previous, current), len(previous.labels)
    described, best = _described(points.columns, *models)
    missed = (best != points.labels).astype(np.int64)
    scaling = scaling.widened(len(described))
    scaling.scale[len(points.columns) :] = OPINION_SCALE
    tree = _grown(Points(described[:, old_rows:].copy(), missed[old_rows:]), scaling)
    leaves = _leaves(tree, described)
    slots = leaves + NODES * (np.arange(len(missed)) >= old_rows)
    rows, misses = (np.bincount(slots, w, 2 * NODES).reshape(2, NODES) for w in (None, missed))
    usual = (misses[0] + 2 * missed[:old_rows].mean()) / (rows[0] + 2)
    rise = (misses[1] - usual * rows[1]) / (rows[1] + 2)
    error = np.sqrt(0.25 / (rows[0] + 4) + 0.25 / (rows[1] + 1))
    inside = (rise > max(rise.max() / 2, 0.1)) & (rise > 1.5 * error)
    return Contrast(tree, inside, models, inside[leaves], best)


def extended_region(previous: Points, current: Points, scaling: Scaling) -> Contrast:
    """Where the current window has clearly more than its share of the rows."""
    columns, old_rows = pooled(previous, current).columns, len(previous.labels)
    is_current = (np.arange(columns.shape[1]) >= old_rows).astype(np.int64)
    tree, share = _grown(Points(columns, is_current), scaling), is_current.mean()
    leaves = _leaves(tree, columns)
    rows, new = np.bincount(leaves, None, NODES), np.bincount(leaves, is_current, NODES)
    inside = new - share * rows > 2 * np.sqrt(rows * share * (1 - share))
    return Contrast(tree, inside, None, inside[leaves])
