"""What the default method makes of the generated streams. The tests use this too."""

import numpy as np

from benchmarks.papers.tables import precision_recall_f1
from benchmarks.scenarios import ONSET
from cmdrift import Config, locate_drift
from cmdrift.engine.loop import Engine

HORIZON = 2000  # rows after a drift; a miss counts as this delay
WINDOW = Config.window


def findings(stream, **settings):
    X, y = stream
    config = Config.of(**settings)
    return Engine(config, X[: config.warmup]).learn(X, y)


def events(found, status="opened", kind=None, since=0):
    return [
        event
        for event in found.transitions
        if event.status == status and kind in (None, event.kind) and event.position >= since
    ]


def delay(found, kind="change"):
    """Rows from the onset to the first episode of this kind."""
    return next((event.position - ONSET for event in events(found, "opened", kind, ONSET)), HORIZON)


def is_one_confirmed_change(found):
    opened = [event.episode for event in events(found, "opened", "change", ONSET)]
    return len(opened) == 1 and opened[0] in [e.episode for e in events(found, "confirmed")]


def f1(found, truth):
    return precision_recall_f1(found, truth)[2]


def located_f1(drift, seed):
    """Of `locate_drift`, on the window after the onset."""
    X, y = drift.stream(2 * WINDOW, seed, onset=WINDOW)
    region = locate_drift(X[:WINDOW], y[:WINDOW], X[WINDOW:], y[WINDOW:])
    return f1(region.contains(X[WINDOW:]), drift.region(X[WINDOW:]))


def live_f1(drift, seed):
    """Of the first change's final region, on its current window. A missed change scores 0."""
    X, y = drift.stream(ONSET + HORIZON, seed)
    found = findings((X, y))
    opened = [event.episode for event in events(found, "opened", "change", ONSET)]
    for region in found.regions:
        if region.final and region.episode in opened:
            positions = region.current.positions
            return f1(region.in_current, drift.region(X[positions]) & (positions >= ONSET))
    return np.float64(0)
