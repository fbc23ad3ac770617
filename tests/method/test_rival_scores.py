"""The benchmark's scoring of rival detectors, on alarms that are made up."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest

from benchmarks import payments, planted
from benchmarks.rival_scores import best_setting, by_chance, keeps_to, outcome
from benchmarks.runs import Run


def run_of(rows, horizon=range(0)):
    return Run(pd.DataFrame(index=range(rows)), np.zeros(rows), horizon)


STABLE = [run_of(100_000), run_of(100_000)]
PLANTED = [run_of(400, range(100, 200)) for _ in range(4)]


def rival(stable=(), plants=()):
    """One with these alarms in the first stable and planted runs, and none elsewhere."""
    alarms = dict(zip(STABLE, stable, strict=False)) | dict(zip(PLANTED, plants, strict=False))
    return lambda run: alarms.get(run, [])


def test_only_alarms_within_the_horizon_find_a_change():
    alarms_of = rival([[150, 900], [7]], [[99, 200], [100], [50, 130, 160], [199]])
    cases = {"20%": PLANTED, "5%": PLANTED[:1], "own 20%": PLANTED[:2]}
    stream = planted.StreamRuns(STABLE[0], STABLE, cases)

    figures = planted.table({"made up": stream}, partial(outcome, alarms_of)).loc["all"]
    assert list(figures[["20% found", "5% found", "own 20% found"]]) == [0.75, 0, 0.5]
    assert figures["20% delay"] == 30
    assert figures["confirmations each"] == pytest.approx(4 / 3)
    assert list(figures[["false changes/100k", "own changes/100k"]]) == [1.5, 2]

    figures = payments.figures(STABLE, PLANTED, partial(outcome, alarms_of))
    assert (figures["confirmed"], figures["median delay"]) == (0.75, 30)
    assert figures["false changes/100k"] == 1.5

    assert by_chance(alarms_of, product(PLANTED, STABLE)) == 0.5


def test_a_rival_gets_its_best_setting_within_the_rate():
    noisy, fair, deaf = rival([[1, 2], [3]], [[150]] * 4), rival([[1], [2]], [[150]] * 2), rival()
    other_variant = rival([[1]], [[150], [0], [0]])
    sweeps = [[other_variant], [noisy, fair, deaf]]
    chosen = [best_setting(sweeps, rate, STABLE, PLANTED) for rate in (1.5, 1, 0.9, 0)]
    assert chosen == [noisy, fair, other_variant, deaf]


def test_a_rival_that_cannot_reach_the_rate_gets_its_quietest_setting():
    loud, quiet = rival([[1, 2, 3]], [[150]]), rival([[1], [2]])
    assert best_setting([[loud], [loud, quiet]], 0.5, STABLE, PLANTED) is quiet
    assert not keeps_to(0.5, quiet, STABLE)
