"""`cmdrift sample`"""

from pathlib import Path
from typing import Any

import click

from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.options import build, with_choices
from cmdrift_worker.settings.topics import Topics
from cmdrift_worker.text import counted, printable


@click.command("sample", short_help="Export the filtered sample with its IDs.")
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False))
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write: JSON Lines if it ends in .jsonl, else CSV.",
)
@click.option("--stream", "streams", multiple=True, help="Only this stream. May be repeated.")
@with_choices(Topics, Connection)
def command(
    folder: str | None, out: Path, streams: tuple[str, ...], chosen: dict[str, Any]
) -> None:
    """Export the filtered sample with its IDs, to retrain your own model.

    FOLDER is a replay's output. Without it, give --brokers and --topic for the live sample.
    """
    if folder is None and not chosen.keys() & {"brokers", "topic"}:
        raise click.UsageError("Give a replay's FOLDER, or --brokers and --topic.")
    from cmdrift.features.infer import listed
    from cmdrift_worker.client import ModelClient
    from cmdrift_worker.client.export import export_sample
    from cmdrift_worker.replay.folder import writing_to

    if folder is None:
        topics = build(Topics, chosen)
        client = ModelClient.follow(build(Connection, chosen), topics.topic, topics.output_prefix)
    else:
        client = ModelClient.open(folder)
    with client:
        models = client.models()
    if not models:
        raise UserError("No model has been published yet.")
    for missing in sorted(set(streams) - models.keys()):
        raise UserError(f"Stream {missing!r} has no model; these have: {listed(list(models))}.")
    wanted = [model for name, model in models.items() if name in streams or not streams]
    with writing_to(out):
        rows = export_sample(wanted, out)
    click.echo(
        printable(f"Wrote {counted(rows, 'row')} of {counted(len(wanted), 'stream')} to {out}.")
    )
