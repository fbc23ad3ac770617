"""A detector is one file."""

import sys

import pytest

import cmdrift.detectors
from cmdrift import Config, DriftPipeline
from cmdrift.generators import sea

CLASS_MIX = '''
from dataclasses import dataclass

from cmdrift.detectors import Detector, Evidence


@dataclass
class ClassMixDetector(Detector):
    """Alarms when the first class's share of the latest rows is far from that at its first test."""

    usual: float | None = None

    share = 0.7

    def period(self, config):
        return 130

    def test(self, context):
        history = context.predictor.history
        share = float((history.latest(130).labels == 0).mean())
        self.usual = share if self.usual is None else self.usual
        return Evidence(10 * abs(share - self.usual), 2.5, sees_errors=True)
'''


@pytest.fixture
def class_mix(tmp_path):
    (tmp_path / "class_mix.py").write_text(CLASS_MIX)
    cmdrift.detectors.__path__.append(str(tmp_path))
    yield "class_mix"
    cmdrift.detectors.__path__.pop()
    sys.modules.pop("cmdrift.detectors.class_mix", None)


def test_a_new_file_is_scheduled_stored_restarted_and_opens_episodes(class_mix):
    X, y = sea(2600, thresholds=(6, 14))
    pipeline = DriftPipeline(detectors=[class_mix])
    before = pipeline.process(X[:1300], y[:1300])
    after = DriftPipeline.from_bytes(pipeline.to_bytes()).process(X[1300:], y[1300:])

    assert [reading.position for reading in before.readings] == list(range(129, 1300, 130))
    assert not before.events
    # Only a detector that kept `usual` can alarm, and only one that was restarted stops alarming.
    assert [(event.detector, event.kind, event.status) for event in after.events] == [
        (class_mix, "change", status) for status in ("opened", "confirmed", "closed")
    ]
    assert after.regions[-1].current_ids


def test_a_new_detector_takes_its_share_of_the_false_alarms(class_mix):
    def threshold(*detectors):
        readings = DriftPipeline(detectors=detectors).process(*sea(500)).readings
        return next(each.threshold for each in readings if each.detector == "sequential")

    assert 10 ** (threshold("sequential", class_mix) - threshold("sequential")) == pytest.approx(2)


@pytest.mark.parametrize("name", ["class_mix", "statistics", "__init__", "os.path"])
def test_a_name_that_is_no_detectors_file_is_refused(name):
    with pytest.raises(ValueError, match="detectors must be among aadd, cmdd, sequential"):
        Config(detectors=(name,))
