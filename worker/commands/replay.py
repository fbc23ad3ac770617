"""`cmdrift replay`"""

from pathlib import Path

import click

from worker.options import with_settings
from worker.settings import FileSettings, Settings


@click.command("replay")
@click.argument("file")
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write to.",
)
@with_settings(settings=Settings, options=FileSettings)
def command(file: str, out: Path, settings: Settings, options: FileSettings) -> None:
    """Find the drift in a file.

    FILE is CSV, TSV, JSON Lines, Parquet or ARFF, and may be gzipped. - is standard input.
    """
    from worker.replay_file import replay_file

    replay_file(file, out, settings, options)
