"""What `planted` and `payments` give a detector, and what they score of its answer."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd


@dataclass(eq=False)
class Run:
    """Labelled rows. A planted run also has a change, to be found within its horizon."""

    X: pd.DataFrame
    labels: np.ndarray
    horizon: range = range(0)  # starts at the onset
    box: np.ndarray | None = None  # which rows are in the changed region


class Outcome(NamedTuple):
    changes: list[int]  # the rows at which a change was confirmed
    regions: list[tuple[int, float]]  # those within the horizon: the delay, and the region's score
    episodes: int = 0
    rows_open: int = 0


def confirmed_changes(result):
    return [e for e in result.events if e.kind == "change" and e.status == "confirmed"]


def last_region(result, episode):
    return [region for region in result.regions if region.episode == episode][-1]
