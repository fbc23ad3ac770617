"""Accuracy of a client that has only the published models, beside the worker's own."""

import numpy as np

from benchmarks.streams import load, parser, print_table, run_pipeline
from cmdrift_worker.client.versions import ModelVersions


def follow(stream, updates):
    """Each row is predicted by the last model that was published before it."""
    shelf, predictions = ModelVersions(), np.full(len(stream.y), None)
    starts = [update.position + 1 for update in updates]
    for update, start, stop in zip(updates, starts, [*starts[1:], len(stream.y)], strict=True):
        shelf.offer(update)
        if start < stop:
            predictions[start:stop] = shelf.choose(None).predict(stream.X[start:stop])
    return predictions


def measure(stream, intervals):
    result = run_pipeline(stream.X, stream.y)
    runs = [result, *(run_pipeline(stream.X, stream.y, publish_every=rows) for rows in intervals)]
    default, *others = (stream.accuracy(follow(stream, run.model_updates)) for run in runs)
    worker = stream.accuracy(result.predictions)
    return stream.name, worker, default, len(result.model_updates), *others


def main():
    arguments = parser(__doc__)
    arguments.add_argument(
        "--publish-every", nargs="*", type=int, default=[1000, 100], help="other rates to show"
    )
    options = arguments.parse_args()
    header = ["Stream", "Worker", "Client", "Updates"]
    header += [f"Client, every {rows:,} rows" for rows in options.publish_every]
    streams = load(options.data, options.only)
    rows = print_table(header, (measure(stream, options.publish_every) for stream in streams))
    means = np.mean([row[1:] for row in rows], axis=0)
    print("| Mean | " + " | ".join(f"{mean:#.3g}" for mean in means) + " |")


if __name__ == "__main__":
    main()
