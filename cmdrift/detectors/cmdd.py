"""CM-DD on a stream: the competence test between w_p and w_c, once a stride."""

import math
from dataclasses import dataclass, field

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors import Context, Detector, Evidence
from cmdrift.detectors.statistics.competence import (
    PERMUTATIONS_AT_ONCE,
    CompetenceModel,
    PermutationTest,
)
from cmdrift.numeric.neighbors import space_of

PAPER_SIGNIFICANCE = 0.05
PERMUTATIONS = 500
MOST_EVIDENCE = 99


@dataclass
class CMDDDetector(Detector):
    _model: CompetenceModel = field(default_factory=CompetenceModel, init=False, compare=False)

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
        points = predictor.history.latest(min(2 * window, end - since))
        space, model = predictor.space, None
        if config.scale:
            points = points._replace(columns=predictor.scaling.sketch(points.columns))
            space = space_of(np.ones(len(points.columns)), config.metric)
        else:  # distances hold from one test to the next
            model = self._model
        seed, first = [config.seed, end], end - len(points.labels)
        test = PermutationTest(points, window, space, config.solve, seed, model, first)
        test.permute(PERMUTATIONS_AT_ONCE)
        if test.p_value() < 0.06 + 2 * significance:
            if config.is_paper:
                test.permute(PERMUTATIONS - PERMUTATIONS_AT_ONCE, significance)
            elif test.tail_p_value() >= significance * 1e-4:  # or else it is beyond doubt
                test.permute(PERMUTATIONS - PERMUTATIONS_AT_ONCE)
        result = Evidence(
            -math.log10(max(test.tail_p_value(), 10**-MOST_EVIDENCE)), -math.log10(significance)
        )
        return result if config.is_paper else self.calibrated(result)
