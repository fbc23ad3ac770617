"""Rows per CPU-second of the whole default pipeline, beside MOA and River in the same run."""

import warnings
from statistics import geometric_mean

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.streams import Stream, cpu_seconds, load, parser, print_table, run_pipeline
from cmdrift import DriftPipeline, InputWarning
from cmdrift.precompile import compile_kernels


def ordered_streams(folder, only):
    """Each with the frame that we get. The peers get categories as codes, their quickest form."""
    for path in sorted(folder.glob("ordered/*.csv.gz")):
        name, table = f"ordered/{path.name.removesuffix('.csv.gz')}", pd.read_csv(path)
        if name in only or not only:
            frame, y = table.drop(columns="label"), pd.factorize(table.label, sort=True)[0]
            texts = frame.select_dtypes(exclude="number")
            codes = frame.assign(**{column: pd.factorize(texts[column])[0] for column in texts})
            yield Stream(name, codes.to_numpy(float).copy(), y, 0, "", 0), frame


def one_row_at_a_time(stream, features):
    rows = pd.DataFrame(features).rename(columns=str).to_dict("records")
    labels = stream.y.tolist()

    def job():
        pipeline = DriftPipeline()
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            for row, label in zip(rows, labels, strict=True):
                pipeline.process_one(row, label)

    return job


def measure(stream, features, repeats):
    jobs = [
        lambda: run_pipeline(features, stream.y),
        peers.moa_job("MOA SAM-kNN", stream),
        peers.moa_job("MOA ARF", stream),
        peers.river_job(stream),
        peers.moa_job("MOA HAT", stream),
        one_row_at_a_time(stream, features),
    ]
    # The contenders take turns, so that a slow spell of the machine falls on all of them.
    rounds = [[cpu_seconds(job, 1) for job in jobs] for _ in range(repeats)]
    ours, sam, arf, river, hat, single = len(stream.y) / np.min(rounds, axis=0)
    return (
        stream.name,
        ours,
        sam,
        arf,
        river,
        ours / max(sam, arf, river),
        hat,
        single,
        single / river,
    )


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--repeats", type=int, default=3)
    options = arguments.parse_args()
    compile_kernels()
    for name in peers.MOA:  # so that the JVM has compiled its hot paths too
        cpu_seconds(peers.moa_job(name, next(load(options.data, ["sea"]))), repeats=2)
    header = ["Stream", "cmdrift", "MOA SAM-kNN", "MOA ARF", "River ARF", "× the fastest"]
    header += ["MOA HAT", "cmdrift, row by row", "× River ARF"]
    streams = [(stream, stream.X) for stream in load(options.data, options.only)]
    streams += ordered_streams(options.data, options.only)
    rows = print_table(header, (measure(*each, options.repeats) for each in streams))
    print(f"\nGeometric mean: {geometric_mean(row[5] for row in rows):.2f}× the fastest peer;")
    print(f"row by row, {geometric_mean(row[8] for row in rows):.2f}× River's ARF.")


if __name__ == "__main__":
    main()
