"""The whole product in one command: a broker, a worker process, a producer and a reader."""

import multiprocessing
import socket
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

import msgspec
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console

from cmdrift.results import Event, ModelUpdate, Region
from cmdrift_worker.cli.feed import SEA_ROWS, Feed, Record, open_feed, paced
from cmdrift_worker.console import (
    compile_notice,
    describe_event,
    describe_region,
    progress_bar,
    say,
)
from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.decode.decoder import Decoder
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.embedded import RETAINED_BYTES, create_embedded, embedded_broker
from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.live.lifecycle import STOP_SECONDS, run_worker
from cmdrift_worker.processes import exit_with_parent
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.replay.folder import writing_to
from cmdrift_worker.replay.replayer import replay_chunks, start_replayers
from cmdrift_worker.replay.results import prepare, write_results
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import RecordSettings, Settings
from cmdrift_worker.settings.replay import Variant
from cmdrift_worker.settings.topics import Topics
from cmdrift_worker.settings.worker import WorkerSettings
from cmdrift_worker.text import printable

TOPICS = Topics("demo")
_SEA_RATE = 5000
_STEP = 2000  # Records between looks at the outputs.
_RECORD_OVERHEAD = 80  # Kafka's framing, for a record that is alone in its batch.


def run_demo(file: str | None, settings: Settings, file_settings: FileSettings, out: Path) -> None:
    console = Console()
    with cluster.kafka_errors(), ExitStack() as stack:
        rows, rate = (None, None) if file else (SEA_ROWS, _SEA_RATE)
        feed = stack.enter_context(open_feed(file, rows, settings, file_settings))
        with writing_to(out):
            prepare(out, keep=[file])
        settings = _for_messages(settings, file_settings)
        connection = Connection((stack.enter_context(embedded_broker()),))
        create_embedded(cluster.connect(connection), TOPICS.topic)
        say(console, f"Embedded broker at {connection.brokers[0]}. Starting a worker.")
        compile_notice(console)
        worker = stack.enter_context(_running(connection, settings))
        reader = stack.enter_context(closing(_Reader(connection, console)))
        name = printable(file) if file else "SEA, which drifts at rows 5,000, 10,000 and 15,000,"
        say(console, f"Streaming {name} to topic {TOPICS.topic}.\n")
        sent = stack.enter_context(closing(_stream(feed, rate, connection, worker, reader)))
        _replay(sent, name if file else "SEA", settings, out)
        _summarize(console, worker.metrics(), reader.counts)
    say(console, printable(f"Report: {out / 'report.html'}"))


def _replay(sent: Iterator[Batch], source: str, settings: Settings, out: Path) -> None:
    """Write the report by a replay beside the worker, whose topics lack some of what is drawn."""
    with writing_to(out):
        with ExitStack() as stack:
            replayers = start_replayers(stack, [Processor(settings, source=source)], lambda _: out)
            for _ in replay_chunks(replayers, map(Decoder(settings, 0).decode, sent)):
                pass
        write_results(out, source, [], [Variant("as given", settings)], [[replayers[0].outcome()]])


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
        checkpoint_interval=0.1, session_timeout=60, http_port=port, log_level="warning"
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
    exit_with_parent()
    run_worker(connection, TOPICS, options, settings)


class _Line(NamedTuple):
    position: int
    rank: int  # among the lines of one row
    text: str
    style: str | None


class _Reader:
    """Prints what arrives on the output topics, in the order of the stream."""

    def __init__(self, connection: Connection, console: Console) -> None:
        self.counts: Counter[str] = Counter()
        self.console = console
        self._kinds = {TOPICS.output(kind): kind for kind in ("events", "regions", "models")}
        self._places = [TopicPartition(topic, 0, OFFSET_BEGINNING) for topic in self._kinds]
        self._next = dict.fromkeys(self._kinds, 0)
        self._lines: list[_Line] = []
        self._consumer = cluster.reader(connection, TOPICS.group_id)
        self._consumer.assign(self._places)

    def catch_up(self) -> int:
        """Print the outputs of all that the worker has committed, and give that offset."""
        committed = cluster.group_offsets(self._consumer, TOPICS.topic, [0]).get(0, 0)
        for place in self._places:
            end = self._consumer.get_watermark_offsets(place, timeout=cluster.TIMEOUT)[1]
            while self._next[place.topic] < end:
                self._read()
        for line in sorted(self._lines, key=lambda line: line[:2]):
            if line.position < committed:
                say(self.console, line.text, line.style)
        self._lines = [line for line in self._lines if line.position >= committed]
        return committed

    def close(self) -> None:
        self._consumer.close()

    def _read(self) -> None:
        record = self._consumer.poll(0.1)
        if record is None or record.error():
            return
        topic = str(record.topic())
        self._next[topic] = (record.offset() or 0) + 1
        if (value := record.value()) and (line := self._describe(self._kinds[topic], value)):
            self._lines.append(line)

    def _describe(self, kind: str, value: bytes) -> _Line | None:
        if kind == "events":
            event = msgspec.json.decode(value, type=Event)
            self.counts["episodes"] += event.status == "opened"
            return _Line(event.position, 0, describe_event(event), "bold")
        if kind == "regions":
            region = msgspec.json.decode(value, type=Region)
            if region.part or not region.final:
                return None
            self.counts["regions"] += 1
            return _Line(region.position, 1, describe_region(region), None)
        update = msgspec.json.decode(value, type=ModelUpdate)
        if update.part:
            return None
        self.counts["models"] += 1
        text = (
            f"Stream {printable(update.stream)}, row {update.position:,}: "
            f"model {update.version} published ({update.reason})"
        )
        return _Line(update.position, 2, text, "dim")


def _stream(
    feed: Feed, rate: float | None, connection: Connection, worker: _Worker, reader: _Reader
) -> Generator[Batch, None, None]:
    """Send all, never so far ahead of the worker that the broker drops a record."""

    def await_worker(offset: int) -> None:
        while reader.catch_up() < offset:
            worker.check()
            time.sleep(0.02)

    sent = 0
    with Sender(connection) as sender, progress_bar(reader.console, "Streaming") as show:
        for batch in _batches(paced(feed.records, rate)):
            for key, value in zip(batch.keys, batch.values, strict=True):
                sender.send(TOPICS.topic, 0, key, value)
            yield batch
            await_worker(sent)
            sent += len(batch.offsets)
            show(feed.progress(sent), sent)
        sender.flush()
        await_worker(sent)


def _batches(records: Iterator[Record]) -> Iterator[Batch]:
    """With the offsets that Kafka will give them, so that the report has the worker's IDs."""
    start, size, keys, values = 0, 0, [], []
    for key, value in records:
        keys.append(key)
        values.append(value)
        size += len(value) + len(key or b"") + _RECORD_OVERHEAD
        if size > RETAINED_BYTES // 4 or len(values) == _STEP:
            yield Batch(range(start, start := start + len(values)), keys, values, [])
            size, keys, values = 0, [], []
    if values:
        yield Batch(range(start, start + len(values)), keys, values, [])


def _summarize(console: Console, metrics: Counter[str], seen: Counter[str]) -> None:
    say(
        console,
        f"\nRead {metrics['records_read_total']:,.0f} records: {metrics['applied']:,.0f} applied, "
        f"{metrics['repeat']:,.0f} repeats, "
        f"{metrics['dead_lettered']:,.0f} dead-lettered, {metrics['waiting_records']:,.0f} waiting."
        f"\nDrift episodes: {seen['episodes']:,}. Final regions: {seen['regions']:,}. "
        f"Model updates: {seen['models']:,}.",
    )
