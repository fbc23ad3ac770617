"""How the files in this folder were written. They stand for what users have stored: keep them.

It needs the code of release 0.1.0 (commit 7a91dfe), whose names it uses:

    PYTHONPATH=CHECKOUT_OF_THAT_COMMIT python tests/state/v1/recipe.py
"""

import gzip
import json
import random
import warnings
from itertools import islice
from pathlib import Path

import msgspec
from worker.options import build
from worker.settings import Settings

from cmdrift import DriftPipeline, Model
from tests.kafka.memory import batch_of, save, take_over
from worker import messages

SMALL = {"window": 100, "warmup": 30, "sample_size": 120, "publish_every": 150}


def rows(name, drift_at=10**9, moves=False):
    """From `drift_at` the labels flip or, if it `moves`, the rows go to new territory."""
    rng = random.Random(name)
    for number in range(10**6):
        x, y, drifted = round(rng.random(), 3), round(rng.random(), 3), number >= drift_at
        is_high = (y < 0.5 if moves else x <= 0.5) if drifted else x > 0.5
        x = round(x + 2 * (drifted and moves), 3)
        features = {"x": x, "y": y, "colour": rng.choice(["red", "teal"])}
        yield {
            "id": f"{name}-{number}",
            "features": features,
            "label": "high" if is_high else "low",
        }


def without(field, row):
    return {name: value for name, value in row.items() if name != field}


def has_episode(course):
    return course.engine and course.engine.open_episodes


def has_suspect(course):
    return course.engine and course.engine._parts.watch.suspects


class Run:
    """A worker's partition, with all that it read and sent."""

    def __init__(self, chosen):
        self.chosen, self.entries, self.sources = chosen, {}, {}
        self.partition = take_over(self.entries, build(Settings, chosen))
        self.records, self.sent, self.labels = [], [], []

    def send(self, key, records):
        pairs = [(key, r if isinstance(r, str) else json.dumps(r)) for r in records]
        encoded = [(key.encode(), value.encode()) for key, value in pairs]
        outputs, _ = self.partition.apply(batch_of(encoded, len(self.records)))
        self.records += pairs
        self.sent += [message[:3] for message in messages.to_messages(outputs)]

    def begin(self, key, count, **drift):
        self.sources[key] = rows(key, **drift)
        self.send(key, islice(self.sources[key], count))

    def go_until(self, key, condition):
        name = key if self.chosen.get("stream_by") == "key" else "0"
        while not condition(self.partition.processor.streams[name].course):
            assert len(self.records) < 5000
            self.send(key, islice(self.sources[key], 1))

    def hold_labels(self, key, count):
        held = list(islice(self.sources[key], count))
        self.send(key, [without("label", row) for row in held])
        self.labels += [(key, json.dumps(without("features", row))) for row in held]

    def save(self):
        save(self.partition, self.entries)
        processor = self.partition.processor
        return {
            "next_offset": self.partition.next_offset,
            "counts": msgspec.to_builtins(processor.counts),
            "status": {name: status._asdict() for name, status in processor.status().items()},
            "samples": {m.stream: Model(m).sample() for m in processor.final_models()},
        }

    def write(self, name, at_snapshot, at_commit):
        later = [
            (key, json.dumps(row))
            for key, source in self.sources.items()
            for row in islice(source, 400)
        ]
        live = {key: value for kind, key, value in self.sent if kind == "models"}
        sent = [m for m in self.sent if m[0] != "models" or live[m[1]]]  # after compaction
        write(
            name,
            settings=self.chosen,
            entries=[(*slot, value) for slot, value in self.entries.items()],
            at_snapshot=at_snapshot,
            at_commit=at_commit,
            records=self.records,
            sent=sent,
            later=self.labels + later,
        )


def write(name, **content):
    data = gzip.compress(msgspec.json.encode(content), mtime=0)
    Path(__file__).with_name(f"{name}.json.gz").write_bytes(data)


def write_keyed():
    """Each key names what its stream shows. The worker is killed some records past its commit."""
    run = Run(SMALL | {"stream_by": "key"})
    run.begin("episode", 400, drift_at=400)
    run.go_until("episode", has_episode)
    run.begin("suspect", 400, drift_at=400, moves=True)
    run.go_until("suspect", has_suspect)
    run.begin("waiting", 200)
    run.hold_labels("waiting", 12)
    run.begin("warm-up", 10)
    run.hold_labels("warm-up", 3)
    run.begin("short-warm-up", 27)  # It has a schema, but too few good rows for a model.
    run.send("short-warm-up", [row | {"label": "x" * 5000} for row in islice(rows("bad"), 3)])
    run.send("waiting", ["{not json"])
    run.begin("opens-in-journal", 400, drift_at=400)
    run.begin("opens-past-commit", 400, drift_at=400)
    at_snapshot = run.save()
    run.go_until("opens-in-journal", has_episode)
    run.begin("born-in-journal", 40)
    run.hold_labels("waiting", 4)
    at_commit = run.save()
    assert run.partition.checkpoint.commit.chunks["journal"]
    run.go_until("opens-past-commit", has_episode)
    run.write("keyed", at_snapshot, at_commit)


def write_single():
    """One stream in mid-episode, with records waiting, and nothing in its journal."""
    run = Run(SMALL)
    run.begin("single", 400, drift_at=400)
    run.go_until("single", has_episode)
    run.hold_labels("single", 8)
    at_snapshot = run.save()
    run.write("single", at_snapshot, at_snapshot)


def write_pipeline(name, condition, moves=False, **chosen):
    pipeline, source = DriftPipeline(**SMALL | chosen), rows(name, 400, moves)
    events, updates = [], []
    while not condition(pipeline._course):
        assert pipeline.position < 2000
        row = next(source)
        result = pipeline.process([row["features"]], [row["label"]], [row["id"]])
        events += result.events
        updates += result.model_updates
    probes = [row["features"] for row in islice(rows("probes"), 40)]
    messages.MAX_BYTES = 4000  # so that a small model comes in parts
    write(
        f"pipeline-{name}",
        saved=pipeline.to_bytes(),
        position=pipeline.position,
        schema=[(field.name, field.kind) for field in pipeline.schema],
        sample=pipeline.sample(),
        events=events,
        probes=probes,
        predictions=pipeline.predict(probes).tolist(),
        models=[
            {
                "parts": [messages.to_json(p).decode() for p in messages.split_update(update)],
                "chances": Model(update).predict_proba(probes).tolist(),
                "sample": Model(update).sample(),
            }
            for update in updates[-1:]
        ],
        later=list(islice(source, 400)),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write_keyed()
    write_single()
    write_pipeline("episode", has_episode)
    write_pipeline("suspect", has_suspect, moves=True)
    write_pipeline("warm-up", lambda course: len(course.held) == 10)
    write_pipeline("paper", has_episode, profile="paper", stride=20)
    write_pipeline("tree", has_episode, learner="tree")
