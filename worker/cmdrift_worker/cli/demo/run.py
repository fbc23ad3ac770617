"""Streams the demo's records through its worker, and writes the report."""

import time
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import get_args

from rich.console import Console

from cmdrift.config.join import JoinConfig
from cmdrift.results import LeftOut
from cmdrift_worker.cli.demo.reader import OutputReader
from cmdrift_worker.cli.demo.worker import WorkerProcess, running_worker
from cmdrift_worker.cli.feed import (
    PERIOD,
    Feed,
    Record,
    file_feed,
    generated_feed,
    paced,
    payment_records,
)
from cmdrift_worker.console import compile_notice, progress_bar, say
from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.decode.decoder import Decoder
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.embedded import (
    PARTITIONS,
    RETAINED_BYTES,
    create_embedded,
    embedded_broker,
)
from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.processing.merge import merged
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.processing.spool import DiskSpool
from cmdrift_worker.replay.folder import writing_to
from cmdrift_worker.replay.replayer import replay_chunks, start_replayers
from cmdrift_worker.replay.results import prepare, write_results
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import RecordSettings, Settings
from cmdrift_worker.settings.replay import Variant
from cmdrift_worker.settings.topics import Topics
from cmdrift_worker.text import printable

TOPICS, LABELS_TOPIC = Topics("demo"), "demo-chargebacks"
_PAYMENTS_RATE = 5000
_STEP = 500  # records between looks at the outputs
_RECORD_OVERHEAD = 250  # Kafka's framing for a record alone in its batch, or what a relay adds.

Step = dict[int, Batch]
"""Records that are sent together, by partition. A negative one is of the labels' topic."""


def run_demo(file: str | None, settings: Settings, file_settings: FileSettings, out: Path) -> None:
    if settings.records.sample_share < 1:
        raise UserError("The demo learns every row; leave out --sample-share.")
    console = Console()
    with cluster.kafka_errors(), ExitStack() as stack:
        if file:
            settings = settings.with_records(labels_topic=None)
            feed = stack.enter_context(file_feed(file, None, settings, file_settings))
            settings = _for_messages(
                settings, "key" if file_settings.stream_column else "partition"
            )
            name = printable(file)
            story = f"Streaming {name} to topic {TOPICS.topic}."
        else:
            feed = generated_feed(paced(payment_records(), _PAYMENTS_RATE), 2 * PERIOD)
            settings = _for_payments(settings)
            name, story = "generated payments", _story(settings)
        with writing_to(out):
            prepare(out, keep=[file])
        connection = Connection((stack.enter_context(embedded_broker()),))
        inputs = [TOPICS.topic] if file else [TOPICS.topic, LABELS_TOPIC]
        for topic in inputs:
            create_embedded(cluster.connect(connection), topic)
        say(console, f"Embedded broker at {connection.brokers[0]}. Starting a worker.")
        compile_notice(console)
        worker = stack.enter_context(running_worker(connection, TOPICS, settings))
        reader = stack.enter_context(closing(OutputReader(connection, TOPICS, inputs, console)))
        say(console, f"{story}\n")
        steps = _steps(feed.records, 1 if file else PARTITIONS)
        sent = stack.enter_context(closing(_stream(feed, steps, connection, worker, reader)))
        _replay(sent, name, settings, out)
        _summarize(console, worker.metrics(), reader.counts)
    say(console, printable(f"Report: {out / 'report.html'}"))


def _story(settings: Settings) -> str:
    return (
        f"Streaming four weeks of generated payments to topic {TOPICS.topic}, keyed by user on "
        f"{PARTITIONS} partitions.\nA fraud's chargeback follows days later, on {LABELS_TOPIC}. "
        f"A payment with none in {settings.join.label_wait} is honest.\n"
        f"From 16 March (row {PERIOD:,}), most payments for electronics in Brazil are fraud."
    )


