"""What release 0.2.0 stored opens whole, and carries on."""

import msgspec
import pytest

from cmdrift import DriftPipeline, Model, RegionFilter
from tests.state import stored_v2


@pytest.mark.parametrize("name", stored_v2.PIPELINES)
def test_a_saved_pipeline_opens_whole_and_closes_its_episode(name):
    old = stored_v2.pipeline(name)
    pipeline = DriftPipeline.from_bytes(old.saved)
    assert (pipeline.position, pipeline.waiting) == (old.position, old.waiting)
    assert pipeline.sample() == old.sample
    assert pipeline.predict(old.probes).tolist() == pytest.approx(old.predictions, abs=1e-4)

    result = pipeline.process(**old.later)
    assert not result.rejected
    assert pipeline.position + pipeline.waiting == int(old.later["ids"][-1][1:]) + 1
    assert old.episode in {event.episode for event in result.events if event.status != "opened"}


@pytest.mark.parametrize("name", stored_v2.PIPELINES)
def test_a_region_holds_the_rows_that_it_did(name):
    old = stored_v2.pipeline(name)
    assert set(old.inside) == {True, False}
    assert RegionFilter(old.region).contains(old.probes).tolist() == old.inside


@pytest.mark.parametrize("name", [name for name in stored_v2.PIPELINES if name != "unlabelled"])
def test_a_published_model_predicts_as_it_did(name):
    old = stored_v2.pipeline(name)
    predictions = Model.from_update(old.model).predict(old.probes).tolist()
    assert predictions == pytest.approx(old.model_predictions, abs=1e-4)


@pytest.mark.parametrize("name", stored_v2.CHECKPOINTS)
def test_a_checkpoint_opens_whole_and_reads_on(name):
    old = stored_v2.checkpoint(name)
    partition = old.recovered()
    processor = partition.processor
    assert old.counts.items() <= msgspec.to_builtins(processor.counts).items()
    assert {key: each.position for key, each in processor.status().items()} == old.positions
    assert processor.counts.waiting > 0

    stored_v2.read_on(partition, old.logs)
    assert (processor.counts.read, processor.counts.dead_lettered) == (old.total, 0)
    assert all(each.position > old.positions[key] for key, each in processor.status().items())
