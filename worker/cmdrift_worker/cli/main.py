"""The `cmdrift` command: each subcommand's arguments and help.

A subcommand imports its heavy parts only when it runs, so that `--help` stays quick.
"""

import io
import os
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from cmdrift.config.features import FeatureConfig
from cmdrift.config.join import JoinConfig
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.files import FileSettings, ProduceSettings
from cmdrift_worker.settings.notify import NotifySettings
from cmdrift_worker.settings.options import Chosen, Command, build, variable_of, with_settings
from cmdrift_worker.settings.processing import RecordSettings, RegistrySettings, Settings
from cmdrift_worker.settings.replay import (
    ReplaySettings,
    Selection,
    Variant,
    milliseconds,
    parse_point,
    parse_variant,
)
from cmdrift_worker.settings.topics import Topics, TopicSettings
from cmdrift_worker.settings.worker import WorkerSettings
from cmdrift_worker.text import printable

_FOR_TOPICS = (
    *("brokers", "topic", "start", "stop", "partitions", "keys"),
    *("lead_in", "generation", "publish_to", "labels_topic"),
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(printable(str(error))) from error


def _with_range(command: Command) -> Command:
    """The flags that choose a topic's records, and a file's labels."""
    options = [
        click.option(
            "--labels", metavar="FILE", help="A file of labels, each with its record's ID."
        ),
        click.option(
            "--from",
            "start",
            metavar="WHEN",
            help="Begin at this offset, ISO time (UTC unless it says), or time ago such as 7d.",
        ),
        click.option("--to", "stop", metavar="WHEN", help="End just before this."),
        click.option(
            "--partition",
            "partitions",
            type=click.IntRange(0),
            multiple=True,
            help="Only this partition. May be repeated.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _with_since(who_begins: str) -> Callable[[Command], Command]:
    """The flag that says from when an output topic is read."""
    text = f"{who_begins} with what was published since this ISO time, time ago, or `now`."
    return click.option(
        "--from", "start", default="1h", show_default=True, metavar="WHEN", help=text
    )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cmdrift")
def main() -> None:
    """Detect concept drift, find the records it touches, and repair the model."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Users' text may not fit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Idle BLAS threads spin, and our matrices are too small to gain from them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@main.command()
@with_settings(Topics, Connection, WorkerSettings, Settings)
def run(chosen: Chosen) -> None:
    """Run the worker on a Kafka topic.

    It writes drift events, regions, model updates and dead letters to topics named after the
    source, and serves /metrics, /healthz and /readyz. Start more workers to share the partitions.
    """
    from cmdrift_worker.live.lifecycle import run_worker

    topics, connection = build(Topics, chosen), build(Connection, chosen)
    run_worker(connection, topics, build(WorkerSettings, chosen), build(Settings, chosen))


@main.command(short_help="Try it out, on an embedded broker.")
@click.option("--file", metavar="FILE", help="Stream this file in place of the payments.")
@click.option(
    "--out",
    default="cmdrift-demo",
    show_default=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the report, and the other files of a replay.",
)
@with_settings(FileSettings, Settings)
def demo(file: str | None, out: Path, chosen: Chosen) -> None:
    """Stream generated payments and their chargebacks through an embedded broker and a worker.

    Prints the drifts, regions and model updates as they are read back from the output topics.
    """
    from cmdrift_worker.cli.demo.run import run_demo

    run_demo(file, build(Settings, chosen), build(FileSettings, chosen), out)


@main.command(short_help="Send a file's rows to a topic.")
@click.argument("file", required=False)
@click.option("--sea", is_flag=True, help="In place of FILE, send SEA, a stream that drifts.")
@click.option(
    "--payments",
    is_flag=True,
    help="In place of FILE, send generated payments, and their chargebacks to --labels-topic.",
)
@click.option("--labels", metavar="FILE", help="Send this file of labels to --labels-topic.")
@click.option("--rows", type=click.IntRange(1), help="Stop after this many records.")
@with_settings(
    Topics, Connection, ProduceSettings, TopicSettings, FileSettings, RecordSettings, FeatureConfig
)
def produce(
    file: str | None,
    sea: bool,
    payments: bool,
    labels: str | None,
    rows: int | None,
    chosen: Chosen,
) -> None:
    """Send FILE's rows to a topic as input messages, and create the topic if it is missing.

    The rows go to partition 0 in order, with the IDs that `replay FILE` gives them. With
    --stream-column they are keyed by that column: run the worker with --stream-by key.
    """
    if sea + payments + bool(file or labels) != 1:
        raise click.UsageError("Give one of FILE, --sea and --payments, or only --labels FILE.")
    from cmdrift_worker.cli.produce import produce

    produce(file, labels, sea, payments, rows, chosen)


@main.command()
@_with_since("Begin")
@click.option("--stream", "streams", multiple=True, help="Only this stream. May be repeated.")
@click.option("--follow/--no-follow", default=True, help="Wait for more, or exit at the end.")
@with_settings(Topics, Connection)
def tail(start: str, streams: tuple[str, ...], follow: bool, chosen: Chosen) -> None:
    """Show a topic's drift events and regions as they arrive."""
    since = _since(start)
    from cmdrift_worker.cli.tail import tail

    topics, connection = build(Topics, chosen), build(Connection, chosen)
    tail(connection, topics, since, streams, follow)


@main.command(short_help="Post confirmed episodes to a webhook, such as Slack's.")
@_with_since("A new group begins")
@with_settings(Topics, Connection, NotifySettings)
def notify(start: str, chosen: Chosen) -> None:
    """Post each confirmed episode of a topic to a webhook, in the form that Slack takes.

    The webhook's URL is a secret: put it in CMDRIFT_WEBHOOK_URL, or in a file that
    CMDRIFT_WEBHOOK_URL_FILE names. A restart goes on with the first episode not yet posted.
    """
    since, settings = _since(start), build(NotifySettings, chosen)
    from cmdrift_worker.notify.notifier import notify

    notify(build(Connection, chosen), build(Topics, chosen), settings, since)


@main.command(short_help="Drop the workers' saved state.")
@click.option(
    "--resume-at",
    type=click.Choice(["current", "earliest", "latest"]),
    default="current",
    show_default=True,
    help="Where the workers go on reading the topic.",
)
@click.option(
    "--labels-topic",
    envvar=variable_of("labels_topic"),
    help="The topic of labels, if it is a new one or the saved state does not name it.",
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@with_settings(Topics, Connection, TopicSettings, RegistrySettings)
def reset(resume_at: str, labels_topic: str | None, yes: bool, chosen: Chosen) -> None:
    """Drop the workers' saved state, so that every stream is learnt afresh.

    Stop the workers first. Later outputs carry a higher generation, so their IDs are new.
    Waiting records and labels are read again, or else dead-lettered.
    """
    from cmdrift_worker.kafka.cluster import kafka_errors
    from cmdrift_worker.state.reset import Reset

    groups = (Topics, Connection, TopicSettings, RegistrySettings)
    topics, connection, new_topics, registry = (build(group, chosen) for group in groups)
    with kafka_errors():
        reset = Reset(connection, topics, new_topics, registry, resume_at, labels_topic)
        for line in reset.consequences():
            click.echo(printable(line))
        if not yes:
            click.confirm(
                f"Drop the windows, sample and model of every stream of {topics.topic} "
                f"(group {topics.group_id})? This cannot be undone.",
                abort=True,
            )
        reset.apply()
    click.echo(reset.outcome())


@main.command(short_help="Export the filtered sample with its IDs.")
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False))
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write: JSON Lines if it ends in .jsonl, else CSV.",
)
@click.option("--stream", "streams", multiple=True, help="Only this stream. May be repeated.")
@with_settings(Topics, Connection)
def sample(folder: str | None, out: Path, streams: tuple[str, ...], chosen: Chosen) -> None:
    """Export the filtered sample with its IDs and weights. To retrain, see `select`.

    FOLDER is a replay's output. Without it, give --brokers and --topic for the live sample.
    """
    if folder is None and not chosen.keys() & {"brokers", "topic"}:
        raise click.UsageError("Give a replay's FOLDER, or --brokers and --topic.")
    from cmdrift_worker.cli.sample import write_sample

    write_sample(folder, out, streams, chosen)


@main.command(short_help="Report on the drift in a file or in a topic's history.")
@click.argument("file", required=False)
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write to.",
)
@_with_range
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
@with_settings(Topics, Connection, ReplaySettings, TopicSettings, Settings, FileSettings)
def replay(
    file: str | None,
    out: Path,
    labels: str | None,
    start: str | None,
    stop: str | None,
    partitions: tuple[int, ...],
    keys: tuple[str, ...],
    compare: tuple[str, ...],
    generation: int | None,
    publish_to: str | None,
    chosen: Chosen,
) -> None:
    """Find the drift in a file or in a topic's history, and write a report.

    FILE is CSV, TSV, JSON, Parquet, Feather, ORC or ARFF. It may be compressed, or be a folder
    of parts. - is standard input. Without FILE, give --brokers and --topic.
    """
    if file is None:
        chosen = {"stream_by": "topic"} | chosen
    variants = [Variant("as given", build(Settings, chosen))]
    variants += [parse_variant(text, chosen) for text in compare]
    if file is not None:
        _refuse_topic_flags()
        from cmdrift_worker.replay.file import replay_file

        replay_file(file, labels, build(FileSettings, chosen), variants, out)
        return
    if not chosen.keys() & {"brokers", "topic"}:
        raise click.UsageError("Give a FILE, or --brokers and --topic.")
    if labels:
        raise click.UsageError("--labels is for files. With a topic, give --labels-topic.")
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


