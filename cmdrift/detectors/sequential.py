"""Alarms at the row where the scan finds a segment whose errors rose beyond its limit."""

import math

from cmdrift.detectors import Context, Detector, Evidence

# The mean run to a false alarm is a fixed multiple of the odds at the limit; this one is measured.
ODDS_PER_ROW = 0.15
LEAST_ODDS = 500.0


class SequentialDetector(Detector):
    share = 0.7

    def error_limit(self, false_alarm_rate: float) -> float:
        return math.log(max(ODDS_PER_ROW / false_alarm_rate, LEAST_ODDS))

    def test(self, context: Context) -> Evidence | None:
        peak, context.errors.peak = context.errors.peak, 0.0
        limit = self.error_limit(context.false_alarm_rate)
        return Evidence(peak / math.log(10), limit / math.log(10), sees_errors=True)
