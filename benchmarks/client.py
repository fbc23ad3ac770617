"""Accuracy of a client that has only the published models, beside the worker's own."""

import numpy as np

from benchmarks.streams import load, parser, print_table, run_pipeline
from cmdrift_worker.client.versions import ModelVersions
from cmdrift_worker.processing.messages import model_key, split_update, to_json


def follow(stream, updates):
    """Each row is predicted by the last model that was published before it."""
    shelf, predictions = ModelVersions(), np.full(len(stream.y), None)
    starts = [update.position + 1 for update in updates]
    for update, start, stop in zip(updates, starts, [*starts[1:], len(stream.y)], strict=True):
        shelf.add(update)
        if start < stop:
            predictions[start:stop] = shelf.choose(None).predict(stream.X[start:stop])
    return predictions


def input_bytes(stream):
    """The records as short JSON messages: no spaces, no nulls, and whole numbers as integers."""
    total = 0
    for number, (row, label) in enumerate(zip(stream.X.tolist(), stream.y.tolist(), strict=True)):
        features = {f"x{i}": int(x) if x.is_integer() else x for i, x in enumerate(row) if x == x}
        total += len(to_json({"id": number, "features": features, "label": label}))
    return total


def published_bytes(updates):
    """The keys and values of the model topic's messages, and the keys again as tombstones."""
    parts = [part for update in updates for part in split_update(update)]
    return sum(len(to_json(part)) + 2 * len(model_key(part)) for part in parts)


def measure(stream, intervals):
    result = run_pipeline(stream.X, stream.y)
    runs = [result, *(run_pipeline(stream.X, stream.y, publish_every=rows) for rows in intervals)]
    default, *others = (stream.accuracy(follow(stream, run.model_updates)) for run in runs)
    worker, updates = stream.accuracy(result.predictions), result.model_updates
    ratio = published_bytes(updates) / input_bytes(stream)
    return stream.name, worker, default, len(updates), ratio, *others


def main():
    arguments = parser(__doc__)
    arguments.add_argument(
        "--publish-every", nargs="*", type=int, default=[], help="other rates to show"
    )
    options = arguments.parse_args()
    header = ["Stream", "Worker", "Client", "Updates", "Model bytes per input byte"]
    header += [f"Client, every {rows:,} rows" for rows in options.publish_every]
    streams = load(options.data, options.only)
    rows = print_table(header, (measure(stream, options.publish_every) for stream in streams))
    means = np.mean([row[1:] for row in rows], axis=0)
    print("| Mean | " + " | ".join(f"{mean:#.3g}" for mean in means) + " |")


if __name__ == "__main__":
    main()
