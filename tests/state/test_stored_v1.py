"""What release 0.1.0 stored opens whole, and carries on.

Detectors may change, so nothing here says at which row something is found.
"""

import msgspec
import numpy as np
import pytest

from cmdrift import DriftPipeline, Model
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.state.checkpoints import newest
from tests.kafka.memory import apply, take_over
from tests.state import stored

DURABLE = ("position", "offset", "warmup", "awaiting_label", "missing_values")


def assert_holds(processor, facts, names):
    assert facts["counts"].items() <= msgspec.to_builtins(processor.counts).items()
    status = processor.status()
    assert list(status) == list(facts["status"])
    for stream, was in facts["status"].items():
        assert {n: getattr(status[stream], n) for n in names} == {n: was[n] for n in names}


@pytest.mark.parametrize("name", stored.CHECKPOINTS)
def test_a_snapshot_opens_whole(name):
    old = stored.checkpoint(name)
    processor = Processor.restore(old.built(), 0, 1, newest(0, old.tables()).parts())
    assert_holds(processor, old.at_snapshot, [*DURABLE, "accuracy", "version", "open_episodes"])
    samples = {update.stream: Model(update).sample() for update in processor.final_models()}
    assert msgspec.json.decode(msgspec.json.encode(samples)) == old.at_snapshot["samples"]


@pytest.mark.parametrize("name", stored.CHECKPOINTS)
def test_a_checkpoint_carries_on_after_its_journal(name):
    old = stored.checkpoint(name)
    partition = take_over(old.tables(), old.built())
    assert partition.next_offset == old.at_commit["next_offset"]
    assert_holds(partition.processor, old.at_commit, DURABLE)
    assert partition.processor.counts.waiting > 0

    outputs, _ = apply(partition, old.rest(partition.next_offset))
    counts = partition.processor.counts
    assert not outputs.dead_letters
    assert (counts.read, counts.waiting) == (len(old.source()), 0)
    assert all(status.accuracy > 0.75 for status in partition.processor.status().values())
    was_open = {name for name, was in old.at_snapshot["status"].items() if was["open_episodes"]}
    assert was_open
    assert was_open <= {event.stream for event in outputs.events if event.status == "closed"}


@pytest.mark.parametrize("name", stored.PIPELINES)
def test_a_saved_pipeline_opens_whole_and_carries_on(name):
    old = stored.pipeline(name)
    pipeline = DriftPipeline.from_bytes(old.saved)
    assert pipeline.position == old.position
    assert [(field.name, field.kind) for field in pipeline.schema] == old.schema
    assert pipeline.sample() == old.sample
    assert np.mean(pipeline.predict(old.probes) == old.predictions) >= 0.9

    X, y, ids = old.rest()
    result = pipeline.process(X, y, ids)
    assert not result.rejected
    assert pipeline.position == int(ids[-1].rpartition("-")[2]) + 1
    assert np.mean(result.predictions[-100:] == y[-100:]) > 0.75
    closed = {event.episode for event in old.events + result.events if event.status == "closed"}
    assert {event.episode for event in old.events} <= closed
    assert not {event.id for event in old.events} & {event.id for event in result.events}


@pytest.mark.parametrize("name", [name for name in stored.PIPELINES if name != "warm-up"])
def test_a_published_model_opens_and_predicts_as_it_did(name):
    old = stored.pipeline(name)
    (published,) = old.models
    model = Model.from_update(published["parts"])
    assert len(published["parts"]) > 1
    assert list(map(list, model.sample())) == published["sample"]
    np.testing.assert_allclose(model.predict_proba(old.probes), published["chances"], atol=1e-4)
