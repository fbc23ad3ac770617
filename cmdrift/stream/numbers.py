"""A numeric target in the user's terms: what comes with its rows, and the words for its shifts."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from cmdrift.features.numbers import targets_of
from cmdrift.regression.amounts import amounts, misses
from cmdrift.regression.engine import Given
from cmdrift.regression.errors import Shift
from cmdrift.results import Label, Rule
from cmdrift.stream.records import Arrival, Records
from cmdrift.stream.rules import percent

RELEASE = (
    "Your model's predictions changed from about row {:,}, and the target did not, as with a new "
    "release. That is no change of concept."
)


def given_with(records: Records, between: Sequence[Arrival | None]) -> Given:
    """`between` are of the unlabelled rows that the same call predicts. Some may be these."""
    count = len(records.labels)
    arrivals = records.arrivals or [None] * count
    earlier = targets_of([each and each.prediction for each in arrivals])
    has_waited = np.array([each is not None for each in arrivals], np.bool_)
    places = {id(each): at for at, each in enumerate(between) if each}
    asked = np.array([places.get(id(each), -1) for each in arrivals], np.int64)
    theirs = targets_of(records.user_predictions or [None] * count)
    # Rows with weights come from a join ahead of the stream, which keeps no predictions.
    return Given(
        targets_of(records.labels), theirs, earlier, has_waited, asked, bool(records.weights)
    )


def range_names(cuts: list[float]) -> list[Label]:
    """
    >>> range_names([20.0, 31.5])
    ['up to 20', '20 to 31.5', 'over 31.5']
    """
    edges = [f"{cut:,.10g}" if cut.is_integer() else f"{cut:,.4g}" for cut in cuts]
    return [f"up to {edges[0]}", *map(" to ".join, pairwise(edges)), f"over {edges[-1]}"]


def level_story(shift: Shift) -> str:
    """What the target was and is. Empty if it is rather its spread that changed."""
    (was, expected_before, old), (now, expected, new) = shift
    if was is None or now is None or expected is None or expected_before is None:
        return ""
    surprise = abs(now - expected - (was - expected_before))
    if 2 * surprise < (new.mae or 0) - (old.mae or 0):
        return ""
    if 3 * abs(expected - expected_before) < surprise:
        return "was {} on average, now {}".format(*amounts(was, now))
    # The features moved as well, so the two means alone would mislead.
    return "was {2} on average, now {0} where {1} was expected".format(*amounts(now, expected, was))


def in_units(rule: Rule, shift: Shift, is_change: bool, is_harmful: bool) -> Rule:
    """Say what happened inside a bare rule."""
    errors, traffic = misses(shift.after.errors.mae, shift.before.errors.mae), percent(rule.traffic)
    if is_change and (story := level_story(shift) or errors):
        story += f", {traffic} of traffic"
    else:
        story = f"was {percent(rule.traffic_before)} of traffic, now {traffic}"
        story = story if rule.traffic_before else f"had no rows, now {traffic} of traffic"
        if is_harmful and (mae := shift.after.errors.mae) is not None:
            story += f"; {errors or f'the model is off by {amounts(mae)[0]} on average'}"
    rule.text, rule.mean_before = f"{rule.where}: {story}", shift.before.mean
    rule.mean, rule.expected = shift.after.mean, shift.after.expected
    return rule
