"""A worker's daily life: outputs, metrics, probes, logs, restarts."""

import json
import re
import signal
import time
from functools import partial
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace

import psutil
import structlog

from cmdrift.model import Model
from cmdrift_worker.live import probes
from cmdrift_worker.live.service import Service
from cmdrift_worker.processing.processor import Processor
from tests.kafka.traffic import Pipe, flipping

DOCS = Path(__file__).parents[2] / "docs" / "metrics.md"


def test_outputs_metrics_and_logs_of_a_drifting_topic(brokers, topic):
    pipe = Pipe(brokers, topic, stream_by="partition", score="p")
    theirs = (record[:-1] + b', "prediction": 1, "p": 0.5}' for record in flipping(period=1000))
    with pipe.worker("--predictions") as worker:
        pipe.send(chain(islice(theirs, 1900), [b"{not json", None]))
        pipe.wait_caught_up(worker)

        assert worker.metric("records_read_total") == 1901
        outcomes = ("applied", "dead_lettered", "tombstone")
        assert [worker.metric("records_total", outcome=name) for name in outcomes] == [1900, 1, 1]
        assert worker.metric("dead_letters_total", cause="undecodable") == 1
        events = pipe.outputs("events")
        opened = sum(event["status"] == "opened" for event in events)
        assert worker.metric("episodes_total", status="opened") == opened > 0
        assert worker.metric("detection_latency_seconds_count") == len(events)
        assert worker.metric("detection_delay_rows_count") == opened
        assert worker.metric("test_duration_seconds_count", detector="cmdd") > 0
        assert worker.metric("accuracy_ratio") > 0.8
        assert worker.metric("checkpoint_age_seconds") == 0
        worker.wait(lambda: worker.metric("consumer_lag_records") == 0, "no lag")
        exposed = {re.sub(r"_(bucket|count|sum)$", "", each.name) for each in worker.samples()}
        documented = set(re.findall(r"`(cmdrift_\w+)`", DOCS.read_text()))
        documented = {name for name in documented if not name.endswith(("_rmse", "_mae"))}
        assert {name for name in exposed if name.startswith("cmdrift_")} == documented

        listening = psutil.Process(worker.pid).net_connections()
        listening = [tuple(each.laddr) for each in listening if each.status == "LISTEN"]
        assert listening == [("127.0.0.1", worker.port)]
        assert [worker.get(path)[0] for path in ("/healthz", "/", "/table/")] == [200, 404, 404]

        worker.stop()
        entries = [json.loads(line) for line in worker.text().splitlines()]
        said = [entry["event"] for entry in entries if "stream" not in entry]
        assert said == [
            "Starting",
            *["No saved state; starting empty"] * 4,
            "Ready",
            "Dead-lettered records",
            "Stopped",
        ]
    assert len(pipe.outputs("predictions")) == 1900
    pipe.assert_as_if_uninterrupted()


def test_sigterm_saves_records_in_warm_up_and_only_the_drifting_key_alarms(brokers, topic):
    pipe = Pipe(brokers, topic, stream_by="key")
    calm, drifting = flipping(1, period=None), flipping(2, period=600)
    records = chain.from_iterable(
        ((b"calm", one), (b"drifting", other)) for one, other in zip(calm, drifting, strict=True)
    )
    with pipe.worker() as worker:
        pipe.send(islice(records, 80))
        progress = partial(worker.metric, "warmup_progress_ratio", stream="calm")
        worker.wait(lambda: progress() == 40 / 50, "warm-up progress")
        worker.stop()
    with pipe.worker("--checkpoint-interval", 600) as worker:
        worker.wait_ready()
        assert worker.metric("waiting_records") == 80
        pipe.send(islice(records, 2000))
        worker.wait(lambda: worker.metric("records_read_total") == 2000, "the records")
        assert pipe.committed()[0] == 80
        assert worker.metric("checkpoint_age_seconds") > 0
        worker.stop()
    assert pipe.committed()[0] == 2080
    assert {event["stream"] for event in pipe.outputs("events")} == {"drifting"}
    pipe.assert_as_if_uninterrupted()