def _replay(sent: Iterator[Step], source: str, settings: Settings, out: Path) -> None:
    """Write the report by a replay beside the worker, whose topics lack some of what is drawn."""
    decoders = {origin: Decoder(settings, origin) for origin in range(-PARTITIONS, PARTITIONS)}

    def chunks() -> Iterator[Decoded]:
        for step in sent:  # Steps come in the order of time, so each can be merged alone.
            parts = {at: iter([decoders[at].decode(batch)]) for at, batch in step.items()}
            yield from merged(parts) if settings.records.stream_by == "topic" else parts[0]

    with writing_to(out):
        with ExitStack() as stack:
            processor = Processor(settings, source=source, spool=DiskSpool())
            replayers = start_replayers(stack, [processor], lambda _: out)
            for _ in replay_chunks(replayers, chunks()):
                pass
        write_results(out, source, [], [Variant("as given", settings)], [[replayers[0].outcome()]])


def _for_messages(settings: Settings, stream_by: str) -> Settings:
    """The worker reads input messages, whatever the file calls its columns."""
    parts = ("label", "id", "prediction", "features_path")
    plain = {part: getattr(RecordSettings(), part) for part in parts}
    return settings.with_records(**plain, stream_by=stream_by)


def _for_payments(settings: Settings) -> Settings:
    join = JoinConfig(settings.join.label_wait or "7d", False, settings.join.max_waiting)
    settings = replace(_for_messages(settings, "topic"), join=join)
    return settings.with_records(labels_topic=LABELS_TOPIC, time="time")


def _stream(
    feed: Feed,
    steps: Iterator[tuple[Step, int]],
    connection: Connection,
    worker: WorkerProcess,
    reader: OutputReader,
) -> Generator[Step, None, None]:
    """Send all, never so far ahead of the worker that the broker drops a record.

    That goes for the relay topic too, where all partitions meet in one. The group's offsets tell
    how far the worker has got with that.
    """
    sent = 0
    ahead: deque[tuple[int, int]] = deque()  # the count after each of the last steps, and its bytes

    def await_worker(count: int) -> None:
        while reader.catch_up() < count:
            worker.check()
            time.sleep(0.02)

    with Sender(connection) as sender, progress_bar(reader.console, "Streaming") as show:
        for step, size in steps:
            for origin, batch in step.items():
                topic = LABELS_TOPIC if origin < 0 else TOPICS.topic
                for key, value in zip(batch.keys, batch.values, strict=True):
                    sender.send(topic, max(origin, ~origin), key, value)
            yield step
            sent += sum(len(batch.offsets) for batch in step.values())
            ahead.append((sent, size))
            needed = 0
            while sum(size for _, size in ahead) > RETAINED_BYTES // 2:
                needed, _ = ahead.popleft()
            await_worker(needed)
            show(feed.progress(sent), sent)
        sender.flush()
        await_worker(sent)
        reader.show()


def _steps(records: Iterator[Record], partitions: int) -> Iterator[tuple[Step, int]]:
    """Each with its bytes. Offsets are those that Kafka will give, so the report has them too."""
    ends: Counter[int] = Counter()
    while True:
        shares, size = defaultdict(list), 0
        for key, value, is_label in islice(records, _STEP):
            partition = zlib.crc32(key or b"") % partitions
            shares[~partition if is_label else partition].append((key, value))
            size += len(value) + len(key or b"") + _RECORD_OVERHEAD
            if size > RETAINED_BYTES // 8:
                break
        if not shares:
            return
        step = {}
        for origin, share in shares.items():
            keys, values = zip(*share, strict=True)
            step[origin] = Batch(range(ends[origin], ends[origin] + len(share)), keys, values, [])
            ends[origin] += len(share)
        yield step, size


def _summarize(console: Console, metrics: Counter[str], seen: Counter[str]) -> None:
    read, waiting = metrics["records_read_total"], metrics["waiting_records"]
    left_out = sum(metrics[reason] for reason in get_args(LeftOut))
    say(
        console,
        f"\nRead {read:,.0f} records: {metrics['applied']:,.0f} applied, "
        f"{metrics['repeat']:,.0f} repeats, {left_out:,.0f} left out, "
        f"{metrics['dead_lettered']:,.0f} dead-lettered, {waiting:,.0f} waiting.",
    )
    joined, defaulted = metrics["joined_labels_total"], metrics["default_labels_total"]
    if joined or defaulted:
        say(console, f"Labels joined: {joined:,.0f}. Default labels: {defaulted:,.0f}.")
    say(
        console,
        f"Drift episodes: {seen['episodes']:,}. Final regions: {seen['regions']:,}. "
        f"Model updates: {seen['models']:,}.",
    )
