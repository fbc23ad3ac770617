"""The direction across a slanted region, which no box on single features describes well."""

import numpy as np

from cmdrift.arrays import Floats, Ints, Singles
from cmdrift.scaling import Scaling

CANDIDATES = 8
MOST_TERMS = 3
LEAST_WEIGHT = 0.25  # of the largest, on standardised features
FEWEST_ROWS = 12


def _thinnest_direction(standard: Floats, inside: Ints) -> Floats:
    """The direction in which the rows inside vary least, beside how all rows vary."""
    variances, axes = np.linalg.eigh(np.cov(standard))
    whitening = axes / np.sqrt(np.abs(variances) + 1e-3)
    # Shrinking towards all rows keeps a direction in which nothing varies from winning.
    spread = np.cov(standard[:, inside]) + 1e-3 * np.eye(len(standard))
    return np.asarray(whitening @ np.linalg.eigh(whitening.T @ spread @ whitening)[1][:, 0])


def slant_of(columns: Singles, inside: Ints, scaling: Scaling) -> dict[int, float]:
    """Weights, the first of them 1, of a sum of two or three features. Empty if one will do."""
    telling = np.argsort(-scaling.relevance, kind="stable")[:CANDIDATES]
    features = np.sort([f for f in telling if len(np.unique(columns[f, :100])) > 10]).astype(int)
    if len(features) < 2 or len(inside) < FEWEST_ROWS:
        return {}
    center, scale, relevance = (
        part[features] for part in (scaling.center, scaling.scale, scaling.relevance)
    )
    standard = Scaling(center, scale, relevance).standardised(columns[features])
    sizes = np.abs(_thinnest_direction(standard.astype(np.float64), inside))
    kept = np.sort(
        np.argsort(-sizes)[: min((sizes > LEAST_WEIGHT * sizes.max()).sum(), MOST_TERMS)]
    )
    if len(kept) < 2:
        return {}
    weights = _thinnest_direction(standard[kept].astype(np.float64), inside)
    weights /= scale[kept]
    if not weights.all():
        return {}
    rounded = [float(f"{weight / weights[0]:.2g}") for weight in weights]
    return dict(zip(features[kept].tolist(), rounded, strict=True))
