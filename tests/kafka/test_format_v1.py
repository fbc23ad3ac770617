import msgspec
import pytest

from cmdrift.model import Model
from cmdrift_worker.processing.outputs import Counts
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.state.checkpoints import Slot
from tests.kafka.format_v1 import CASES, FOLDER, Fixture, keyed, rows
from tests.kafka.memory import apply, batch_of, take_over


@pytest.fixture(params=CASES)
def saved(request):
    return msgspec.json.decode((FOLDER / f"{request.param}.json").read_bytes(), type=Fixture)


def test_saved_state_opens_and_goes_on_learning(saved):
    entries = {Slot(table, key.encode()): value for table, key, value in saved.entries}
    partition = take_over(entries, build(Settings, saved.settings))
    assert partition.next_offset == saved.next_offset
    assert partition.processor.counts == msgspec.convert(saved.counts, Counts)

    late = keyed(b"a", [{"id": "late", "label": "low"}])
    more = late + keyed(b"a", rows(100, 5, True)) + keyed(b"b", rows(15, 6, False))
    outputs, _ = apply(partition, batch_of(more, partition.next_offset))
    status = partition.processor.status()
    assert not outputs.dead_letters
    assert partition.processor.counts.waiting == 0
    assert (status["a"].position, status["b"].position) == (454, 20)
    assert status["a"].accuracy > 0.75


def test_a_model_update_opens_and_predicts_as_it_did(saved):
    model = Model.from_update(saved.model_parts)
    assert model.update.format == 1
    assert set(saved.predictions) == {"high", "low"}
    assert model.predict(saved.probes).tolist() == saved.predictions
