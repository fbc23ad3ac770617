"""`cmdrift sample`: exports the filtered sample of a replay's or the workers' latest models."""

from pathlib import Path

import click

from cmdrift.features.infer import listed
from cmdrift_worker.client import ModelClient
from cmdrift_worker.client.export import export_sample
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.replay.folder import writing_to
from cmdrift_worker.settings.options import Chosen, build
from cmdrift_worker.settings.topics import Topics
from cmdrift_worker.text import counted, printable


def write_sample(folder: str | None, out: Path, streams: tuple[str, ...], chosen: Chosen) -> None:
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
