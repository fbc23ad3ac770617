"""`cmdrift demo`."""

from pathlib import Path

import click

from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.options import with_settings
from cmdrift_worker.settings.processing import Settings


@click.command("demo", short_help="Try it out, on an embedded broker.")
@click.option("--file", metavar="FILE", help="Stream this file in place of SEA.")
@click.option(
    "--out",
    default="cmdrift-demo",
    show_default=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the report, and the other files of a replay.",
)
@with_settings(file_settings=FileSettings, settings=Settings)
def command(file: str | None, out: Path, file_settings: FileSettings, settings: Settings) -> None:
    """Stream drifting data through an embedded broker and a real worker.

    Prints the drifts, regions and model updates as they are read back from the output topics.
    """
    from cmdrift_worker.cli.demo import run_demo

    run_demo(file, settings, file_settings, out)
