"""The paper profile's results stay as release 0.1.0 gave them."""

from zlib import crc32

from cmdrift import DriftPipeline
from tests.method.test_method_engine import eventful


def test_episodes_regions_and_sample_are_those_of_the_first_release():
    pipeline = DriftPipeline(profile="paper", window=100, stride=5)
    result = pipeline.process(*eventful(0))
    closed = [event for event in result.events if event.status == "closed"]
    assert [(e.kind, e.onset, e.position, e.confirmed) for e in closed] == [
        ("extension", 100, 249, False),
        ("change", 200, 349, False),
        ("change", 350, 449, True),
        ("extension", 452, 849, True),
        ("change", 800, 899, True),
        ("extension", 893, 999, False),
        ("change", 971, 1149, True),
    ]
    ids = [(r.previous_ids, r.current_ids, r.conflict_ids) for r in result.regions]
    assert crc32(repr(ids).encode()) == 3026824023
    assert crc32(repr([row[0] for row in pipeline.sample()]).encode()) == 147671046
