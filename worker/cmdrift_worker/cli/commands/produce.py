"""`cmdrift produce`."""

from dataclasses import dataclass

import click

from cmdrift.config.declare import check, setting
from cmdrift.config.features import FeatureConfig
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.options import with_settings
from cmdrift_worker.settings.processing import RecordSettings, Settings
from cmdrift_worker.settings.topics import Topics, TopicSettings


@dataclass(frozen=True)
class ProduceSettings:
    rate: float | None = setting(None, "Most records to send in a second.", (0.01, 10**8))
    partitions: int = setting(1, "Partitions of the topic, if it must be created.", (1, 10_000))

    def __post_init__(self) -> None:
        check(self)


@click.command("produce", short_help="Send a file's rows to a topic.")
@click.argument("file", required=False)
@click.option("--sea", is_flag=True, help="In place of FILE, send SEA, a stream that drifts.")
@click.option("--rows", type=click.IntRange(1), help="Stop after this many records.")
@with_settings(
    topics=Topics,
    connection=Connection,
    produce=ProduceSettings,
    new_topics=TopicSettings,
    file_settings=FileSettings,
    records=RecordSettings,
    fields=FeatureConfig,
)
def command(
    file: str | None,
    sea: bool,
    rows: int | None,
    topics: Topics,
    connection: Connection,
    produce: ProduceSettings,
    new_topics: TopicSettings,
    file_settings: FileSettings,
    records: RecordSettings,
    fields: FeatureConfig,
) -> None:
    """Send FILE's rows to a topic as input messages, and create the topic if it is missing.

    The rows go to partition 0 in order, with the IDs that `replay FILE` gives them. With
    --stream-column they are keyed by that column: run the worker with --stream-by key.
    """
    if sea == (file is not None):
        raise click.UsageError("Give either FILE or --sea.")
    from contextlib import nullcontext
    from itertools import islice

    from rich.console import Console

    from cmdrift_worker.cli.feed import file_feed, paced, sea_feed
    from cmdrift_worker.console import progress_bar
    from cmdrift_worker.kafka.cluster import TIMEOUT, connect, kafka_errors
    from cmdrift_worker.kafka.sender import BY_KEY, Sender
    from cmdrift_worker.kafka.topics import TopicAdmin

    sent, settings = 0, Settings(records=records, fields=fields)
    opening = file_feed(file, settings, file_settings) if file else nullcontext(sea_feed(rows))
    with kafka_errors(), opening as feed:
        topic_admin = TopicAdmin(connection, connect(connection), new_topics)
        topic_admin.provide_source(topics.topic, produce.partitions)
        with (
            Sender(connection, 4 * TIMEOUT) as sender,
            progress_bar(Console(stderr=True), "Sending") as show,
        ):
            for sent, (key, value) in enumerate(paced(islice(feed.records, rows), produce.rate), 1):
                sender.send(topics.topic, 0 if key is None else BY_KEY, key, value)
                if produce.rate or sent % 1000 == 0:
                    show(feed.progress(sent), sent)
            sender.flush()
    click.echo(f"Sent {sent:,} records to {topics.topic}.")
