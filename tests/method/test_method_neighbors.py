"""The neighbour search against a plain sort, at sizes on both sides of its lanes' width."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift.numeric.neighbors import space_of
from cmdrift.numeric.tiles import neighborhoods

MEASURES = {
    "euclidean": lambda gaps: (gaps**2).sum(axis=0),
    "manhattan": lambda gaps: np.abs(gaps).sum(axis=0),
    "chebyshev": lambda gaps: np.abs(gaps).max(axis=0),
}


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.integers(1, 70) | st.integers(1, 3000),
    st.integers(1, 100),
    st.lists(st.sampled_from([0.0, 0.5, 1.0, 2.0]), min_size=1, max_size=9),
    st.sampled_from([1, 2, 5, 300]),
    st.sampled_from(list(MEASURES)),
)
def test_neighbours_come_nearest_first_and_later_rows_win_ties(rows, k, weights, levels, metric):
    # Whole numbers keep single precision exact, and few levels make many ties.
    columns = np.random.default_rng(rows).integers(levels, size=(len(weights), rows))
    weights, asked = np.array(weights), np.array([0, rows // 2, rows - 1])
    table = neighborhoods(columns.astype(np.float32), asked, space_of(weights, metric), k).table
    for row, found in zip(asked, table.tolist(), strict=True):
        gaps = MEASURES[metric](weights[:, None] * (columns - columns[:, [row]]))
        others = [other for other in np.lexsort((-np.arange(rows), gaps)) if other != row]
        assert found == (others + [-1] * k)[:k]
