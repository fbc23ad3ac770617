"""Generated streams, each of a kind that a report could tell wrongly."""

import json

import numpy as np
import pandas as pd

from cmdrift.results import Event, Region
from cmdrift_worker.report.episodes import Episode

START = pd.Timestamp("2026-03-01", tz="UTC")
ONSET, BIG_ROWS = 1000, 4000  # of the big shop
KIOSKS = [f"kiosk-{number}" for number in range(5)]


def orders(count, onset=None, countries=None, seed=0):
    """From `onset`, the labels are inverted in some countries or in all."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.random((count, 2)).round(4), columns=["x", "y"])
    frame["country"] = rng.choice(["BR", "DE", "FR", "US"], count)
    is_changed = (frame.index >= (onset or count)) & frame.country.isin(countries or frame.country)
    old = frame.x > 0.5
    return frame.assign(prediction=old.astype(int), label=(old ^ is_changed).astype(int))


def with_times(frame, pause_before=None):
    """A record a minute, but for a pause of two days."""
    minutes = np.arange(len(frame))
    minutes[pause_before or len(frame) :] += 2 * 24 * 60
    times = START + pd.to_timedelta(minutes, unit="min")
    return frame.assign(ordered_at=times.strftime("%Y-%m-%dT%H:%M:%SZ"))


def shops():
    """Twelve, one after another. Five kiosks change wholly, and then the big shop's DE does."""
    parts = {name: orders(640, 400, seed=seed) for seed, name in enumerate(KIOSKS)}
    parts |= {f"shop-{number}": orders(400, seed=number) for number in (10, 2, 11, 1, 3)}
    parts |= {"shop-12": orders(120), "shop-7": orders(BIG_ROWS, ONSET, ["DE"])}
    frame = pd.concat([part.assign(shop=name) for name, part in parts.items()], ignore_index=True)
    return with_times(frame, pause_before=len(frame) - BIG_ROWS + ONSET - 3)


def restless(count=12_000):
    """A wandering price, whose limit for UP jumps about. Now and then the inputs jump with it."""
    rng, price, rows = np.random.default_rng(1), 0.0, np.arange(count)
    prices = [price := 0.5 * price + step for step in rng.normal(0, 0.6, count)]
    era = np.searchsorted(np.cumsum(rng.integers(450, 700, count // 450)), rows)
    is_up = (np.array(prices) > rng.normal(0, 0.3, era[-1] + 1)[era]) ^ (era % 2 == 1)
    columns = {"price": prices, "demand": rng.random(count) + era // 5, "period": rows % 48}
    labels = np.where(is_up ^ (rng.random(count) < 0.03), "UP", "DOWN")
    return pd.DataFrame(columns).round(4).assign(label=labels)


def late_labels(count=3400, labelled=3000):
    """Scored records, whose labels follow 300 later. From record 2,500 postage is in cents."""
    rng = np.random.default_rng(0)
    labels = []
    for at, (amount, postage) in enumerate(rng.uniform(1, 60, (count, 2)).round(2).tolist()):
        features = {"amount": amount, "postage": postage * (100 if at >= 2500 else 1)}
        yield json.dumps({"id": at, "features": features, "score": round(amount / 61, 3)}).encode()
        labels.append({"id": at, "label": int(rng.random() < amount / 61)})
        if 0 <= at - 300 < labelled:
            yield json.dumps(labels[at - 300]).encode()


def episode(number, onset, alarm, kind="change", confirmed=True, harmful=False, is_open=False):
    name = f"g1-p0-o0-e{number}"
    common = {"id": name, "episode": name, "stream": "0", "kind": kind, "position": alarm}
    first, last = (
        Event(
            **common,
            status=status,
            detector="sequential",
            onset=onset,
            evidence=9,
            threshold=3,
            confirmed=confirmed,
            harmful=harmful,
            record_id=alarm,
        )
        for status in ("opened", "closed")
    )
    lists = {
        part: [] for part in ("previous_ids", "current_ids", "conflict_ids", "features", "rules")
    }
    region = Region(**common, **lists, final=True, share=1, accuracy=None, user_accuracy=None)
    return Episode(name, first, last, region, is_open, 1)
