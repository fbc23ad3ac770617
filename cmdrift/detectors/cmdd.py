"""CM-DD on a stream: the competence test between w_p and w_c, once a stride."""

import math

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors import Reading, false_alarms_per_row
from cmdrift.detectors.statistics.competence import PERMUTATIONS_AT_ONCE, PermutationTest
from cmdrift.numeric.history import History
from cmdrift.numeric.neighbors import Points, space_of
from cmdrift.numeric.scaling import Scaling

PAPER_SIGNIFICANCE = 0.05
PERMUTATIONS = 500


def compare_windows(
    config: Config, history: History, scaling: Scaling, since: int
) -> Reading | None:
    """Test the latest two windows, once there are enough rows from `since` on."""
    end, window = history.end, config.window
    if end - since < (2 * window if config.is_literal else window * 3 // 2):
        return None
    columns, labels = history.between(max(end - 2 * window, since), end)
    if config.scale:
        columns = scaling.sketch(columns)
    space = space_of(np.ones(len(columns)), config.metric)
    test = PermutationTest(Points(columns, labels), window, space, config.solve, [config.seed, end])
    significance = min(config.stride * false_alarms_per_row(config, "cmdd"), 0.5)
    if config.is_literal:
        significance = PAPER_SIGNIFICANCE
    test.permute(PERMUTATIONS_AT_ONCE)
    is_beyond_doubt = test.tail_p_value() < significance * 1e-4 and not config.is_literal
    if test.p_value() < 0.06 + 2 * significance and not is_beyond_doubt:
        test.permute(PERMUTATIONS - PERMUTATIONS_AT_ONCE)
    evidence = -math.log10(max(test.tail_p_value(), 1e-99))
    return Reading("cmdd", end - 1, evidence, -math.log10(significance))
