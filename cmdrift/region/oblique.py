"""The direction across a slanted region, which no box on single features describes well."""

import numpy as np

from cmdrift.numeric.arrays import Floats, Ints, Singles
from cmdrift.numeric.scaling import Scaling

CANDIDATES = 8
MOST_TERMS = 3
LEAST_WEIGHT = 0.25  # of the largest, on standardised features
FEWEST_ROWS = 12
FEWEST_VALUES = 11  # different ones, of a feature that is worth adding to another


def _covariance(columns: Floats) -> Floats:
    """With a little added, so that a direction in which nothing varies does not look thin."""
    centred = columns - columns.sum(axis=1, keepdims=True) / columns.shape[1]
    covariance: Floats = centred @ centred.T / columns.shape[1]
    covariance.flat[:: len(columns) + 1] += 1e-3
    return covariance


def _thinnest_direction(overall: Floats, inside: Floats) -> Floats:
    """The direction in which the rows inside vary least, beside how all rows vary."""
    variances, axes = np.linalg.eigh(overall)
    whitening = axes / np.sqrt(variances)
    return np.asarray(whitening @ np.linalg.eigh(whitening.T @ inside @ whitening)[1][:, 0])


def oblique_weights(columns: Singles, inside: Ints, scaling: Scaling) -> dict[int, float]:
    """Weights, the first of them 1, of a sum of two or three features. Empty if one will do."""
    if len(inside) < FEWEST_ROWS:
        return {}
    telling = np.argsort(-scaling.relevance, kind="stable")[:CANDIDATES]
    telling.sort()
    ordered = np.sort(columns[telling, :100], axis=1)
    features = telling[(ordered[:, 1:] > ordered[:, :-1]).sum(axis=1) >= FEWEST_VALUES - 1]
    if len(features) < 2:
        return {}
    chosen = Scaling(scaling.center[features], scaling.scale[features], scaling.relevance[features])
    standard = chosen.standardised(columns[features]).astype(np.float64)
    overall, within = _covariance(standard), _covariance(standard[:, inside])
    sizes = np.abs(_thinnest_direction(overall, within))
    kept = [at for at in (-sizes).argsort()[:MOST_TERMS] if sizes[at] > LEAST_WEIGHT * sizes.max()]
    if len(kept) < 2:
        return {}
    kept.sort()
    weights = (
        _thinnest_direction(overall[kept][:, kept], within[kept][:, kept]) / chosen.scale[kept]
    )
    if not weights.all():
        return {}
    rounded = [float(f"{weight / weights[0]:.2g}") for weight in weights]
    return {int(features[at]): weight for at, weight in zip(kept, rounded, strict=True)}
