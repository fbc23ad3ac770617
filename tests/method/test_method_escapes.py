"""On labelled rows too, a change of units is blamed on its field, and not on the clock."""

import pytest

from benchmarks.payments import FEATURES, payments
from cmdrift import DriftPipeline


@pytest.mark.parametrize(("onset", "factor"), [(8700, 100), (5100, 0.01)])
def test_other_units_are_named_beside_an_hour_and_a_weekday(onset, factor):
    frame = payments(onset + 2000, seed=3)
    frame.loc[onset:, "amount"] *= factor
    result = DriftPipeline().process(frame[FEATURES], frame.label)
    named = [region for region in result.regions if region.features == ["amount"]]
    assert len({region.episode for region in named}) == 1 and named[-1].final
    assert onset <= named[0].position < onset + 500 and abs(named[0].onset - onset) < 50
