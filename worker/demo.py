"""The whole product in one command: a broker, a worker process, a producer and a reader."""

import multiprocessing
import os
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from http.client import HTTPConnection
from multiprocessing.process import BaseProcess

import msgspec
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console

from cmdrift.results import Event, ModelUpdate, Region
from worker.console import compile_notice, describe_event, describe_region
from worker.errors import UserError
from worker.feed import SEA_ROWS, Feed, file_feed, paced, progress_bar, sea_feed
from worker.kafka import cluster
from worker.kafka.embedded import RETAINED_BYTES, embedded_broker
from worker.kafka.sender import Sender
from worker.kafka.settings import Connection, Topics, WorkerSettings
from worker.lifecycle import STOP_SECONDS, run_worker
from worker.settings import FileSettings, RecordSettings, Settings
from worker.text import printable

TOPICS = Topics("demo")
_SEA_RATE = 4000
_RECORD_OVERHEAD = 80  # Kafka's framing, for a record that is alone in its batch.


def run_demo(file: str | None, settings: Settings, file_settings: FileSettings) -> None:
    console = Console(markup=False, highlight=False, soft_wrap=True)
    opening = file_feed(file, settings, file_settings) if file else nullcontext(sea_feed(SEA_ROWS))
    with cluster.kafka_errors(), ExitStack() as stack:
        feed = stack.enter_context(opening)
        connection = Connection((stack.enter_context(embedded_broker()),))
        console.print(f"Embedded broker at {connection.brokers[0]}. Starting a worker.")
        compile_notice(console)
        worker = stack.enter_context(_running(connection, _for_messages(settings, file_settings)))
        reader = stack.enter_context(closing(_Reader(connection, console)))
        name = printable(file) if file else "SEA, which drifts at rows 5,000, 10,000 and 15,000,"
        console.print(f"Streaming {name} to topic {TOPICS.topic}.\n")
        _stream(feed, None if file else _SEA_RATE, connection, worker, reader)
        reader.drain()
        _summarize(console, worker.metrics(), reader.counts, timed=not file)


def _for_messages(settings: Settings, file_settings: FileSettings) -> Settings:
    """The worker reads input messages, whatever the file calls its columns."""
    plain = RecordSettings()
    records = replace(
        settings.records,
        label=plain.label,
        id=plain.id,
        prediction=plain.prediction,
        features_path=plain.features_path,
        stream_by="key" if file_settings.stream_column else "partition",
    )
    return replace(settings, records=records)


class _Worker:
    def __init__(self, process: BaseProcess, port: int) -> None:
        self._process, self._port = process, port

    def check(self) -> None:
        if not self._process.is_alive():
            raise UserError("The worker stopped; its log above says why.")

    def is_ready(self) -> bool:
        try:
            return self._get("/readyz") == "ok\n"
        except OSError:
            return False

    def metrics(self) -> Counter[str]:
        """Each metric, summed over its labels; an outcome stands for its records."""
        totals: Counter[str] = Counter()
        for family in text_string_to_metric_families(self._get("/metrics")):
            for sample in family.samples:
                name = sample.labels.get("outcome", sample.name.removeprefix("cmdrift_"))
                totals.update({name: sample.value})
        return totals

    def _get(self, path: str) -> str:
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=30)) as http:
            http.request("GET", path)
            return http.getresponse().read().decode()


@contextmanager
def _running(connection: Connection, settings: Settings) -> Iterator[_Worker]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    options = WorkerSettings(
        checkpoint_interval=0.2, session_timeout=60, http_port=port, log_level="warning"
    )
    process = multiprocessing.get_context("spawn").Process(
        target=_work, args=(connection, options, settings)
    )
    process.start()
    worker = _Worker(process, port)
    try:
        while not worker.is_ready():
            worker.check()
            time.sleep(0.1)
        yield worker
    finally:
        process.terminate()
        process.join(STOP_SECONDS)
        process.kill()


def _work(connection: Connection, options: WorkerSettings, settings: Settings) -> None:
    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    run_worker(connection, TOPICS, options, settings)


class _Reader:
    """Prints what arrives on the output topics."""

    def __init__(self, connection: Connection, console: Console) -> None:
        self.counts: Counter[str] = Counter()
        self.console = console
        self._kinds = {TOPICS.output(kind): kind for kind in ("events", "regions", "models")}
        self._places = [TopicPartition(topic, 0, OFFSET_BEGINNING) for topic in self._kinds]
        self._next = dict.fromkeys(self._kinds, 0)
        self._consumer = cluster.reader(connection, TOPICS.group_id)
        self._consumer.assign(self._places)

    def read(self, timeout: float) -> None:
        for record in self._consumer.consume(1000, timeout):
            if record.error():
                continue
            topic = str(record.topic())
            self._next[topic] = (record.offset() or 0) + 1
            if value := record.value():
                self._show(self._kinds[topic], value)

    def committed(self) -> int:
        """The worker has delivered the outputs of all records below this offset."""
        return cluster.group_offsets(self._consumer, TOPICS.topic, [0]).get(0, 0)

    def drain(self) -> None:
        for place in self._places:
            end = self._consumer.get_watermark_offsets(place, timeout=30)[1]
            while self._next[place.topic] < end:
                self.read(0.05)

    def close(self) -> None:
        self._consumer.close()

    def _show(self, kind: str, value: bytes) -> None:
        if kind == "events":
            event = msgspec.json.decode(value, type=Event)
            self.counts["episodes"] += event.status == "opened"
            self.console.print(describe_event(event), style="bold")
        elif kind == "regions":
            region = msgspec.json.decode(value, type=Region)
            if region.final and not region.part:
                self.counts["regions"] += 1
                self.console.print(describe_region(region))
        elif not (update := msgspec.json.decode(value, type=ModelUpdate)).part:
            self.counts["models"] += 1
            self.console.print(
                f"Model {update.version} of stream {printable(update.stream)} at row "
                f"{update.position:,} ({update.reason})",
                style="dim",
            )


def _stream(
    feed: Feed, rate: float | None, connection: Connection, worker: _Worker, reader: _Reader
) -> None:
    """Send all, never so far ahead of the worker that the broker drops a record."""
    sent = in_flight = earlier = 0

    def await_worker(offset: int) -> None:
        while reader.committed() < offset:
            worker.check()
            reader.read(0.05)

    with Sender(connection) as sender, progress_bar(reader.console, feed) as show:
        for sent, (key, value) in enumerate(paced(feed.records, rate), 1):
            sender.send(TOPICS.topic, 0, key, value)
            in_flight += len(value) + len(key or b"") + _RECORD_OVERHEAD
            if in_flight > RETAINED_BYTES // 4:
                await_worker(earlier)
                earlier, in_flight = sent, 0
            if sent % 100 == 0:
                reader.read(0)
                show(sent)
        sender.flush()
        await_worker(sent)


def _summarize(console: Console, metrics: Counter[str], seen: Counter[str], timed: bool) -> None:
    console.print(
        f"\nRead {metrics['records_read_total']:,.0f} records: {metrics['applied']:,.0f} applied, "
        f"{metrics['dead_lettered']:,.0f} dead-lettered, {metrics['waiting_records']:,.0f} waiting."
    )
    console.print(
        f"Drift episodes: {seen['episodes']:,}. Final regions: {seen['regions']:,}. "
        f"Model updates: {seen['models']:,}."
    )
    if timed and (events := metrics["detection_latency_seconds_count"]):
        mean = metrics["detection_latency_seconds_sum"] / events
        console.print(
            f"From a record to its event on the broker: {mean * 1000:,.0f} ms on average."
        )
