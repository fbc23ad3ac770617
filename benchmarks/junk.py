"""After a burst of junk: are accuracy, the state's size and speed back, 5,000 clean rows later?"""

import argparse
import time
import warnings

import numpy as np

from benchmarks.streams import print_table
from cmdrift import DriftPipeline, InputWarning
from cmdrift.precompile import compile_kernels
from tests.input.junk import JUNK, clean, debug_fields, with_burst

BURST, RECOVERY, MEASURED = 300, 5000, 3000  # rows


def recovered(junk, start, rows, labels):
    """The saved pipeline."""
    end, pipeline = start + RECOVERY, DriftPipeline()
    pipeline.process(*with_burst(rows[:end], labels[:end], junk, start, BURST))
    return pipeline.to_bytes()


def went_on(saved, rows, labels):
    """Its accuracy on the next rows, and the CPU time that they took."""
    pipeline, began = DriftPipeline.from_bytes(saved), time.process_time()
    predictions = pipeline.process(rows, labels).predictions
    return np.mean(predictions == labels), time.process_time() - began


def compared(junk, start, repeats):
    rows, labels = clean(start + RECOVERY + MEASURED)
    states = [recovered(each, start, rows, labels) for each in (lambda *pair: pair[:2], junk)]
    later = rows[-MEASURED:], labels[-MEASURED:]
    # They take turns, so that a slow spell of the machine falls on both.
    rounds = [[went_on(saved, *later) for saved in states] for _ in range(repeats)]
    (usual, usual_time), (accuracy, seconds) = np.min(rounds, axis=0)
    return 100 * (accuracy - usual), len(states[1]) / len(states[0]), usual_time / seconds


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--starts", type=int, nargs="+", default=[0, 2500])
    arguments.add_argument("--repeats", type=int, default=3)
    options = arguments.parse_args()
    compile_kernels()
    warnings.simplefilter("ignore", InputWarning)

    def worst(name, junk):
        found = [compared(junk, start, options.repeats) for start in options.starts]
        points, sizes, speeds = zip(*found, strict=True)
        return name, f"{min(points):+.1f}", f"{max(sizes):.0%}", f"{min(speeds):.0%}"

    kinds = JUNK | {"1,990 debug fields": debug_fields(1990)}
    header = ["Junk", "Accuracy, in points", "State", "Speed"]
    print_table(header, (worst(*kind) for kind in kinds.items()))


if __name__ == "__main__":
    main()
