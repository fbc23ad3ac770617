"""One seed of each row of `benchmarks.dirty`, on shorter streams."""

import pytest

from benchmarks.dirty import DIRT, HORIZON, delay, false_alarms, is_right


@pytest.mark.parametrize("name", DIRT)
def test_dirt_raises_no_false_alarm(name):
    dirt = DIRT[name]._replace(rows=DIRT[name].onset + 2500)
    assert is_right(dirt, *false_alarms(dirt, seed=2))


@pytest.mark.parametrize("name", DIRT)
def test_a_real_change_is_found_amid_the_dirt(name):
    assert delay(DIRT[name], seed=1) < HORIZON
