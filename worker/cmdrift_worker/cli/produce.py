"""`cmdrift produce`: chooses the feeds, and sends each to its topic."""

from contextlib import ExitStack

import click

from cmdrift_worker.cli import feed
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.files import FileSettings, ProduceSettings
from cmdrift_worker.settings.options import Chosen, build
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.topics import Topics, TopicSettings
from cmdrift_worker.text import counted


def produce(
    file: str | None,
    labels: str | None,
    sea: bool,
    payments: bool,
    rows: int | None,
    chosen: Chosen,
) -> None:
    settings, shape = build(Settings, chosen), build(FileSettings, chosen)
    connection, labels_topic = build(Connection, chosen), settings.records.labels_topic
    if (payments or labels) and not labels_topic:
        raise click.UsageError("Name the labels' topic with --labels-topic.")
    options, new_topics = build(ProduceSettings, chosen), build(TopicSettings, chosen)
    topics = {False: build(Topics, chosen).topic} if file or not labels else {}
    with ExitStack() as files:
        feeds = []
        if labels:  # First, or a running worker would end the records' waits before they came.
            opened = feed.file_feed(labels, None if file else rows, settings, shape.for_labels())
            feeds.append((files.enter_context(opened), {True: labels_topic}))
        if file:
            feeds.append((files.enter_context(feed.file_feed(file, rows, settings, shape)), topics))
        elif sea:
            feeds.append((feed.generated_feed(feed.sea_records(), rows), topics))
        elif payments:  # They go on where an earlier run stopped, since time must not turn back.
            records = feed.payment_records(feed.count_sent(connection, topics[False]))
            feeds.append((feed.generated_feed(records, rows), topics | {True: labels_topic}))
        for each, targets in feeds:
            counts = feed.send_feed(each, connection, targets, options, new_topics)
            for is_label, sent in counts.items():
                noun = "label" if is_label else "record"
                click.echo(f"Sent {counted(sent, noun)} to {targets[is_label]}.")
