"""False alarms, detection delays beside River's detectors, kinds of drift, and regions."""

import argparse

import numpy as np

from benchmarks.episodes import (
    HORIZON,
    delay,
    events,
    findings,
    is_one_confirmed_change,
    live_f1,
    located_f1,
)
from benchmarks.scenarios import AUTOCORRELATED, DRIFTS, MOVES, ONSET, PIECES, REGIONS, STABLE
from benchmarks.streams import print_table
from cmdrift.config.method import DETECTORS, Config
from cmdrift.engine.loop import Engine

STABLE_ROWS = 25_000  # in each run, so that young models are well represented
ROWS = ONSET + HORIZON


def _false_alarms(families, seeds, **settings):
    for number, (name, stream) in enumerate(families.items()):
        counts = np.zeros(3, int)
        for seed in seeds:
            found = findings(stream(STABLE_ROWS, seed + 1000 * number), **settings)
            counts += [
                len(events(found, *how)) for how in ((), ("opened", "change"), ("confirmed",))
            ]
        yield name, len(seeds) * STABLE_ROWS, *counts.tolist()


def false_alarms(seeds):
    for interval in (100_000, 10_000):
        header = [f"Stable, interval {interval:,}", "Rows", "Episodes", "As change", "Confirmed"]
        rows = print_table(header, _false_alarms(STABLE, seeds[:10], false_alarm_interval=interval))
        total, episodes, _, confirmed = np.sum([row[1:] for row in rows], axis=0)
        print(
            f"\n{episodes / total * interval:.2f} per {interval:,} rows; {confirmed} confirmed.\n"
        )


def long_run(seeds):
    """What the change alert sees of fifty million stable rows, as one stream of each family."""

    def row(name, stream, seed):
        engine, episodes, confirmed = None, 0, 0
        for part in range(25):
            X, y = stream(250_000, [seed, part])
            engine = engine or Engine(Config(), X[: Config.warmup])
            found = engine.learn(X, y)
            episodes += len(events(found))
            confirmed += len(events(found, "confirmed", "change"))
        return name, engine.position, episodes, confirmed

    rows = (row(*family, seed) for family, seed in zip(STABLE.items(), seeds, strict=False))
    print_table(["Stable", "Rows", "Episodes", "Confirmed changes"], rows)


def delays(seeds):
    from benchmarks.rival_detectors import RIVALS, alarms, bayes_errors, tuned

    stable = [
        bayes_errors(*stream(STABLE_ROWS, s)) for stream in STABLE.values() for s in seeds[:4]
    ]
    rows = len(stable) * STABLE_ROWS
    settings = {name: tuned(name, stable, allowed=1.5 * rows / 100_000) for name in RIVALS}
    for name, (setting, count) in settings.items():
        print(f"{name} at {setting}: {count / rows * 100_000:.2f} false alarms per 100,000 rows.")

    def rival_delay(name, errors):
        detector = RIVALS[name][0](settings[name][0])
        return next((at - ONSET for at in alarms(detector, errors) if at >= ONSET), HORIZON)

    def row(name, drift):
        streams = [drift.stream(ROWS, seed) for seed in seeds]
        runs, errors = [findings(s) for s in streams], [bayes_errors(*s) for s in streams]
        ours = np.array([delay(found) for found in runs])
        theirs = [int(np.median([rival_delay(rival, e) for e in errors])) for rival in RIVALS]
        once = np.mean([is_one_confirmed_change(found) for found in runs])
        return name, f"{np.mean(ours < 1000):.0%}", f"{once:.0%}", int(np.median(ours)), *theirs

    print()
    header = ["Drift", "Caught in 1,000", "One change, confirmed", "cmdrift", *RIVALS]
    table = print_table(header, (row(*item) for item in DRIFTS.items()))
    print("\nMean of the medians:", np.mean([line[3:] for line in table], axis=0).round())


def kinds(seeds):
    def row(name, stream):
        runs = [findings(stream(ROWS, seed)) for seed in seeds]
        shares = (
            np.mean([delay(f, kind) < HORIZON for f in runs]) for kind in ("extension", "change")
        )
        return name, *(f"{share:.0%}" for share in shares)

    print_table(
        ["Move of P(x)", "As extension", "As change"], (row(*item) for item in MOVES.items())
    )
    print()
    header = ["Stable rule, autocorrelated", "Rows", "Episodes", "As change", "Confirmed"]
    print_table(header, _false_alarms(AUTOCORRELATED, seeds[:10]))


def regions(seeds):
    rows = (
        (
            name,
            *(np.mean([score(drift, seed) for seed in seeds]) for score in (located_f1, live_f1)),
        )
        for name, drift in (REGIONS | PIECES).items()
    )
    print_table(["Region", "F1 of locate_drift", "F1 of a live episode"], rows)


def ablation(seeds):
    """Each detector alone, and each left out. Drifts start off the detectors' schedules."""
    cases = {name: DRIFTS[name].stream for name in ("SEA 8→9", "SEA 7→9.5")} | {
        name: MOVES[name] for name in ("a new mix of the old", "1 of 10 features shifts")
    }
    choices = [DETECTORS, *((one,) for one in DETECTORS)]
    choices += [tuple(d for d in DETECTORS if d != left_out) for left_out in DETECTORS]

    def cell(stream, detectors):
        waits = []
        for seed in seeds[:30]:
            cut = seed * 137 % 500
            found = findings([part[cut:] for part in stream(ROWS, seed)], detectors=detectors)
            positions = (event.position + cut for event in events(found, since=ONSET - cut))
            waits.append(next(positions, ROWS) - ONSET)
        return f"{np.mean(np.array(waits) < 1000):.0%} / {np.median(waits):,.0f}"

    rows = ((" + ".join(d), *(cell(stream, d) for stream in cases.values())) for d in choices)
    print_table(["Caught in 1,000 / median delay", *cases], rows)


def main():
    parts = {f.__name__: f for f in (false_alarms, long_run, delays, kinds, regions, ablation)}
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--first-seed", type=int, default=20_000, help="tuning used lower ones")
    options = arguments.parse_args()
    for name in options.only:
        parts[name](range(options.first_seed, options.first_seed + 50))
        print(flush=True)


if __name__ == "__main__":
    main()
