import msgspec
import numpy as np
import pytest

from cmdrift import DriftPipeline, Model
from cmdrift.model import join_parts, read_update
from cmdrift.state.codec import Format, NewerState, StateError
from cmdrift.state.formats import MODEL, STREAM
from cmdrift_worker.processing.processor import Processor
from tests.state import shapes, stored


@pytest.fixture(scope="module")
def present():
    return shapes.present_shapes()


@pytest.mark.parametrize("name", shapes.FORMATS)
def test_the_stored_shape_is_the_one_recorded_for_its_version(present, name):
    if text := shapes.complaint(name, present[name]):
        pytest.fail(text, pytrace=False)


def test_a_new_field_is_noticed(monkeypatch):
    state = DriftPipeline.state
    monkeypatch.setattr(DriftPipeline, "state", lambda self: state(self) | {"extra": 1})
    monkeypatch.setitem(shapes.RELEASED, "stream", STREAM.version)
    text = shapes.complaint("stream", shapes.present_shapes()["stream"])
    assert f"add cmdrift/state/migrations/stream_{STREAM.version + 1}.py" in text
    assert "+ extra: int" in text


def test_data_passes_only_the_migrations_after_its_version():
    steps = [lambda state, n=n: {"steps": [*state["steps"], n]} for n in (2, 3)]
    first, second, third = (Format("example", tuple(steps[:count])) for count in range(3))
    found = [third.decode(each.encode({"steps": []})) for each in (first, second, third)]
    assert [state["steps"] for state in found] == [[2, 3], [3], []]
    with pytest.raises(NewerState, match=r"example has format version 3, .* up to 2: upgrade"):
        second.decode(third.encode({"steps": []}))
    with pytest.raises(StateError, match="example is damaged: it has no 'steps'"):
        third.decode(first.encode({}))


def test_state_keeps_its_values_and_any_damage_is_detected():
    array, codec = np.arange(6, dtype=np.float32).reshape(2, 3).T, Format("example")
    data = codec.encode({"a": [array, np.empty((0, 2))], "b": {"c": np.inf, "d": np.int64(3)}})
    state = codec.decode(data)
    assert state["b"] == {"c": np.inf, "d": 3} and state["a"][1].shape == (0, 2)
    np.testing.assert_array_equal(state["a"][0], array, strict=True)
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(StateError):
                codec.decode(damaged)
    with pytest.raises(TypeError):
        codec.encode({"code": np.array([print])})


def test_data_of_the_wrong_kind_is_refused_in_words():
    saved = stored.pipeline("episode")
    update = join_parts(map(read_update, saved.models[0]["parts"]))
    with pytest.raises(StateError, match="stream state is damaged: it has no"):
        DriftPipeline.from_bytes(STREAM.encode(MODEL.decode(update.data)))
    with pytest.raises(StateError, match="model is damaged: it has no"):
        Model(msgspec.structs.replace(update, data=saved.saved))

    old = stored.checkpoint("single")
    processor = Processor(old.built())
    processor.process(old.rest(0).cut(0, 50))
    totals, stream = processor.snapshot()
    with pytest.raises(StateError, match="stream state is damaged: it has no"):
        Processor.restore(old.built(), 0, 1, [totals, stream._replace(model=STREAM.encode({}))])
