"""CM-DD on a stream: the competence test between w_p and w_c, once a stride."""

import math

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors import Context, Detector, Evidence
from cmdrift.detectors.statistics.competence import PERMUTATIONS_AT_ONCE, PermutationTest
from cmdrift.numeric.neighbors import Points, space_of

PAPER_SIGNIFICANCE = 0.05
PERMUTATIONS = 500
MOST_EVIDENCE = 99


class CMDDDetector(Detector):
    share = 0.15
    starts_cmdrdi = True

    def period(self, config: Config) -> int:
        """Where any two windows differ beyond measure, testing often would tell nothing."""
        return config.stride * (4 if self.raised_threshold() > MOST_EVIDENCE else 1)

    def test(self, context: Context) -> Evidence | None:
        config, predictor, errors, false_alarm_rate = context
        end, window = predictor.history.end, config.window
        since, needed = self.since, window * 3 // 2
        significance = min(config.stride * false_alarm_rate, 0.5)
        if config.is_paper:
            since, needed, significance = errors.start, 2 * window, PAPER_SIGNIFICANCE
        if end - since < needed:
            return None
        columns, labels = predictor.history.between(max(end - 2 * window, since), end)
        if config.scale:
            columns = predictor.scaling.sketch(columns)
        points, space = Points(columns, labels), space_of(np.ones(len(columns)), config.metric)
        test = PermutationTest(points, window, space, config.solve, [config.seed, end])
        test.permute(PERMUTATIONS_AT_ONCE)
        is_beyond_doubt = test.tail_p_value() < significance * 1e-4 and not config.is_paper
        if test.p_value() < 0.06 + 2 * significance and not is_beyond_doubt:
            test.permute(PERMUTATIONS - PERMUTATIONS_AT_ONCE)
        result = Evidence(
            -math.log10(max(test.tail_p_value(), 10**-MOST_EVIDENCE)), -math.log10(significance)
        )
        return result if config.is_paper else self.calibrated(result)
