"""Rows per CPU-second of the paper profile, testing at every row, beside another checkout's."""

import argparse
import multiprocessing
import sys
import time
import warnings
from pathlib import Path
from statistics import geometric_mean

import numpy as np

TURNS = 20  # in each stream, so that a slow spell of the machine falls on both


def serve(checkout, pipe):
    """Run one checkout's pipeline. A number starts a stream with that window, and rows go on."""
    sys.path.insert(0, str(checkout))
    import cmdrift

    assert Path(cmdrift.__file__).is_relative_to(checkout), f"no cmdrift in {checkout}"
    warnings.simplefilter("ignore")
    while message := pipe.recv():
        if isinstance(message, int):
            pipeline = cmdrift.DriftPipeline(profile="paper", window=message)
            continue
        start = time.process_time()
        result = pipeline.process(*message)
        spent = time.process_time() - start
        events = [(e.position, e.kind, e.status, e.detector) for e in result.events]
        pipe.send((spent, (list(result.predictions), events)))


def in_turn(pipes, X, y):
    """Each side's CPU seconds, and whether their predictions and events agree."""
    answers = []
    for pipe in pipes:
        pipe.send((X, y))
        answers.append(pipe.recv())
    spent, results = zip(*answers, strict=True)
    return np.array(spent), results[0] == results[1]


def measure(pipes, X, y, window, seconds):
    """From the first test on, until the stream ends or one side has used up its time."""
    for pipe in pipes:
        pipe.send(window)
    start = end = 2 * window
    spent, step, is_same = np.zeros(2), 2, in_turn(pipes, X[:end], y[:end])[1]
    while end < len(y) and spent.max() < seconds:
        more, agrees = in_turn(pipes, X[end : end + step], y[end : end + step])
        spent, is_same, end = spent + more, is_same and agrees, min(end + step, len(y))
        step = max(round((end - start) * seconds / spent.max() / TURNS), 2)
    ours, theirs = (end - start) / spent
    return end - start, ours, theirs, ours / theirs, "yes" if is_same else "NO"


def main():
    # Imported here, as the other checkout's process must not load this one's cmdrift.
    from benchmarks.papers.streams import STREAMS, load
    from benchmarks.streams import print_table
    from cmdrift.generators import sea

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds a NAME.csv.gz for each stream")
    parser.add_argument("checkout", type=Path, help="of the release to compare with")
    parser.add_argument("--only", nargs="+", choices=STREAMS, default=list(STREAMS))
    parser.add_argument("--seconds", type=float, default=20, help="for each stream and side")
    options, context, pipes = parser.parse_args(), multiprocessing.get_context("spawn"), []
    for checkout in (Path(__file__).parents[1], options.checkout):
        pipe, theirs = context.Pipe()
        context.Process(target=serve, args=(checkout.resolve(), theirs), daemon=True).start()
        theirs.close()
        pipes.append(pipe)
    measure(pipes, *sea(900, thresholds=(5, 5, 14, 5)), 100, 1000)  # loads the kernels

    def row(name):
        X, y = load(options.data / f"{name}.csv.gz")
        return name, *measure(pipes, X, y, STREAMS[name].window, options.seconds)

    header = ["Stream", "Rows timed", "Now", "The other", "Ratio", "Same predictions and events"]
    rows = print_table(header, map(row, options.only))
    print(f"\nGeometric mean: {geometric_mean(each[4] for each in rows):.1f}×.")
    for pipe in pipes:
        pipe.send(None)


if __name__ == "__main__":
    main()
