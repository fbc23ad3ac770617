"""`cmdrift reset`."""

import click

from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.options import with_settings
from cmdrift_worker.settings.topics import Topics, TopicSettings


@click.command("reset", short_help="Drop the workers' saved state.")
@click.option(
    "--resume-at",
    type=click.Choice(["current", "earliest", "latest"]),
    default="current",
    show_default=True,
    help="Where the workers go on reading the topic.",
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@with_settings(topics=Topics, connection=Connection, new_topics=TopicSettings)
def command(
    resume_at: str, yes: bool, topics: Topics, connection: Connection, new_topics: TopicSettings
) -> None:
    """Drop the workers' saved state, so that every stream is learnt afresh.

    Stop the workers first. Later outputs carry a higher generation, so their IDs are new.
    """
    from cmdrift_worker.kafka.cluster import kafka_errors
    from cmdrift_worker.state.reset import Reset

    with kafka_errors():
        reset = Reset(connection, topics)
        reset.require_no_workers()
        if not yes:
            click.confirm(
                f"Drop the windows, sample and model of every stream of {topics.topic} "
                f"(group {topics.group_id})? This cannot be undone.",
                abort=True,
            )
        generation, offsets = reset.apply(resume_at, new_topics)
    places = ", ".join(f"{partition}:{offset}" for partition, offset in offsets.items())
    click.echo(f"Generation {generation} will start at {places} (partition:offset).")