def test_series_are_bounded_whatever_the_keys_and_leave_with_their_partition(kafka):
    pipe = Pipe(kafka.address, kafka.create_topic(partitions=2), stream_by="key", max_streams=50)
    odd = [b'quote"\n\\{x}', b"\xff\xfe", b"\x1b[2J", b"x" * 5000]
    keys = [b"user-%d" % number for number in range(300)]
    with pipe.worker("--metric-streams", 10) as first:
        for partition in (0, 1):
            pipe.send(zip(keys + odd, flipping(), strict=False), partition)
        pipe.wait_caught_up(first)
        streams = {sample.labels.get("stream") for sample in first.samples(partition="0")}
        assert len(streams - {None}) == 11
        assert "(other)" in streams
        assert first.metric("evicted_streams_total", partition="0") >= 250

        with pipe.worker("--metric-streams", 1000) as second:
            second.wait_ready()
            first.wait(lambda: len(first.partitions()) == 1 and first.is_ready(), "a rebalance")
            (moved,) = second.partitions()
            assert not first.samples(partition=str(moved))
            labels = [sample.labels.get("stream", "") for sample in second.samples()]
            assert all(label.isprintable() and len(label) <= 80 for label in labels)
            assert any(label.startswith("quote") for label in labels)
            pipe.send(zip(keys[-20:], flipping(1), strict=False), moved)
            pipe.wait_caught_up(second)
    pipe.assert_as_if_uninterrupted()


def test_500_features_checkpoint_and_publish_under_the_default_message_limit(kafka):
    pipe = Pipe(kafka.address, kafka.create_topic(), window=500, sample_size=1000)
    records = list(islice(flipping(period=None, features=500), 1100))
    pipe.send(records)
    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        assert worker.metric("checkpoint_size_bytes") > 2_000_000
    parts = pipe.outputs("models")
    last = [json.dumps(part) for part in parts if part["version"] == parts[-1]["version"]]
    assert len(last) > 1
    assert len(Model.from_update(last).predict([json.loads(records[0])["features"]])) == 1
    pipe.assert_as_if_uninterrupted()


def _hang_on_the_first_batch():
    Processor.process = lambda *_: time.sleep(3600)


def test_liveness_holds_when_idle_and_fails_when_stuck_and_sigterm_still_ends_it(pipe):
    with pipe.worker("--stall-timeout", 4, prepare=_hang_on_the_first_batch) as worker:
        worker.wait_ready()
        idle_until = time.monotonic() + 4.5
        worker.wait(lambda: time.monotonic() > idle_until, "the stall timeout to pass")
        worker.wait(lambda: worker.get("/healthz")[0] == 200, "liveness")
        pipe.send(islice(flipping(), 10))
        worker.wait(lambda: worker.metric("consumer_lag_records") == 10, "lag")
        worker.send_signal(signal.SIGTERM)
        worker.wait(lambda: worker.get("/healthz")[0] == 503, "liveness to fail")
        assert worker.exit_code() == 0
    assert pipe.committed() == {0: 0}


def _recover_for_minutes():
    """By the probes' clock, each partition takes 100 seconds."""
    restore, clock = Service._restore, SimpleNamespace(now=0.0)
    probes.time = SimpleNamespace(monotonic=lambda: clock.now)

    async def slow_restore(self, number):
        await restore(self, number)
        clock.now += 100
        structlog.get_logger().info("Probed", alive=self.health.alive, ready=self.health.ready)

    Service._restore = slow_restore


def test_liveness_holds_during_a_recovery_longer_than_the_stall_timeout(brokers, topic):
    with Pipe(brokers, topic).worker(prepare=_recover_for_minutes) as worker:
        answers = worker.wait_ready().logged("Probed")
    assert [(answer["alive"], answer["ready"]) for answer in answers] == [(True, False)] * 4


def test_a_port_in_use_is_named(pipe):
    with pipe.worker() as first, pipe.worker("--http-port", first.port) as second:
        assert "--http-port" in second.failure()
