"""Two windows as a caller gives them, checked and laid out for the kernels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cmdrift.numeric.arrays import Floats
from cmdrift.numeric.neighbors import Points, as_columns


class Windows(NamedTuple):
    previous: Points
    current: Points
    origin: Floats  # subtracted from every row


def origin_of(values: Floats) -> Floats:
    """A central value of each column. Subtracting it keeps single precision precise enough."""
    known = np.isfinite(values)
    ordered = np.sort(np.where(known, values, np.inf), axis=0)
    middle = ordered[np.maximum(known.sum(axis=0) - 1, 0) // 2, np.arange(values.shape[1])]
    return np.where(np.isfinite(middle), middle, 0.0)


def checked_values(X: ArrayLike, name: str, features: int | None = None) -> Floats:
    values = np.asarray(X, dtype=np.float64)
    if values.ndim != 2 or 0 in values.shape:
        raise ValueError(f"{name} must be a table of rows by features, not of shape {values.shape}")
    if features is not None and values.shape[1] != features:
        raise ValueError(f"{name} has {values.shape[1]} features, but w_p has {features}")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} holds NaN or infinity; DriftPipeline accepts missing values")
    return values


def checked_windows(
    X_previous: ArrayLike, y_previous: ArrayLike, X_current: ArrayLike, y_current: ArrayLike
) -> Windows:
    before = checked_values(X_previous, "X_previous")
    after = checked_values(X_current, "X_current", before.shape[1])
    for name, values, y in (("previous", before, y_previous), ("current", after, y_current)):
        if np.shape(y) != (len(values),):
            raise ValueError(f"y_{name} must hold {len(values)} labels, not shape {np.shape(y)}")
    labels = np.concatenate([np.asarray(y_previous), np.asarray(y_current)])
    codes = np.unique(labels, return_inverse=True)[1].astype(np.int64)
    origin = origin_of(before)
    return Windows(
        Points(as_columns(before - origin), codes[: len(before)]),
        Points(as_columns(after - origin), codes[len(before) :]),
        origin,
    )
