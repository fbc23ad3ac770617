"""A rule's words pick the rows that its region holds."""

import json

import msgspec
import numpy as np
import pandas as pd
import pytest

from cmdrift import DriftPipeline, RegionFilter
from cmdrift.state.codec import StateError

ROWS, ONSET = 3600, 2500


def table(categories, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.random((ROWS, 2)), columns=["a", "b"])
    return X.assign(shop=random.choice(categories, ROWS))


def final_region(X, y, is_flipped):
    region = DriftPipeline().process(X, y ^ (is_flipped & (X.index >= ONSET))).regions[-1]
    assert (region.kind, region.final) == ("change", True)
    return region


def test_none_of_the_categories_is_called_missing():
    X = table(["north", "south", "west", None])
    rule = final_region(X, X.a > 0.5, X.shop.isna()).rules[0]
    assert rule.where == "shop is missing"
    assert [(each.feature, each.missing) for each in rule.conditions] == [("shop", True)]


def test_a_sentinel_does_not_round_a_threshold_away():
    X = table(["north"])
    X.loc[::8, "b"] = -9999
    where = final_region(X, X.a > 0.5, X.b > 0.63).rules[0].where
    assert np.mean(X.eval(where) == (X.b > 0.63)) > 0.96


def test_a_large_threshold_is_written_in_full():
    X = table(["north"])
    X["b"] = 7e12 + 1000 * X.b
    assert final_region(X, X.a > 0.5, X.b > 7e12 + 650).rules[0].where.startswith("b > 70000000006")


@pytest.mark.parametrize("seed", range(3))
def test_a_region_of_many_categories_is_not_called_everywhere(seed):
    X = table([f"s{number}" for number in range(12)], seed)
    is_flipped = X.shop.isin(["s1", "s3", "s5", "s7", "s9", "s11"]) & (X.a + X.b).between(0.6, 1)
    y = X.a + X.b > 1
    X.loc[np.random.default_rng([seed, 1]).random(ROWS) < 0.2, "a"] = np.nan
    region = final_region(X, y, is_flipped)
    assert region.share < 0.5
    assert region.rules
    assert all(rule.conditions and rule.traffic < 0.5 for rule in region.rules)
    assert len({rule.where for rule in region.rules}) == len(region.rules)


def test_a_filter_takes_a_parsed_message_too():
    X = table(["north", "south"])
    region = final_region(X, X.a > 0.5, X.shop == "north")
    parsed = json.loads(msgspec.json.encode(region))
    rows = [{"shop": "north"}, {"shop": "south"}]
    assert RegionFilter(parsed).contains(rows).tolist() == [True, False]
    with pytest.raises(StateError, match="not a region"):
        RegionFilter({"id": parsed["id"]})
