"""Generated rows on which the compiled code must agree with the oracle.

Values are whole numbers, so single precision holds their distances exactly, and ties are true ties.
"""

from typing import NamedTuple

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from cmdrift.numeric.neighbors import Points, as_columns, space_of
from tests.method import oracle

SOLVE_RULES = ("nearest_enemy", "neighbors")


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    metric: str

    @property
    def data(self):
        return oracle.Data(*self)

    @property
    def space(self):
        return space_of(np.ones(self.X.shape[1]), self.metric)

    def points(self, rows=slice(None)):
        return Points(as_columns(self.X[rows]), self.y[rows])


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


@st.composite
def cases(draw, sizes=(2, 3, 6, 15, 22, 40, 70), grids=(1, 2, 4, 12, 500)):
    """A grid of 1 makes all rows the same, and one of 500 leaves hardly a tie."""
    rows, grid = draw(st.sampled_from(sizes)), draw(st.sampled_from(grids))
    features, classes = draw(st.integers(1, 4)), draw(st.sampled_from([2, 3, 5, 1]))
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    X = random.integers(0, grid, (rows, features))
    is_noise = random.random(rows) < draw(st.sampled_from([0.2, 0, 1]))
    y = np.where(is_noise, random.integers(0, classes, rows), X[:, 0] * classes // grid)
    return Case(X.astype(float), y, draw(st.sampled_from(list(oracle.NORMS))))


def listed(sets):
    """Compiled sets as lists of rows."""
    return [part.tolist() for part in np.split(sets.members, sets.starts[1:-1])]
