"""`cmdrift replay`"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.options import build, with_choices
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.replay import (
    ReplaySettings,
    Selection,
    Variant,
    parse_point,
    parse_variant,
)
from cmdrift_worker.settings.topics import Topics, TopicSettings

_FOR_TOPICS = (
    *("brokers", "topic", "start", "stop", "partitions", "keys"),
    *("lead_in", "generation", "publish_to"),
)


@click.command("replay", short_help="Report on the drift in a file or in a topic's history.")
@click.argument("file", required=False)
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write to.",
)
@click.option(
    "--from",
    "start",
    metavar="WHEN",
    help="Begin at this offset, ISO time (UTC unless it says), or time ago such as 7d.",
)
@click.option("--to", "stop", metavar="WHEN", help="End just before this.")
@click.option(
    "--partition",
    "partitions",
    type=click.IntRange(0),
    multiple=True,
    help="Only this partition. May be repeated.",
)
@click.option("--key", "keys", multiple=True, help="Only records with this key. May be repeated.")
@click.option(
    "--compare",
    multiple=True,
    metavar="SETTINGS",
    help='Also run with these, such as "window=250 learner=nb". May be repeated.',
)
@click.option(
    "--generation",
    type=click.IntRange(1),
    help="The live worker's, if it was reset, to give a whole topic's outputs its IDs.",
)
@click.option(
    "--publish-to", metavar="PREFIX", help="Also write to topics PREFIX.drift-events and so on."
)
@with_choices(Topics, Connection, ReplaySettings, TopicSettings, Settings, FileSettings)
def command(
    file: str | None,
    out: Path,
    start: str | None,
    stop: str | None,
    partitions: tuple[int, ...],
    keys: tuple[str, ...],
    compare: tuple[str, ...],
    generation: int | None,
    publish_to: str | None,
    chosen: dict[str, Any],
) -> None:
    """Find the drift in a file or in a topic's history, and write a report.

    FILE is CSV, TSV, JSON Lines, Parquet or ARFF, and may be gzipped. - is standard input.
    Without FILE, give --brokers and --topic.
    """
    variants = [Variant("as given", build(Settings, chosen))]
    variants += [parse_variant(text, chosen) for text in compare]
    if file is not None:
        _refuse_topic_flags()
        from cmdrift_worker.replay.file import replay_file

        replay_file(file, build(FileSettings, chosen), variants, out)
        return
    if not chosen.keys() & {"brokers", "topic"}:
        raise click.UsageError("Give a FILE, or --brokers and --topic.")
    selection = _selection(start, stop)._replace(partitions=partitions, keys=keys)
    from cmdrift_worker.replay.topic import Request, replay_topic

    request = Request(
        build(Connection, chosen),
        build(Topics, chosen),
        selection,
        build(ReplaySettings, chosen),
        build(TopicSettings, chosen),
        generation or 1,
        build(Topics, chosen | {"output_prefix": publish_to}) if publish_to else None,
    )
    replay_topic(request, variants, out)


def _refuse_topic_flags() -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in _FOR_TOPICS and context.params[option.name] not in (None, ()):
            raise click.UsageError(f"{option.opts[0]} is for topics, and cannot go with FILE.")


def _selection(start: str | None, stop: str | None) -> Selection:
    now = datetime.now(UTC)
    try:
        first, last = (None if text is None else parse_point(text, now) for text in (start, stop))
    except ValueError as error:
        raise click.UsageError(f"{error}.") from None
    if first is not None and type(first) is type(last) and first > last:  # type: ignore[operator]
        raise click.UsageError(f"--from {start} comes after --to {stop}.")
    return Selection(first, last)
