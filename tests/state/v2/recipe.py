"""How the files in this folder were written. They stand for what users have stored: keep them.

It needs the code of release 0.2.0, whose names it uses:

    python -m tests.state.v2.recipe
"""

import gzip
import json
import warnings
from pathlib import Path

import msgspec
import numpy as np

from cmdrift import DriftPipeline, Model, RegionFilter
from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.processing.messages import to_json
from cmdrift_worker.processing.relay import Relay
from cmdrift_worker.processing.topology import Topology
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.state.checkpointer import Partition
from cmdrift_worker.state.checkpoints import Checkpoint, newest
from tests.kafka.memory import HOOKS, save
from tests.state.stored_v2 import StoredCheckpoint, StoredPipeline, read_on

SMALL = {"window": 100, "warmup": 50, "sample_size": 120}
JOINED = {"stream_by": "topic", "labels_topic": "l", "label_wait": "400s", "default_label": "low"}
ROWS, ONSET = 4000, 2500


def write(name, content):
    data = gzip.compress(msgspec.json.encode(content), mtime=0)
    Path(__file__).with_name(f"{name}.json.gz").write_bytes(data)


def stream():
    """Rows with a gap and a category, and the number behind their label. It moves where x > 0.5."""
    random = np.random.default_rng(2)
    x, y, noise = random.random((3, ROWS)).round(3)
    colours = random.choice(["red", "teal"], ROWS).tolist()
    columns = zip(x.tolist(), y.tolist(), colours, strict=True)
    rows = [{"x": a, "y": b, "gap": b if a < 0.9 else None, "colour": c} for a, b, c in columns]
    is_changed = (np.arange(ROWS) >= ONSET) & (x > 0.5)
    return rows, (np.where(is_changed, 1 - y, y) + noise / 20).round(3)


def write_pipeline(name, columns, **chosen):
    def part(start, end):
        return {key: values and values[start:end] for key, values in columns.items()}

    pipeline, results, end = DriftPipeline(**SMALL | chosen), [], 0
    while not (results and end > ONSET and results[-1].regions and results[-1].events):
        results.append(pipeline.process(**part(end, end := end + 20)))
    event, region = results[-1].events[-1], results[-1].regions[-1]
    assert event.status == "opened"
    probes, updates = columns["X"][ONSET - 20 :][:40], [u for r in results for u in r.model_updates]
    content = StoredPipeline(
        saved=pipeline.to_bytes(),
        position=pipeline.position,
        waiting=pipeline.waiting,
        sample=pipeline.sample(),
        episode=event.episode,
        probes=probes,
        predictions=pipeline.predict(probes).tolist(),
        region=to_json(region).decode(),
        inside=RegionFilter(region).contains(probes).tolist(),
        model=to_json(updates[-1]).decode() if updates else None,
        model_predictions=Model(updates[-1]).predict(probes).tolist() if updates else [],
        later=part(end, ROWS),
    )
    write(f"pipeline-{name}", content)


def write_checkpoint(name, rows, labels, **chosen):
    """A snapshot at 600 records, a journal of 20 more, and 200 that are yet to be read."""
    settings, is_relayed = build(Settings, SMALL | chosen), "labels_topic" in chosen
    topology, tables = Topology.of(settings, 1, int(is_relayed), 1), {}
    origin = {"topic": "t", "topic_id": "", "generation": 1, "next_offset": 0}
    tables |= Checkpoint.blank(0, tables, **origin).commit_entry()
    partition = Partition(newest(0, tables).claimed(tables), settings, HOOKS, None, topology)
    logs, sent = {name: [] for name in topology.stages or ["source"]}, [0, 0]
    relays = [Relay(settings, topology, origin, "t") for origin in (0, -1) if is_relayed]

    def send(which, messages):
        """Each is a time in seconds, and a value."""
        pairs = [(b"ab"[at % 2 :][:1], json.dumps(value).encode()) for at, value in messages]
        offsets = list(range(sent[which], sent[which] + len(pairs)))
        sent[which] += len(pairs)
        if not is_relayed:
            logs["source"].extend(pairs)
            return
        batch = Batch(
            offsets, *map(list, zip(*pairs, strict=True)), [1000 * at for at, _ in messages]
        )
        for stage, _, key, value in relays[which].process(batch, False):
            logs[stage].append((key, value))

    def produce(span):
        """Each label comes 50 records late, and on the labels' topic only if it is `high`."""
        send(0, [(at, {"id": f"r{at}", "features": rows[at]}) for at in span])
        late = [at - 50 for at in span if at >= 50]
        late = [at for at in late if labels[at] == "high" or not is_relayed]
        send(int(is_relayed), [(at + 50, {"id": f"r{at}", "label": labels[at]}) for at in late])

    produce(range(600))
    read_on(partition, logs)
    save(partition, tables)
    blocks = list(
        partition.changelog.additions(partition.task.spooled(), partition.checkpoint.commit)
    )
    produce(range(600, 620))
    read_on(partition, logs)
    save(partition, tables)
    assert partition.checkpoint.size("journal")
    produce(range(620, 820))
    for relay, end in zip(relays, sent, strict=False):
        logs[topology.first_stage] += [each[2:] for each in relay.outbox.heartbeats(end)]
    content = StoredCheckpoint(
        settings=SMALL | chosen,
        entries=[(*slot, value) for slot, value in tables.items()],
        blocks=blocks,
        counts=msgspec.to_builtins(partition.processor.counts),
        positions={key: each.position for key, each in partition.processor.status().items()},
        logs=logs,
        total=sum(sent),
    )
    write(name, content)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows, numbers = stream()
    labels = np.where(numbers > 0.5, "high", "low").tolist()
    plain = {"X": rows, "y": labels, "ids": [f"r{at}" for at in range(ROWS)]}
    scores = [row["y"] for row in rows]
    write_pipeline("scored", plain | {"scores": scores})
    write_pipeline("numeric", plain | {"y": numbers.tolist()})
    write_pipeline("paper", plain, profile="paper", stride=20)
    only_high = [label if label == "high" else None for label in labels]
    times = list(range(1_700_000_000, 1_700_000_000 + ROWS))
    late = {"label_wait": "400s", "default_label": "low"}
    write_pipeline("waiting", plain | {"y": only_high, "times": times}, **late)
    faulty = rows[:ONSET] + [row | {"x": row["x"] * 100} for row in rows[ONSET:]]
    write_pipeline("unlabelled", plain | {"X": faulty, "y": None}, task="unlabelled")
    write_checkpoint("keyed", rows, labels, stream_by="key")
    write_checkpoint("merged", rows, labels, **JOINED)
    write_checkpoint("sampled", rows, labels, **JOINED, sample_share=0.5)
