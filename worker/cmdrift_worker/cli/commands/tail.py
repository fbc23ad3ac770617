"""`cmdrift tail`"""

from datetime import UTC, datetime

import click

from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.options import with_settings
from cmdrift_worker.settings.replay import milliseconds, parse_point
from cmdrift_worker.settings.topics import Topics


@click.command("tail")
@click.option(
    "--from",
    "start",
    default="1h",
    show_default=True,
    metavar="WHEN",
    help="Begin with what was published since this ISO time, time ago, or `now`.",
)
@click.option("--stream", "streams", multiple=True, help="Only this stream. May be repeated.")
@click.option("--follow/--no-follow", default=True, help="Wait for more, or exit at the end.")
@with_settings(topics=Topics, connection=Connection)
def command(
    start: str, streams: tuple[str, ...], follow: bool, topics: Topics, connection: Connection
) -> None:
    """Show a topic's drift events and regions as they arrive."""
    try:
        since = parse_point(start, datetime.now(UTC))
    except ValueError:
        since = None
    if not isinstance(since, datetime):
        raise click.UsageError("--from takes an ISO time (2025-03-09T14:30Z) or a time ago (7d).")
    from cmdrift_worker.cli.tail import tail

    tail(connection, topics, milliseconds(since), streams, follow)
