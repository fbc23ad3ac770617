"""Alarms at the row where the sequential test of a reference model's errors reaches its limit."""

import math

from cmdrift.detectors import Context, Detector, Evidence

# A CUSUM's mean run to a false alarm is a fixed multiple of its limit; this one is measured.
LIMIT_PER_ROW = 0.02


class SequentialDetector(Detector):
    share = 0.7

    def error_limit(self, false_alarm_rate: float) -> float:
        return max(LIMIT_PER_ROW / false_alarm_rate, 10)

    def test(self, context: Context) -> Evidence | None:
        config, predictor, errors, false_alarm_rate = context
        limit, end = self.error_limit(false_alarm_rate), predictor.history.end
        if errors.peak >= limit and not errors.has_moved(errors.onset(), predictor, config.window):
            errors.recount(predictor.history)
        if errors.peak < limit and end % config.stride:
            return None
        evidence, errors.peak = math.log10(max(errors.peak, 1)), 0.0
        return Evidence(evidence, math.log10(limit), max(errors.onset(), end - config.window))

    def after_extension(self, context: Context) -> None:
        context.errors.restart(context.predictor)