@main.command(short_help="Write a region's records, or a training set.")
@click.argument("file", required=False)
@click.option(
    "--regions",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A replay's folder. Without it, the workers' TOPIC.drift-regions is read.",
)
@click.option("--episode", metavar="ID", help="The episode, as in an event: g1-p0-o0-e3.")
@click.option(
    "--training-set",
    "is_training_set",
    is_flag=True,
    help="Write the labelled rows, less those that confirmed changes, or --episode, made stale.",
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The new file to write, which ends in .csv or .jsonl.",
)
@click.option("--out-topic", metavar="TOPIC", help="The topic to write to, in place of --out.")
@_with_range
@click.option(
    "--stream", "streams", multiple=True, help="Train on this stream only. May be repeated."
)
@click.option(
    "--onset",
    metavar="WHEN",
    help="Overrule the episode's onset with an ISO time, or a 0-based row of FILE.",
)
@click.option(
    "--refit/--no-refit",
    "refits",
    default=True,
    help="Fit a change's edges again on the labelled rows, or take them as reported.",
)
@with_settings(
    *(Topics, Connection, TopicSettings, FileSettings),
    *(RecordSettings, FeatureConfig, JoinConfig, RegistrySettings),
)
def select(
    start: str | None,
    stop: str | None,
    partitions: tuple[int, ...],
    onset: str | None,
    **given: Any,
) -> None:
    """Write every record in an episode's region, marked as before or after the onset.

    FILE is any file that `replay` reads. Without it, give --brokers and --topic. The label, the ID
    and other settings default to those of the replay in --regions.
    """
    file, episode, chosen = given["file"], given["episode"], given["chosen"]
    if not (episode or given["is_training_set"]):
        raise click.UsageError("Give an --episode, or ask for a --training-set.")
    if bool(given["out"]) == bool(given["out_topic"]):
        raise click.UsageError("Give one of --out and --out-topic.")
    if not (given["regions"] or "topic" in chosen):
        raise click.UsageError("Give a replay's --regions, or the workers' --brokers and --topic.")
    if episode and given["streams"]:
        raise click.UsageError("An --episode is of one stream, so leave out --stream.")
    if file is not None:
        _refuse_topic_flags(("start", "stop", "partitions"))
    point = _selection(onset, None).start
    if point is not None and (not episode or (isinstance(point, int) and file is None)):
        raise click.UsageError("--onset needs an --episode, and for a topic it is a time.")
    from cmdrift_worker.selection import command, request

    selection = _selection(start, stop)._replace(partitions=partitions)
    command.select(request.Request(selection=selection, onset=point, **given))


def _since(start: str) -> int:
    try:
        since = parse_point(start, datetime.now(UTC))
    except ValueError:
        since = None
    if not isinstance(since, datetime):
        raise click.UsageError("--from takes an ISO time (2025-03-09T14:30Z) or a time ago (7d).")
    return milliseconds(since)


def _refuse_topic_flags(names: tuple[str, ...] = _FOR_TOPICS) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.params[option.name] not in (None, ()):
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
