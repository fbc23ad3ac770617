"""Repeat the papers' experiments, and print our figures beside theirs as Markdown."""

import argparse
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.papers import aadd, accuracy, learners, regions, sweeps
from benchmarks.papers.streams import STREAMS, Plan

EXPERIMENTS = {
    "table1": accuracy.table_one,
    "table4": learners.table_four,
    "sea-regions": regions.experiment_one,
    "hyperplane-regions": regions.experiment_two,
    "windows": sweeps.window_sweep,
    "distances": sweeps.distance_sweep,
    "aadd": aadd.sea_experiment,
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a NAME.csv.gz for each stream")
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--streams", nargs="+", choices=STREAMS, default=list(STREAMS))
    parser.add_argument("--every-row", action="store_true", help="no longer strides; takes hours")
    parser.add_argument("--repeats", type=int, default=30, help="runs on generated data")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.repeats < 1 or options.seed < 0:
        parser.error("--repeats must be at least 1, and --seed at least 0")
    streams = tuple(STREAMS[name] for name in options.streams)
    plan = Plan(options.folder, streams, options.every_row, options.repeats, options.seed)
    if absent := [str(path) for path in map(plan.path, streams) if not path.is_file()]:
        parser.error(f"no such file: {', '.join(absent)}. --streams chooses among the streams")
    with threadpool_limits(1):
        for name in options.only:
            start = time.process_time()
            EXPERIMENTS[name](plan).show()
            print(f"\n({time.process_time() - start:.0f} CPU-seconds)\n", flush=True)


if __name__ == "__main__":
    main()
